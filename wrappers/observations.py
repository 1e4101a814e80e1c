"""An agent's view of an observation space: uint8 images, channels first, or float32 vectors."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cleanrl_style.wrappers.errors import UserError


class Observations:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, space: Space[Any], stack: int = 1) -> None:
        self.stack = stack
        """Frames in one observation, of which each step brings one."""
        self._space = space
        shape = space.shape or ()
        self.is_image = isinstance(space, spaces.Box) and len(shape) == 3 and space.dtype == "uint8"
        self._channels_last = self.is_image and shape[2] < shape[0]
        if self.is_image:
            self.shape = (shape[2], *shape[:2]) if self._channels_last else shape
        elif isinstance(space, spaces.Box | spaces.Discrete):
            self.shape = (spaces.flatdim(space),)
        else:
            raise UserError(f"observations must be a Box or a Discrete, not {type(space).__name__}")
        self.dtype = np.dtype(np.uint8 if self.is_image else np.float32)

    def __str__(self) -> str:
        size = "×".join(map(str, self.shape))
        return f"{size} images" if self.is_image else f"vectors of {size}"

    def encode(self, batch: NDArray[Any]) -> NDArray[Any]:
        if self.is_image:
            channels_first = batch.transpose(0, 3, 1, 2) if self._channels_last else batch
            return np.ascontiguousarray(channels_first, self.dtype)
        if isinstance(self._space, spaces.Discrete):
            states = np.arange(self._space.n) + self._space.start
            one_hot: NDArray[Any] = batch.reshape(-1, 1) == states
            return one_hot.astype(self.dtype)
        vectors = batch.reshape(len(batch), *self.shape).astype(self.dtype)
        if not np.isfinite(vectors).all():
            raise UserError("the environment returned a non-finite observation")
        return vectors


def is_shifted(before: NDArray[Any], after: NDArray[Any]) -> bool:
    """Whether one stack of frames is another moved on by one frame."""
    return np.array_equal(before[1:], after[:-1])
