"""Tabular one-step distributional RL (Achab et al., 2023), beside categorical RL (CDRL)."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from cleanrl_style import traces
from cleanrl_style.args import SEED_RULE, Rule, Share, Whole, between
from cleanrl_style.categorical import project
from cleanrl_style.flags import parse_flags
from cleanrl_style.mdp import MDP, load

import torch
from torch import Tensor


@dataclass(kw_only=True)
class Args:
    """Run both methods on a finite MDP, and draw them."""

    env_id: str = "slides"
    """slides, alternating, or a Gymnasium toy-text id such as FrozenLake-v1"""
    task: Literal["control", "evaluation"] = "control"
    """find the best policy's returns, or those of the uniformly random policy"""
    mode: Literal["exact", "sampled"] = "exact"
    """dynamic programming, or one sampled transition an iteration"""
    iterations: Whole = 0
    """0 is 60 when exact, and 10,000 when sampled"""
    seeds: Annotated[int, between(1, 1000)] = 20
    """independent runs, computed together"""
    seed: Annotated[int, SEED_RULE] = 1
    """seeds them all"""
    gamma: float | None = None
    """the discount factor (default: 0.5 for the two examples, else 0.9)"""
    atoms: tuple[float, ...] = ()
    """z, in increasing order (default: the example's, or 21 that span the possible returns)"""
    step_exponent: Annotated[float, Rule("above 0.5, at most 1", lambda w: 0.5 < w <= 1)] = 0.7
    """ω: the n-th sample of a state and action has step size n^-ω"""
    tie_tolerance: Share = 1e-8
    """CDRL picks at random among actions this close to the best"""
    run_dir: str = ""
    """where the figure goes (default: under runs/)"""


# A method says what stands for the return from x': points, and their masses. It is given η(x', ·)
# as [..., action, atom], the atoms z, and the policy π to evaluate, or None for control.
Method = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]


def one_step(eta: Tensor, z: Tensor, pi: Tensor | None) -> tuple[Tensor, Tensor]:
    """δ at V(x'): of the next state's distributions, only the means count."""
    q = eta @ z
    v = q.amax(-1) if pi is None else q @ pi
    return v[..., None], torch.ones_like(v)[..., None]


def cdrl(eta: Tensor, z: Tensor, pi: Tensor | None, tolerance: float = 0) -> tuple[Tensor, Tensor]:
    """Σ π(a'|x') η(x', a'): the whole distribution, so it matters which greedy action π takes."""
    if pi is None:
        q = eta @ z
        # Left to argmax, near ties would go by rounding errors, which differ between machines.
        tied = q >= q.amax(-1, keepdim=True) - tolerance
        pi = torch.eye(q.shape[-1], dtype=q.dtype)[(tied + torch.rand_like(q)).argmax(-1)]
    masses = (pi[..., None] * eta).sum(-2)
    return z.expand_as(masses), masses


def exact(method: Method, mdp: MDP, pi: Tensor | None, eta: Tensor) -> Iterator[Tensor]:
    """η(x, a) ← Σ P(x'|x, a) Π_C(r + γ · the return from x'), everywhere at once."""
    z, reward, discount = mdp.atoms, mdp.reward[..., None], mdp.discount[..., None]
    while True:
        yield eta
        points, masses = (part[:, mdp.next_state] for part in method(eta, z, pi))
        targets = project(reward + discount * points, z, masses)
        eta = (mdp.probability[..., None] * targets).sum(-2)


def sampled(
    method: Method, mdp: MDP, pi: Tensor | None, eta: Tensor, omega: float
) -> Iterator[Tensor]:
    """Algorithm 1, with Robbins-Monro steps: Σ α = ∞ and Σ α² < ∞."""
    z, seed, visits = mdp.atoms, torch.arange(len(eta)), torch.zeros_like(eta[..., :1])
    rng = torch.Generator().manual_seed(torch.initial_seed() + 1)  # ties leave the samples alone
    while True:
        yield eta
        x, a, _ = drawn = mdp.sample(len(eta), rng)
        points, masses = method(eta[seed, mdp.next_state[drawn]], z, pi)
        reward, discount = mdp.reward[drawn][:, None], mdp.discount[drawn][:, None]
        target = project(reward + discount * points, z, masses)
        visits[seed, x, a] += 1
        alpha = visits[seed, x, a] ** -omega
        eta[seed, x, a] = (1 - alpha) * eta[seed, x, a] + alpha * target


def main(args: Args) -> dict[str, traces.Trace]:
    torch.set_num_threads(1)  # the tables are too small to share out
    mdp = load(args.env_id, args.gamma, args.atoms)
    name = re.sub(r"[^\w.-]", "-", f"{args.env_id}__tabular__{args.mode}-{args.task}")
    folder = traces.make_folder(args.run_dir or f"runs/{name}")
    actions = mdp.reward.shape[1]
    pi = None if args.task == "control" else mdp.atoms.new_full((actions,), 1 / actions)
    limit = mdp.fixed_point(pi)
    count = args.iterations or (60 if args.mode == "exact" else 10_000)
    methods: dict[str, Method] = {
        "CDRL": lambda eta, z, pi: cdrl(eta, z, pi, args.tie_tolerance),
        "One-step": one_step,
    }
    results = {}
    for label, method in methods.items():
        torch.manual_seed(args.seed)
        start = method, mdp, pi, mdp.uniform(args.seeds)
        iterates = exact(*start) if args.mode == "exact" else sampled(*start, args.step_exponent)
        results[label] = traces.follow(iterates, count, mdp, limit)
    del results["CDRL"].measures["distance"]  # the fixed point is the one-step method's alone
    traces.publish(results, mdp, limit, folder, asdict(args))
    return results


if __name__ == "__main__":
    main(parse_flags(Args))
