import pytest
import torch

from cleanrl_style.quantiles import midpoints, quantile_loss


@pytest.mark.parametrize(
    ("kappa", "expected"),
    [
        # The errors are (0.5, 3) at τ = 1/4, and (-0.5, 2) at τ = 3/4.
        (0, (0.5 / 4 + 3 / 4 + 0.5 / 4 + 2 * 3 / 4) / 2),
        (1, (0.125 / 4 + 2.5 / 4 + 0.125 / 4 + 1.5 * 3 / 4) / 2),
        (2, (0.0625 / 4 + 2 / 4 + 0.0625 / 4 + 1 * 3 / 4) / 2),
    ],
)
def test_the_loss_has_known_values(kappa, expected):
    quantiles, targets = torch.tensor([[0.0, 1], [7, 7]]), torch.tensor([[0.5, 3], [7, 7]])
    for tau in (midpoints(2), midpoints(2).repeat(2, 1)):
        assert quantile_loss(quantiles, tau, targets, kappa).tolist() == [expected, 0]


def test_its_gradient_is_the_share_below_less_the_level():
    quantiles = torch.tensor([[0.5, 0.5, 2.5, 3.5]], requires_grad=True)
    quantile_loss(quantiles, midpoints(4), torch.arange(8.0)[None], 0).backward()
    assert quantiles.grad.tolist() == [[0, -2 / 8, -2 / 8, -3 / 8]]
