"""What an image encoder takes: the environment's pixels, from 0 to 255, in any type of number."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError

# Scaled or standardized pixels stay below this, even with noise. A picture's brightest does not.
DIM = 16


class ImageCheck:
    """The shape is checked at every call. The scale, which takes reading values, at the first of
    each kind: for each size of batch, with gradients and without."""

    graph_state = ()  # a graph's first call is not the one that it captures

    def __init__(self, envs: Envs) -> None:
        if not envs.observations.is_image:
            raise UserError(
                f"a convolutional network needs images, not {envs.observations}. "
                "encoder(args, envs) suits both"
            )
        self.shape = envs.observations.shape
        self._checked: set[tuple[int, bool]] = set()

    def __call__(self, images: Tensor) -> None:
        if images.shape[1:] != self.shape:
            raise UserError(
                f"this network takes images as [batch, {', '.join(map(str, self.shape))}], "
                f"channels first, not {[*images.shape]}"
            )
        if not images.is_floating_point() or images.is_meta or torch.compiler.is_compiling():
            return
        if (kind := (len(images), torch.is_grad_enabled())) not in self._checked:
            with _disable_current_modes():  # no part of a traced update
                look_scaled = len(images) and images.abs().max() < DIM and bool(images.frac().any())
            if look_scaled:
                raise UserError(
                    "these images look scaled already, as by / 255. This network scales them "
                    "itself: give it pixels from 0 to 255"
                )
            self._checked.add(kind)
