"""DQN (Mnih et al., 2015): learn the mean of the return."""

from dataclasses import dataclass

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import DOPAMINE, Encoder, Positive, RunArgs, Share, Whole, preset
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
    total_timesteps: int = preset(10_000_000, 500_000, 400_000, 200_000)
    num_envs: int = preset(0, 16, 16, 16)
    buffer_size: int = preset(1_000_000, 10_000, 100_000, 120_000)
    learning_starts: int = preset(80_000, 10_000, 5_000, 2_000)
    train_frequency: int = preset(4, 10, 8, 8)
    target_network_frequency: int = preset(1_000, 500, 1_000, 250)
    batch_size: int = preset(32, 128, 64, 128)
    gamma: float = preset(0.99, 0.99, 0.98, 0.99)
    n_step: int = preset(1, 1, 3, 3)
    anneal_lr: bool = preset(False, False, True, True)
    encoder: Encoder = preset("nature", "nature", "small", "small")
    hidden_sizes: tuple[int, ...] = preset((), (120, 84), (), (120, 84))
    layer_norm: bool = preset(False, False, False, True)
    learning_rate: Positive = preset(1e-4, 2.5e-4, 1e-3, 1e-3)
    """Adam's step size"""
    start_e: Share = 1.0
    """epsilon at the first step"""
    end_e: Share = preset(0.01, 0.05, 0.005, 0.02)
    """epsilon from the end of its schedule"""
    exploration_fraction: Share = preset(0.1, 0.5, 0.075, 0.2)
    """the share of the run over which epsilon falls"""
    exploration_steps: Whole = 0
    """in place of that share, the steps over which it falls once learning starts"""

    dopamine = DOPAMINE | {"learning_rate": 6.25e-5, "adam_eps": 1.5e-4, "initialization": "xavier"}


def td_target(next_q: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """r + γ max_a' Q(x', a')."""
    return reward + discount * next_q.amax(1)


def loss(q: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(q, target)


class Agent(BaseAgent):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.online = value_network(args, envs, envs.actions.n)
        self.target = Target(self.online)
        self.adam = Adam(self.online.parameters(), args.learning_rate)

    @torch.no_grad()
    def act(self, obs: Tensor, epsilon: Tensor | float) -> Tensor:
        return epsilon_greedy(self.online(obs), epsilon)

    def play(self, obs: Tensor) -> Tensor:
        return self.act(obs, EVALUATION_EPSILON)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        target = td_target(self.target(batch.next_obs), batch.reward, batch.discount)
        q = of_action(self.online(batch.obs), batch.action)
        self.adam.minimize(value := loss(q, target))
        return {"losses/loss": value, "losses/q_values": q.detach().mean()}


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
