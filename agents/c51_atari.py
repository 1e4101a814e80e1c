"""C51 (Bellemare et al., 2017): learn the distribution of the whole return."""

from dataclasses import dataclass

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import DOPAMINE, Encoder, Positive, RunArgs, Several, Share, Whole, preset
from cleanrl_style.categorical import clamped_share, even_atoms, project
from cleanrl_style.exploration import EVALUATION_EPSILON, epsilon_greedy, epsilon_schedule
from cleanrl_style.flags import parse
from cleanrl_style.networks import of_action, value_network
from cleanrl_style.optim import Adam, Target
from cleanrl_style.replay import Batch
from cleanrl_style.run import Run
from cleanrl_style.wrappers.envs import Envs

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(kw_only=True)
class Args(RunArgs):
    # preset(paper on Atari, paper on vectors, quick on Atari, quick on vectors)
    total_timesteps: int = preset(10_000_000, 500_000, 400_000, 120_000)
    num_envs: int = preset(0, 16, 16, 16)
    buffer_size: int = preset(1_000_000, 10_000, 100_000, 120_000)
    learning_starts: int = preset(80_000, 10_000, 5_000, 2_000)
    train_frequency: int = preset(4, 10, 8, 8)
    target_network_frequency: int = preset(10_000, 500, 400, 250)
    batch_size: int = preset(32, 128, 64, 128)
    gamma: float = preset(0.99, 0.99, 0.98, 0.99)
    n_step: int = preset(1, 1, 3, 3)
    anneal_lr: bool = preset(False, False, True, True)
    encoder: Encoder = preset("nature", "nature", "small", "small")
    hidden_sizes: tuple[int, ...] = preset((), (120, 84), (), (120, 84))
    layer_norm: bool = preset(False, False, False, True)
    learning_rate: Positive = preset(2.5e-4, 2.5e-4, 1e-3, 1e-3)
    """Adam's step size"""
    start_e: Share = 1.0
    """epsilon at the first step"""
    end_e: Share = preset(0.01, 0.05, 0.005, 0.02)
    """epsilon from the end of its schedule"""
    exploration_fraction: Share = preset(0.1, 0.5, 0.075, 0.2)
    """the share of the run over which epsilon falls"""
    exploration_steps: Whole = 0
    """in place of that share, the steps over which it falls once learning starts"""
    n_atoms: Several = preset(51, 101, 51, 101)
    """K, the number of atoms"""
    v_min: float = preset(-10.0, -100.0, -10.0, -100.0)
    """the lowest atom"""
    v_max: float = preset(10.0, 100.0, 10.0, 100.0)
    """the highest atom"""

    dopamine = DOPAMINE


def target_distribution(next_p: Tensor, reward: Tensor, discount: Tensor, z: Tensor) -> Tensor:
    """Π_C Σ_k p_k(x', a*) δ(r + γ z_k): the greedy action's whole distribution counts."""
    next_q = next_p @ z
    greedy_p = of_action(next_p, next_q.argmax(1))
    return project(reward[:, None] + discount[:, None] * z, z, masses=greedy_p)


def loss(logits: Tensor, target: Tensor) -> Tensor:
    """KL(target ‖ η_θ(x, a)), less the target's entropy, which θ cannot change."""
    return F.cross_entropy(logits, target)


class Agent(BaseAgent):
    z: Tensor

    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.register_buffer("z", even_atoms(args.n_atoms, args.v_min, args.v_max))
        self.online = value_network(args, envs, envs.actions.n, args.n_atoms)
        self.target = Target(self.online)
        self.adam = Adam(self.online.parameters(), args.learning_rate, eps=0.01 / args.batch_size)

    @torch.no_grad()
    def act(self, obs: Tensor, epsilon: Tensor | float) -> Tensor:
        return epsilon_greedy(self.online(obs).softmax(-1) @ self.z, epsilon)

    def play(self, obs: Tensor) -> Tensor:
        return self.act(obs, EVALUATION_EPSILON)

    def return_distributions(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        return self.z, self.online(obs).softmax(-1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        next_p = self.target(batch.next_obs).softmax(-1)
        target = target_distribution(next_p, batch.reward, batch.discount, self.z)
        logits = of_action(self.online(batch.obs), batch.action)
        self.adam.minimize(value := loss(logits, target))
        return {
            "losses/loss": value,
            "losses/q_values": (logits.detach().softmax(-1) @ self.z).mean(),
            "losses/clamped_share": clamped_share(next_p, batch, self.z),
        }


def main(args: Args) -> None:
    run = Run(args, Agent)
    agent, envs, replay = run.agent, run.envs, run.replay
    epsilon_at = epsilon_schedule(args)
    for _ in run.steps():  # resumes, logs, saves and evaluates between turns
        epsilon = epsilon_at(run.turn_steps())
        run.log({"charts/epsilon": epsilon.mean()})
        envs.send(agent.act(envs.obs, epsilon))
        for t in run.learning_steps():
            if t % args.train_frequency == 0:
                run.log(agent.update(replay.sample(args.batch_size)))
            if t % args.target_network_frequency == 0:
                agent.target.sync()
        replay.add(envs.recv())


if __name__ == "__main__":
    main(parse(Args))
