import pytest
import torch
import torch.nn.functional as F
from support import assert_same_bits, refused

from cleanrl_style.augmentation import random_shift


@pytest.mark.parametrize("pad", [0, 2])
@pytest.mark.parametrize("kind", ["uint8", "float", "with gradients", "channels last"])
def test_each_image_is_one_crop_of_its_padded_frames_and_all_crops_are_as_likely(kind, pad):
    image = torch.arange(2 * 6 * 7.0).view(1, 2, 6, 7)
    padded, side = F.pad(image, [pad] * 4, "replicate"), 2 * pad + 1
    crops = torch.cat([padded[..., y : y + 6, x : x + 7] for y in range(side) for x in range(side)])
    offsets = torch.arange(5000).view(-1, 1, 1, 1) % 100
    images = (image + offsets).requires_grad_(kind == "with gradients")
    images = images.byte() if kind == "uint8" else images
    if kind == "channels last":
        images = images.contiguous(memory_format=torch.channels_last)
    torch.manual_seed(0)
    shifted = random_shift(images, pad)
    assert shifted.dtype == images.dtype
    matches = ((shifted - offsets)[:, None] == crops).flatten(2).all(2)
    assert (matches.sum(1) == 1).all()
    assert matches.float().mean(0).tolist() == pytest.approx([1 / side**2] * side**2, rel=0.25)


def test_gradients_reach_the_pixels_and_change_no_shift():
    images = torch.rand(4, 2, 6, 7)
    torch.manual_seed(0)
    plain = random_shift(images)
    torch.manual_seed(0)
    shifted = random_shift(images.requires_grad_())
    assert_same_bits(shifted.detach(), plain)
    shifted.sum().backward()
    torch.testing.assert_close((images.grad * images).sum(), plain.sum())


def test_vectors_and_shifts_past_the_image_are_refused():
    with refused("takes .* images"):
        random_shift(torch.zeros(8, 4))
    for shape, pad in [((1, 4, 8, 8), -1), ((1, 4, 8, 8), 0.5), ((1, 84, 84, 4), 4)]:
        with refused("pad must be"):
            random_shift(torch.zeros(shape), pad)
