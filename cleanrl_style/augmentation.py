"""Augmentation of images."""

import torch
from torch import Tensor

from cleanrl_style.wrappers.errors import UserError


def random_shift(images: Tensor, pad: int = 4) -> Tensor:
    """Move each image by up to `pad` pixels each way, repeating its edge (Kostrikov et al., 2021).

    The frames of an image move together. The type stays, so uint8 stays on the fast path.
    """
    if images.ndim != 4:
        raise UserError(
            f"random_shift takes [batch, channels, height, width] images, not {[*images.shape]}"
        )
    batch, channels, height, width = images.shape
    if not (isinstance(pad, int) and 0 <= pad < min(height, width)):
        raise UserError(
            f"pad must be a whole number of pixels, less than the height and width of "
            f"[batch, channels, height, width] = {[*images.shape]}, not {pad}"
        )
    device = images.device
    down, right = torch.randint(-pad, pad + 1, (2, batch, 1, 1), device=device)
    rows = (torch.arange(height, device=device) + down).clamp_(0, height - 1)
    if images.is_cpu and not images.requires_grad:
        # Copying whole rows is four times as fast, but its gradient would take far more memory.
        edges = [images[..., side, None].expand(-1, -1, -1, pad) for side in (0, -1)]
        wide = torch.cat([edges[0], images, edges[1]], 3)
        rows = rows + height * torch.arange(batch * channels).view(batch, channels, 1)
        starts = rows * wide.shape[3] + right + pad
        return wide.flatten().unfold(0, width, 1).index_select(0, starts.flatten()).view_as(images)
    columns = (torch.arange(width, device=device) + right).clamp_(0, width - 1)
    pixels = (rows.mT * width + columns).view(batch, 1, -1).expand(-1, channels, -1)
    return images.flatten(2).gather(2, pixels).view_as(images)
