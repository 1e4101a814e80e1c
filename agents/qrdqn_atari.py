"""QR-DQN (Dabney et al., 2018): learn evenly spaced quantiles of the return."""

from dataclasses import dataclass

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import DOPAMINE, Encoder, Positive, RunArgs, Several, Share, Whole, preset
from cleanrl_style.exploration import EVALUATION_EPSILON, epsilon_greedy, epsilon_schedule
from cleanrl_style.flags import parse
from cleanrl_style.networks import of_action, value_network
from cleanrl_style.optim import Adam, Target
from cleanrl_style.priorities import PrioritizedReplay, WeightedBatch
from cleanrl_style.quantiles import Kappa, midpoints, quantile_loss
from cleanrl_style.replay import Batch, Replay
from cleanrl_style.run import Run
from cleanrl_style.wrappers.envs import Envs

import torch
from torch import Tensor


@dataclass(kw_only=True)
class Args(RunArgs):
    # preset(paper on Atari, paper on vectors, quick on Atari, quick on vectors)
    total_timesteps: int = preset(10_000_000, 500_000, 400_000, 200_000)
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
    n_quantiles: Several = preset(200, 32, 16, 16)
    """N, the number of quantiles"""
    kappa: Kappa = 1.0
    """κ, the error at which the loss turns from squared to absolute"""
    prioritized: bool = False
    """replay transitions more often the larger their loss, as Dopamine does"""

    dopamine = DOPAMINE | {"n_step": 3, "prioritized": True}


def target_quantiles(next_theta: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """r + γ θ_j(x', a*), where a* has the largest mean."""
    greedy_theta = of_action(next_theta, next_theta.mean(-1).argmax(1))
    return reward[:, None] + discount[:, None] * greedy_theta


class Agent(BaseAgent):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.online = value_network(args, envs, envs.actions.n, args.n_quantiles)
        self.target = Target(self.online)
        self.adam = Adam(self.online.parameters(), args.learning_rate, eps=0.01 / args.batch_size)
        self.tau, self.kappa = midpoints(args.n_quantiles), args.kappa

    @torch.no_grad()
    def act(self, obs: Tensor, epsilon: Tensor | float) -> Tensor:
        return epsilon_greedy(self.online(obs).mean(-1), epsilon)

    def play(self, obs: Tensor) -> Tensor:
        return self.act(obs, EVALUATION_EPSILON)

    def update(self, batch: Batch | WeightedBatch) -> dict[str, Tensor]:
        target = target_quantiles(self.target(batch.next_obs), batch.reward, batch.discount)
        theta = of_action(self.online(batch.obs), batch.action)
        losses = quantile_loss(theta, self.tau, target, self.kappa)
        self.adam.minimize(value := (getattr(batch, "weights", 1) * losses).mean())
        return {
            "losses/loss": value,
            "losses/q_values": theta.detach().mean(),
            "priorities": losses,
        }


def learn(agent: Agent, replay: Replay, batch_size: int) -> dict[str, Tensor]:
    if isinstance(replay, PrioritizedReplay):
        logs = agent.update(batch := replay.sample(batch_size, 0.5))
        replay.set_priorities(batch.ids, logs["priorities"])
    else:
        logs = agent.update(replay.sample(batch_size))
    del logs["priorities"]
    return logs


def main(args: Args) -> None:
    run = Run(args, Agent, replay=PrioritizedReplay if args.prioritized else Replay)
    agent, envs, replay = run.agent, run.envs, run.replay
    epsilon_at = epsilon_schedule(args)
    for _ in run.steps():  # resumes, logs, saves and evaluates between turns
        epsilon = epsilon_at(run.turn_steps())
        run.log({"charts/epsilon": epsilon.mean()})
        envs.send(agent.act(envs.obs, epsilon))
        for t in run.learning_steps():
            if t % args.train_frequency == 0:
                run.log(learn(agent, replay, args.batch_size))
            if t % args.target_network_frequency == 0:
                agent.target.sync()
        replay.add(envs.recv())


if __name__ == "__main__":
    main(parse(Args))
