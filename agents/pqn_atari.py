"""PQN (Gallici et al., 2025): Q(λ) on many environments, with no replay and no target network."""

from dataclasses import dataclass

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import BaseArgs, Count, Encoder, Positive, Share, preset
from cleanrl_style.exploration import EVALUATION_EPSILON, epsilon_greedy, linear_schedule
from cleanrl_style.flags import parse
from cleanrl_style.networks import of_action, value_network
from cleanrl_style.optim import RAdam
from cleanrl_style.rollout import Rollout
from cleanrl_style.run import Run
from cleanrl_style.wrappers.envs import Envs

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(kw_only=True)
class Args(BaseArgs):
    # preset(paper on Atari, paper on vectors, quick on Atari, quick on vectors)
    total_timesteps: int = preset(10_000_000, 500_000, 1_000_000, 400_000)
    num_envs: int = preset(128, 4, 32, 32)
    gamma: float = preset(0.99, 0.99, 0.97, 0.99)
    anneal_lr: bool = preset(False, True, True, True)
    max_grad_norm: float | None = 10.0
    encoder: Encoder = preset("nature", "nature", "small", "small")
    hidden_sizes: tuple[int, ...] = preset((), (120, 84), (), (120, 84))
    layer_norm: bool = True
    conv_norm: bool = preset(True, True, False, False)
    """also normalize after each convolution"""
    num_steps: Count = preset(32, 128, 16, 32)
    """turns in a rollout"""
    num_minibatches: Count = preset(32, 4, 8, 8)
    """updates in an epoch"""
    update_epochs: Count = preset(2, 4, 2, 4)
    """passes over each rollout"""
    q_lambda: Share = preset(0.65, 0.65, 0.75, 0.9)
    """λ: 0 bootstraps at once, and 1 only at the rollout's end"""
    learning_rate: Positive = preset(2.5e-4, 2.5e-4, 5e-4, 1e-3)
    """RAdam's step size"""
    start_e: Share = 1.0
    """epsilon at the first step"""
    end_e: Share = preset(0.001, 0.05, 0.005, 0.05)
    """epsilon from the end of its schedule"""
    exploration_fraction: Share = preset(0.1, 0.5, 0.075, 0.2)
    """the share of the run over which epsilon falls"""


def lambda_returns(reward: Tensor, discount: Tensor, next_v: Tensor, lambdas: Tensor) -> Tensor:
    """G_t = r_t + γ ((1 - λ_t) max_a' Q(x_t+1, a') + λ_t G_t+1), over [turn, environment]."""
    returns, carried = reward + discount * (1 - lambdas) * next_v, discount * lambdas
    for t in reversed(range(len(returns) - 1)):
        returns[t].addcmul_(carried[t], returns[t + 1])
    return returns


def loss(q: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(q, target) / 2


class Agent(BaseAgent):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.online = value_network(args, envs, envs.actions.n, conv_norm=args.conv_norm)
        self.radam = RAdam(self.online.parameters(), args.learning_rate)
        self.rollout = Rollout(args, envs, args.num_steps, args.num_minibatches)

    @torch.no_grad()
    def act(self, obs: Tensor, epsilon: Tensor | float) -> tuple[Tensor, Tensor]:
        """The action, and for the step before it max_a Q(x, a)."""
        q = self.online(obs)
        return epsilon_greedy(q, epsilon), q.amax(1)

    def play(self, obs: Tensor) -> Tensor:
        return self.act(obs, EVALUATION_EPSILON)[0]

    def value(self, obs: Tensor) -> Tensor:
        return torch.amax(self.online(obs), 1)

    def update(self, obs: Tensor, action: Tensor, target: Tensor) -> dict[str, Tensor]:
        q = of_action(self.online(obs), action)
        self.radam.minimize(value := loss(q, target))
        return {"losses/loss": value, "losses/q_values": q.detach().mean()}


def main(args: Args) -> None:
    run = Run(args, Agent, replay=None)
    agent, envs, rollout = run.agent, run.envs, run.agent.rollout
    decay_steps = args.exploration_fraction * args.total_timesteps
    for _ in run.steps():  # resumes, logs, saves and evaluates between turns
        epsilon = linear_schedule(args.start_e, args.end_e, decay_steps, run.turn_steps())
        run.log({"charts/epsilon": epsilon.mean()})
        action, value = agent.act(obs := envs.obs, epsilon)
        envs.send(action)
        rollout.add(obs, value, envs.recv(), agent.value)
        if rollout.full:
            lambdas = args.q_lambda * rollout.goes_on  # no return crosses an episode's end
            returns = lambda_returns(rollout.reward, rollout.discount, rollout.next_value, lambdas)
            for minibatch in rollout.minibatches(args.update_epochs, returns):
                run.log(agent.update(*minibatch))


if __name__ == "__main__":
    main(parse(Args))
