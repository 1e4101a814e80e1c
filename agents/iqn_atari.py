"""IQN (Dabney et al., 2018): learn the return's quantile function, at levels drawn at random."""

from dataclasses import dataclass

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import DOPAMINE, Count, Encoder, Positive, RunArgs, Share, Whole, preset
from cleanrl_style.exploration import EVALUATION_EPSILON, epsilon_greedy, epsilon_schedule
from cleanrl_style.flags import parse
from cleanrl_style.heads import QuantileEmbedding, head, trunk
from cleanrl_style.networks import of_action
from cleanrl_style.optim import Adam, Target
from cleanrl_style.quantiles import Kappa, quantile_loss
from cleanrl_style.replay import Batch
from cleanrl_style.run import Run
from cleanrl_style.wrappers.envs import Envs

import torch
from torch import Tensor, nn


@dataclass(kw_only=True)
class Args(RunArgs):
    # preset(paper on Atari, paper on vectors, quick on Atari, quick on vectors)
    total_timesteps: int = preset(10_000_000, 500_000, 560_000, 200_000)
    num_envs: int = preset(0, 16, 16, 16)
    buffer_size: int = preset(1_000_000, 10_000, 100_000, 120_000)
    learning_starts: int = preset(50_000, 10_000, 5_000, 2_000)
    train_frequency: int = preset(4, 10, 12, 8)
    target_network_frequency: int = preset(10_000, 500, 1_000, 250)
    batch_size: int = preset(32, 128, 64, 128)
    gamma: float = preset(0.99, 0.99, 0.97, 0.99)
    n_step: int = preset(1, 1, 3, 3)
    anneal_lr: bool = preset(False, False, True, True)
    encoder: Encoder = preset("nature", "nature", "small", "small")
    hidden_sizes: tuple[int, ...] = preset((), (120, 84), (), (120, 84))
    layer_norm: bool = preset(False, False, False, True)
    learning_rate: Positive = preset(5e-5, 2.5e-4, 1e-3, 1e-3)
    """Adam's step size"""
    start_e: Share = 1.0
    """epsilon at the first step"""
    end_e: Share = preset(0.01, 0.05, 0.005, 0.02)
    """epsilon from the end of its schedule"""
    exploration_fraction: Share = preset(0.1, 0.5, 0.075, 0.2)
    """the share of the run over which epsilon falls"""
    exploration_steps: Whole = 0
    """in place of that share, the steps over which it falls once learning starts"""
    n_samples: Count = preset(64, 32, 8, 8)
    """N and N', the levels drawn for a prediction and for its target"""
    n_policy_samples: Count = preset(32, 32, 8, 8)
    """K, the levels over which an action's value is averaged"""
    n_cosines: Count = 64
    """the cosines that describe a level to the network"""
    kappa: Kappa = 1.0
    """κ, the error at which the loss turns from squared to absolute"""

    dopamine = DOPAMINE | {"n_step": 3}


class Quantiles(nn.Module):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.trunk, sizes = trunk(args, envs)
        self.embedding = QuantileEmbedding(args, sizes[0], args.n_cosines)
        self.head = head(args, sizes, envs.actions.n)

    def forward(self, obs: Tensor, tau: Tensor) -> Tensor:
        """Z_τ(x, a) = f(ψ(x) ⊙ φ(τ))_a, from [batch, n] levels to [batch, action, n]."""
        values: Tensor = self.head(self.embedding(self.trunk(obs), tau))
        return values.view(*tau.shape, -1).mT


def target_quantiles(next_z: Tensor, reward: Tensor, discount: Tensor, k: int) -> Tensor:
    """r + γ Z_τ'(x', a*). The first K samples choose a*, and the others value it."""
    greedy_z = of_action(next_z[..., k:], next_z[..., :k].mean(-1).argmax(1))
    return reward[:, None] + discount[:, None] * greedy_z


def levels(obs: Tensor, count: int) -> Tensor:
    return torch.rand(len(obs), count, device=obs.device)


class Agent(BaseAgent):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.online = Quantiles(args, envs)
        self.target = Target(self.online)
        self.adam = Adam(self.online.parameters(), args.learning_rate, eps=0.01 / args.batch_size)
        self.n, self.k, self.kappa = args.n_samples, args.n_policy_samples, args.kappa

    @torch.no_grad()
    def act(self, obs: Tensor, epsilon: Tensor | float) -> Tensor:
        return epsilon_greedy(self.online(obs, levels(obs, self.k)).mean(-1), epsilon)

    def play(self, obs: Tensor) -> Tensor:
        return self.act(obs, EVALUATION_EPSILON)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        next_z = self.target(batch.next_obs, levels(batch.obs, self.k + self.n))
        target = target_quantiles(next_z, batch.reward, batch.discount, self.k)
        tau = levels(batch.obs, self.n)
        z = of_action(self.online(batch.obs, tau), batch.action)
        self.adam.minimize(value := quantile_loss(z, tau, target, self.kappa).mean())
        return {"losses/loss": value, "losses/q_values": z.detach().mean()}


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
