"""An agent's view of an observation space: uint8 images, channels first, or float32 vectors."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.tasks import RULES

MIN_IMAGE_SIDE = 32  # what is smaller is a board or a table
FLATTEN = "or wrap the environment in FlattenObservation for an MLP"

Keys = tuple[str | int, ...]


class Observations:
    """The images of a dictionary or tuple are joined by channel, and its vectors end to end."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, space: Space[Any], stack: int = 1, rules: int = RULES) -> None:
        self.stack = stack
        """Frames in one observation, of which each step brings one."""
        entries = dict(_entries(space))
        images = {keys: entry for keys, entry in entries.items() if _is_image(keys, entry, rules)}
        if images and (others := entries.keys() - images):
            raise UserError(
                f"observations mix images ({_names(images)}) with other entries "
                f"({_names(others)}), and a network takes one kind. "
                f"Keep the images with Gymnasium's FilterObservation, {FLATTEN}"
            )
        self.is_image = bool(images)
        kind = _Image if images else _Vector
        self._parts = {keys: kind(entry) for keys, entry in entries.items()}
        shapes = [part.shape for part in self._parts.values()]
        if len({shape[1:] for shape in shapes}) > 1:
            raise UserError(f"the images {_names(images)} must have one size, and are {shapes}")
        self.shape = (sum(shape[0] for shape in shapes), *shapes[0][1:])
        self.dtype = np.dtype(np.uint8 if self.is_image else np.float32)
        self._whole = self._parts.get(())

    def __str__(self) -> str:
        size = "×".join(map(str, self.shape))
        return f"{size} images" if self.is_image else f"vectors of {size}"

    def encode(self, batch: Any) -> NDArray[Any]:
        if self._whole:
            return self._whole.encode(batch)
        parts = [
            part.encode(np.asarray(functools.reduce(operator.getitem, keys, batch)))
            for keys, part in self._parts.items()
        ]
        return np.concatenate(parts, 1)

    def read(self, batch: Any) -> NDArray[Any]:
        """A user's batch, as the environment gives it or as the agent sees it."""
        try:
            given = {
                part: np.asarray(functools.reduce(operator.getitem, keys, batch))
                for keys, part in self._parts.items()
            }
        except (LookupError, TypeError):
            given = {}
        if given and all(a.ndim and a.shape[1:] == part.given for part, a in given.items()):
            return np.concatenate([part.encode(array) for part, array in given.items()], 1)
        if (shape := getattr(batch, "shape", ()))[1:] == self.shape:
            return _bytes(batch, 1) if self.is_image else np.asarray(batch, np.float32)
        own = ["batch", *self._whole.given] if self._whole else f"of {_names(self._parts)}"
        raise UserError(
            f"observations must be a batch {own}, not {[*shape] or type(batch).__name__}. "
            "For one observation, give obs[None]"
        )


class _Image:
    def __init__(self, space: Any) -> None:
        self.given, self._channels_last = space.shape, _has_channels_last(space.shape)
        sides = _sides(space.shape)
        self.shape = (math.prod(space.shape) // math.prod(sides), *sides)
        self._scale = 1 if space.dtype == np.uint8 else _pixel_scale(space)
        if self._scale == 0:
            raise UserError(f"images must lie in [0, 255] or [0, 1]. Rescale {space}, {FLATTEN}")

    def encode(self, batch: NDArray[Any]) -> NDArray[np.uint8]:
        batch = _bytes(batch, self._scale)
        if self._channels_last:
            batch = np.moveaxis(batch.reshape(-1, *self.given), -1, -3)
        return np.ascontiguousarray(batch, np.uint8).reshape(-1, *self.shape)


class _Vector:
    def __init__(self, space: Space[Any]) -> None:
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary):
            raise UserError(f"observations must be numbers, not {type(space).__name__}")
        self.given, self.shape = space.shape or (), (spaces.flatdim(space),)
        self._states = None
        if isinstance(space, spaces.Discrete):
            self._states = np.arange(space.n) + space.start

    def encode(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        if self._states is not None:
            one_hot: NDArray[Any] = batch.reshape(-1, 1) == self._states
            return one_hot.astype(np.float32)
        vectors = batch.reshape(len(batch), *self.shape).astype(np.float32)
        if not np.isfinite(vectors).all():
            raise UserError("the environment returned a non-finite observation")
        return vectors


def _bytes(images: NDArray[Any], scale: int) -> NDArray[np.uint8]:
    if images.dtype == np.uint8 and scale == 1:
        return images
    levels = images * np.float32(scale)
    rounded: NDArray[Any] = levels.round().clip(0, 255)
    if not (abs(levels - rounded) < 0.1).all():  # float16 is this far off
        raise UserError(
            "images are stored with 256 levels, and this one has values between or beyond them. "
            f"Give uint8 pixels from 0 to 255, {FLATTEN}"
        )
    return rounded.astype(np.uint8)


def holds_images(space: Space[Any], rules: int) -> bool:
    return any(_is_image(keys, entry, rules) for keys, entry in _entries(space))


def _entries(space: Space[Any], keys: Keys = ()) -> Iterator[tuple[Keys, Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _entries(space[key], (*keys, key))  # type: ignore[index]
    else:
        yield keys, space


def _is_image(keys: Keys, space: Space[Any], rules: int) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    if not keys and len(space.shape) == 3 and space.dtype == np.uint8:
        return True
    if rules == 1 or len(space.shape) < 2 or min(_sides(space.shape)) < MIN_IMAGE_SIDE:
        return False
    # With two dimensions and other values than a picture's, it is a table.
    return len(space.shape) > 2 or space.dtype == np.uint8 or _pixel_scale(space) > 0


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] < shape[-3]


def _sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[-3:-1] if _has_channels_last(shape) else shape[-2:]


def _pixel_scale(space: spaces.Box) -> int:
    """What turns its values into bytes, or 0 if nothing does."""
    return {(0, 1): 255, (0, 255): 1}.get((space.low.min(), space.high.max()), 0)


def _names(entries: Any) -> str:
    return ", ".join(sorted(".".join(map(str, keys)) for keys in entries))


def is_shifted(before: NDArray[Any], after: NDArray[Any]) -> bool:
    """Whether one stack of frames is another moved on by one frame."""
    return np.array_equal(before[1:], after[:-1])
