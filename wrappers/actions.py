"""An agent's view of an action space. Every action is checked here, because EnvPool checks none."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cleanrl_style.wrappers.errors import Diverged, UserError


class Actions(ABC):
    shape: tuple[int, ...]
    """Of one environment's action, as the agent gives it."""
    dtype: np.dtype[Any]
    """The smallest that holds it."""
    n: int
    """Choices in each dimension, or 0 where it is continuous."""

    def decode(self, action: NDArray[Any], num_envs: int) -> NDArray[Any]:
        """Check a batch of the agent's actions, and return the environment's."""
        if action.shape != (num_envs, *self.shape):
            raise UserError(f"actions have shape {action.shape}, not {(num_envs, *self.shape)}")
        if self.n and action.dtype.kind not in "iu":
            raise UserError(f"discrete actions must be integers, not {action.dtype}")
        low, high = (0, self.n - 1) if self.n else (-1, 1)
        if not (action.min() >= low and action.max() <= high):
            if not np.isfinite(action).all():
                raise Diverged("the policy chose a non-finite action: training has diverged")
            raise UserError(f"actions must lie in [{low}, {high}], and these do not: {action}")
        # Through the stored type, so that a resumed run replays exactly what this one did.
        return self._decode(action.astype(self.dtype))

    def random(self, generator: np.random.Generator, num_envs: int) -> NDArray[Any]:
        shape = (num_envs, *self.shape)
        return generator.integers(self.n, size=shape) if self.n else generator.uniform(-1, 1, shape)

    @abstractmethod
    def _decode(self, action: NDArray[Any]) -> NDArray[Any]: ...


class Choice(Actions):
    """One integer, for a discrete space."""

    def __init__(self, space: Space[Any]) -> None:
        if not isinstance(space, spaces.Discrete):
            raise UserError(f"this agent needs discrete actions, and the environment has {space}")
        self.shape, self.n, self._start = (), int(space.n), int(space.start)
        self.dtype = np.min_scalar_type(self.n - 1)

    def _decode(self, action: NDArray[Any]) -> NDArray[Any]:
        return action.reshape(-1).astype(np.int64) + self._start


class Continuous(Actions):
    """A number in [-1, 1] a dimension, stretched to the space's own bounds."""

    def __init__(self, space: Space[Any]) -> None:
        if not (isinstance(space, spaces.Box) and space.dtype and space.dtype.kind == "f"):
            raise UserError(f"this agent needs continuous actions, and the environment has {space}")
        if not space.is_bounded():
            raise UserError(f"continuous actions need finite bounds, and {space} has none")
        self.shape, self.n, self.dtype = (space.low.size,), 0, np.dtype(np.float32)
        self._low, self._high = space.low, space.high

    def _decode(self, action: NDArray[Any]) -> NDArray[Any]:
        share = (action.reshape(-1, *self._low.shape).astype(np.float64) + 1) / 2
        stretched: NDArray[Any] = self._low * (1 - share) + self._high * share
        return stretched.clip(self._low, self._high).astype(self._low.dtype)


class Buckets(Continuous):
    """One of `n_bins` evenly spaced values a dimension, both bounds included."""

    def __init__(self, space: Space[Any], n_bins: int) -> None:
        super().__init__(space)
        self.n, self.dtype = n_bins, np.min_scalar_type(n_bins - 1)
        self._levels = np.linspace(-1, 1, n_bins)

    def _decode(self, action: NDArray[Any]) -> NDArray[Any]:
        return super()._decode(self._levels[action])


def categorical(space: Space[Any], n_bins: int) -> Actions:
    """A bucket for each dimension. A discrete space is one dimension, with its own size."""
    if isinstance(space, spaces.Box):
        return Buckets(space, n_bins)
    choice = Choice(space)
    choice.shape = (1,)
    return choice
