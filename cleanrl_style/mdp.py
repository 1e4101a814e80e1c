"""Finite MDPs as tables: two small examples, and Gymnasium's toy-text tasks."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cleanrl_style.categorical import even_atoms, project
from cleanrl_style.wrappers.errors import UserError
from cleanrl_style.wrappers.gymnasium_envs import make_gymnasium_env
from cleanrl_style.wrappers.tasks import Task

Outcomes = Mapping[int, Mapping[int, Sequence[tuple[float, int, float, bool]]]]
"""As in Gymnasium: [state][action] lists (probability, next state, reward, terminated)."""

TOY_TEXT_GAMMA, TOY_TEXT_ATOMS = 0.9, 21

# For each example: action 0's next state and reward in each state, the atoms, and the action drawn.
EXAMPLES = {
    "slides": (((0, 1.0), (1, 2.0)), (0, 1.9, 2.1, 10), 1),
    "alternating": (((1, 0.0), (0, 3.0)), (0, 2, 4, 6), 0),
}


@dataclass
class MDP:
    """The first four are [state, action, outcome]. Outcomes that only pad have probability 0."""

    probability: Tensor
    next_state: Tensor
    reward: Tensor
    discount: Tensor
    """γ, or 0 where the episode ends."""
    atoms: Tensor
    shown: tuple[int, int] = (0, 0)
    """The state and action to draw."""

    def uniform(self, seeds: int) -> Tensor:
        """[seed, state, action, atom] probabilities."""
        shape = (seeds, *self.reward.shape[:2], len(self.atoms))
        return self.atoms.new_full(shape, 1 / len(self.atoms))

    def sample(self, seeds: int, rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """For each seed, a uniformly drawn state and action, and an outcome of them."""
        x, a = (torch.randint(n, (seeds,), generator=rng) for n in self.reward.shape[:2])
        return x, a, self.probability[x, a].multinomial(1, generator=rng)[:, 0]

    def fixed_point(self, pi: Tensor | None) -> Tensor:
        """Σ P(x'|x, a) Π_C δ(r + γ V(x')), with V by value iteration, under π or the best policy.

        Returns are clamped to the atoms' range, as the projection clamps them.
        """

        def returns(v: Tensor) -> Tensor:
            return self.backup(v).clamp(self.atoms[0], self.atoms[-1])

        def improve(v: Tensor) -> Tensor:
            q = (self.probability * returns(v)).sum(-1)
            return q.amax(-1) if pi is None else q @ pi

        return project(returns(self._converge(improve)), self.atoms, self.probability)

    def backup(self, v: Tensor) -> Tensor:
        return self.reward + self.discount * v[self.next_state]

    def return_range(self) -> tuple[float, float]:
        """The worst and the best discounted return of any path."""
        low = self._converge(lambda v: self.backup(v).amin((1, 2)))
        high = self._converge(lambda v: self.backup(v).amax((1, 2)))
        return float(low.min()), float(high.max())

    def _converge(self, step: Callable[[Tensor], Tensor]) -> Tensor:
        v = self.reward.new_zeros(len(self.reward))
        # Bounded, as rounding can cycle. By then γ^t is below e^-40.
        for _ in range(int(40 / (1 - self.discount.max()))):
            if v.equal(v := step(v)):
                break
        return v


def from_outcomes(outcomes: Outcomes, gamma: float, atoms: Sequence[float] = ()) -> MDP:
    rows = [[outcomes[x][a] for a in range(len(outcomes[x]))] for x in range(len(outcomes))]
    most = max(len(cell) for row in rows for cell in row)
    padded = [[[*c, *[(0, *c[0][1:])] * (most - len(c))] for c in row] for row in rows]
    probability, next_state, reward, ends = torch.from_numpy(np.array(padded, float)).unbind(-1)
    if not (reward.isfinite().all() and ((probability.sum(-1) - 1).abs() < 1e-6).all()):
        raise UserError("the task's P needs finite rewards, and probabilities that sum to 1")
    z = torch.tensor(atoms, dtype=torch.float64)
    if atoms and (len(z) < 2 or z.diff().min() <= 0):
        raise UserError(f"--atoms must be two or more increasing numbers, not {list(atoms)}")
    mdp = MDP(probability, next_state.long(), reward, gamma * (1 - ends), z)
    if not atoms:
        low, high = mdp.return_range()
        mdp.atoms = even_atoms(TOY_TEXT_ATOMS, low, max(high, low + 1e-3)).double()
    return mdp


def load(env_id: str, gamma: float | None = None, atoms: Sequence[float] = ()) -> MDP:
    if gamma is not None and not 0 <= gamma <= 0.999:
        raise UserError(f"--gamma must be from 0 to 0.999, not {gamma}")
    if env_id.lower() in EXAMPLES:
        moves, its_atoms, action = EXAMPLES[env_id.lower()]
        outcomes = {
            x: {0: [(1.0, *moves[x], False)], 1: [(0.5, to, pay, False) for to in (0, 1)]}
            for x, pay in enumerate((0.5, 2.5))
        }
        mdp = from_outcomes(outcomes, 0.5 if gamma is None else gamma, atoms or its_atoms)
        mdp.shown = (0, action)
        return mdp
    with closing(make_gymnasium_env(Task(env_id))) as env:
        if not isinstance(table := getattr(env.unwrapped, "P", None), Mapping):
            raise UserError(
                f"{env_id} has no table of transitions, P. "
                f"Try {', '.join(EXAMPLES)} or FrozenLake-v1"
            )
        start = int(env.reset(seed=0)[0])
    mdp = from_outcomes(table, TOY_TEXT_GAMMA if gamma is None else gamma, atoms)
    mdp.shown = (start, int((mdp.fixed_point(None)[start] @ mdp.atoms).argmax()))
    return mdp
