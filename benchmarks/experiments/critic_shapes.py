"""Figure 2 of the DDM paper: what critics learn over the simplex of a three-armed bandit.

Each arm pays one colour, so a critic's three outputs are the colour of a point. The expected
return at an input x is then x itself, and the separator is the colour of x's largest entry.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks import markdown
from cleanrl_style.agents import sac_ddm, sac_gumbel
from cleanrl_style.args import Count, Several
from cleanrl_style.flags import parse_flags
from cleanrl_style.networks import MLP
from cleanrl_style.optim import Adam, scale_learning_rates
from cleanrl_style.report import style as plots
from cleanrl_style.report.statistics import mean_interval
from cleanrl_style.sampling import gumbel_noise, sample_beta, sample_categorical

BATCH, SIDE = 256, 60
Draw = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From [batch, 1, 3] policies to the actions and the critic's inputs."""


@dataclass
class Options:
    out: str = "report"
    """the folder for the figure"""
    seeds: Several = 5
    """critics trained for each panel"""
    updates: Count = 1000
    """of each critic"""


def ddm(a: float, b: float) -> Draw:
    def draw(pi: Tensor) -> tuple[Tensor, Tensor]:
        action = sample_categorical(pi.log())
        return action, sac_ddm.mixture(pi, action, sample_beta(torch.tensor([a, b]), len(pi)))

    return draw


def gumbel(pi: Tensor) -> tuple[Tensor, Tensor]:
    g = gumbel_noise(pi)
    return (pi.log() + g).argmax(-1), sac_gumbel.relaxed(pi.log(), g, 1)


METHODS = {"Gumbel": gumbel, "DDM, Beta(0.1, 1)": ddm(0.1, 1), "DDM, Beta(1, 1)": ddm(1, 1)}
POLICIES: dict[str, Callable[[], Tensor]] = {
    "π from all over the simplex": lambda: torch.distributions.Dirichlet(torch.ones(3)).sample(
        (BATCH, 1)
    ),
    "π fixed and uniform": lambda: torch.full((BATCH, 1, 3), 1 / 3),
}


def simplex() -> Tensor:
    """The centres of a triangular grid's cells."""
    corners = [(i, j, SIDE - 1 - i - j) for i in range(SIDE) for j in range(SIDE - i)]
    return (torch.tensor(corners) + 1 / 3) / SIDE


def trained_colours(policies: Callable[[], Tensor], draw: Draw, seed: int, updates: int) -> Tensor:
    torch.manual_seed(seed)
    critic = MLP(sac_ddm.Args(mixed_precision=False), [3, 64, 64, 3])
    adam = Adam(critic.parameters(), 1e-2)
    for update in range(updates):
        scale_learning_rates([adam], 1 - update / updates)
        action, inputs = draw(policies())
        adam.minimize(F.mse_loss(critic(inputs[:, 0]), F.one_hot(action[:, 0], 3).float()))
    colours: Tensor = critic(simplex()).detach()
    return colours


def distances(colours: Tensor) -> list[float]:
    """Root mean squares, to the expected return and to the separator."""
    x = simplex()
    largest = (x == x.amax(1, keepdim=True)).float()
    separator = largest / largest.sum(1, keepdim=True)
    return [float(F.mse_loss(colours, shape).sqrt()) for shape in (x, separator)]


def main(options: Options) -> None:
    torch.set_num_threads(1)
    corners = torch.tensor([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    rows = []
    with plots.style():
        figure = Figure((6.6, 4.4))
        panels = figure.subplots(len(POLICIES), len(METHODS)).flat
        for axes, (policy, method) in zip(
            panels, itertools.product(POLICIES, METHODS), strict=True
        ):
            critics = [
                trained_colours(POLICIES[policy], METHODS[method], seed, options.updates)
                for seed in range(1, options.seeds + 1)
            ]
            estimates = zip(*mean_interval(np.array([*map(distances, critics)])), strict=True)
            rows.append(
                [policy, method, *("{:.3f} [{:.3f}, {:.3f}]".format(*e) for e in estimates)]
            )
            axes.scatter(*(simplex() @ corners).T, c=critics[0].clamp(0, 1), s=9, marker="h", lw=0)
            axes.set(title=f"{method}\n{policy}", aspect="equal")
            axes.set_axis_off()
        (out := Path(options.out).expanduser()).mkdir(parents=True, exist_ok=True)
        plots.save(figure, out, "critic-shapes")
    print(
        markdown.table(["Policies", "Critic", "To the expected return", "To the separator"], rows)
    )


if __name__ == "__main__":
    main(parse_flags(Options, description=__doc__))
