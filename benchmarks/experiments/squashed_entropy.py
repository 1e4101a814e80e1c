"""Figure 1 of the DDM paper: the entropy of tanh(σ ε), by continuous SAC's own log π."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from cleanrl_style.agents.sac_continuous import squashed_gaussian
from cleanrl_style.flags import parse_flags
from cleanrl_style.report import style as plots

QUANTILES = 20_000


@dataclass
class Options:
    out: str = "report"
    """the folder for the figure"""


def entropies(sigmas: Tensor) -> Tensor:
    """-E log π, over evenly spaced quantiles of the noise, so there is no seed."""
    levels = (torch.arange(QUANTILES, dtype=torch.float64) + 0.5) / QUANTILES
    noise = torch.special.ndtri(levels)[:, None]
    log_pis = (squashed_gaussian(torch.zeros(()), sigma.log(), noise)[1] for sigma in sigmas)
    return -torch.stack([log_pi.mean() for log_pi in log_pis])


def main(options: Options) -> None:
    sigmas = torch.linspace(0.1, 3, 291)
    squashed = entropies(sigmas)
    peak = squashed.argmax()
    print(f"The entropy peaks at σ = {sigmas[peak]:.2f}, with {squashed[peak]:.3f} nats.")
    print(f"At σ = {sigmas[-1]:.0f} it is {squashed[-1]:.3f}.")
    with plots.style():
        figure = Figure((4.4, 2.8))
        axes = figure.subplots()
        plain = sigmas.log() + math.log(2 * math.pi * math.e) / 2
        axes.plot(sigmas, plain, color=plots.COLORS[0], label="Gaussian")
        axes.plot(sigmas, squashed, color=plots.COLORS[1], label="After tanh")
        axes.set(xlabel="σ", ylabel="Entropy, nats")
        axes.legend()
        (out := Path(options.out).expanduser()).mkdir(parents=True, exist_ok=True)
        plots.save(figure, out, "squashed-entropy")


if __name__ == "__main__":
    main(parse_flags(Options, description=__doc__))
