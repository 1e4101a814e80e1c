"""SAC with a tanh-Gaussian policy (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import Encoder, Positive, preset
from cleanrl_style.flags import parse
from cleanrl_style.optim import Adam, Target
from cleanrl_style.replay import Batch
from cleanrl_style.run import Run
from cleanrl_style.soft import (
    Critics,
    SoftArgs,
    Temperature,
    actor_network,
)
from cleanrl_style.wrappers.actions import Actions, Continuous
from cleanrl_style.wrappers.envs import Envs

import torch
import torch.nn.functional as F
from gymnasium import Space
from torch import Tensor


@dataclass(kw_only=True)
class Args(SoftArgs):
    env_id: str = "Reacher-v5"
    # preset(paper on images, paper on vectors, quick on images, quick on vectors)
    total_timesteps: int = preset(5_000_000, 1_000_000, 480_000, 960_000)
    num_envs: int = preset(0, 1, 16, 32)
    buffer_size: int = preset(1_000_000, 1_000_000, 100_000, 200_000)
    learning_starts: int = preset(20_000, 5_000, 5_000, 2_000)
    train_frequency: int = preset(4, 1, 12, 16)
    target_network_frequency: int = preset(4, 1, 12, 16)
    batch_size: int = preset(64, 256, 64, 128)
    gamma: float = preset(0.99, 0.99, 0.98, 0.99)
    n_step: int = preset(1, 1, 3, 5)
    anneal_lr: bool = preset(False, False, True, True)
    encoder: Encoder = preset("nature", "nature", "small", "small")
    hidden_sizes: tuple[int, ...] = preset((256,), (256, 256), (128,), (128, 128))
    layer_norm: bool = preset(False, False, False, True)
    policy_lr: float = preset(3e-4, 3e-4, 1e-3, 1e-3)
    q_lr: float = preset(3e-4, 1e-3, 1e-3, 1e-3)
    tau: float = preset(0.005, 0.005, 0.02, 0.05)
    alpha: float = preset(0.02, 0.2, 0.01, 0.05)
    target_entropy_scale: Positive = 1.0
    """the entropy's target is minus this for each dimension of the action"""

    quick_tasks: ClassVar[dict[str, dict[str, Any]]] = {
        "Reacher-v5": {"total_timesteps": 200_000, "gamma": 0.95, "n_step": 1},
        "Swimmer-v5": {
            "total_timesteps": 1_280_000,
            "gamma": 0.999,
            "n_step": 10,
            "tau": 0.2,
            "target_entropy_scale": 0.1,
        },
    }

    def actions(self, space: Space[Any]) -> Actions:
        return Continuous(space)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(μ + σ ε), and log π(a|s)."""
    u = mean + log_std.exp() * noise
    log_normal = -(noise.square() + math.log(2 * math.pi)) / 2 - log_std
    log_slope = 2 * (math.log(2) - u - F.softplus(-2 * u))  # log(1 - tanh² u), finite for any u
    return u.tanh(), (log_normal - log_slope).sum(1)


def soft_value(q: Tensor, log_pi: Tensor, alpha: Tensor) -> Tensor:
    """Q(s, a) - α log π(a|s), by the lower of the twin critics."""
    return q.amin(0) - alpha * log_pi


def critic_loss(q: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    y = reward + discount * next_value
    return (q - y).square().mean()


class Agent(BaseAgent):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        (dimensions,) = envs.actions.shape
        self.critics = Critics(args, envs, inputs=dimensions, outputs=1)
        self.actor = actor_network(args, self.critics.features, 2, dimensions)
        self.target = Target(self.critics)
        self.critic_adam = Adam(self.critics.parameters(), args.q_lr)
        self.actor_adam = Adam(self.actor.parameters(), args.policy_lr)
        self.temperature = Temperature(args, -args.target_entropy_scale * dimensions)

    def draw(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """μ, log σ and ε."""
        mean, log_std = self.actor(features).unbind(1)
        return mean, log_std.clamp(-20, 2), torch.randn_like(mean)

    def sample(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return squashed_gaussian(*self.draw(features))

    @torch.no_grad()
    def act(self, obs: Tensor) -> Tensor:
        mean, log_std, noise = self.draw(self.critics.encoder(obs))
        return torch.tanh(mean + log_std.exp() * noise)

    def play(self, obs: Tensor) -> Tensor:
        return torch.tanh(self.actor(self.critics.encoder(obs))[:, 0])

    def update(self, batch: Batch) -> dict[str, Tensor]:
        alpha = self.temperature.alpha
        with torch.no_grad():
            next_action, next_log_pi = self.sample(self.critics.encoder(batch.next_obs))
            next_q = self.target(self.target.network.encoder(batch.next_obs), next_action)
            next_value = soft_value(next_q, next_log_pi, alpha)
        features = self.critics.encoder(batch.obs)
        q = self.critics(features, batch.action)
        loss = critic_loss(q, batch.reward, batch.discount, next_value)
        self.critic_adam.minimize(loss)

        features = features.detach()  # only the critics train the encoder
        action, log_pi = self.sample(features)
        actor_loss = -soft_value(self.critics(features, action), log_pi, alpha).mean()
        self.actor_adam.minimize(actor_loss)
        return self.temperature.tune(-log_pi) | {
            "losses/loss": loss,
            "losses/actor_loss": actor_loss,
            "losses/q_values": q.detach().mean(),
        }


def main(args: Args) -> None:
    run = Run(args, Agent)
    agent, envs, replay = run.agent, run.envs, run.replay
    for _ in run.steps():  # resumes, logs, saves and evaluates between turns
        envs.send(agent.act(envs.obs))
        for t in run.learning_steps():
            if t % args.train_frequency == 0:
                run.log(agent.update(replay.sample(args.batch_size)))
            if t % args.target_network_frequency == 0:
                agent.target.sync(args.tau)
        replay.add(envs.recv())


if __name__ == "__main__":
    main(parse(Args))
