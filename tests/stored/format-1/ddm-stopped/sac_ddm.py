"""Discrete SAC with degenerate distribution mixtures (Blad, Längkvist and Loutfi).

The critic C(s, ·) takes a distribution over actions. It learns at points between the policy that
acted and the action that it drew, so its gradient shows the actor which way to move.
"""

from dataclasses import dataclass
from typing import Any

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import Encoder, Positive, Several, preset
from cleanrl_style.flags import parse
from cleanrl_style.optim import Adam, Target
from cleanrl_style.replay import Batch
from cleanrl_style.run import Run
from cleanrl_style.sampling import sample_beta, sample_categorical
from cleanrl_style.soft import (
    BUCKETED_TASKS,
    DISCRETE_TASKS,
    Critics,
    EntropyShare,
    SoftArgs,
    Temperature,
    actor_network,
    entropy,
    log_softmax,
    max_entropy,
)
from cleanrl_style.wrappers.actions import Actions, categorical
from cleanrl_style.wrappers.envs import Envs

import torch
from gymnasium import Space
from torch import Tensor


@dataclass(kw_only=True)
class Args(SoftArgs):
    env_id: str = "LunarLander-v3"
    # preset(paper on Atari, paper on vectors, quick on Atari, quick on vectors)
    total_timesteps: int = preset(5_000_000, 1_000_000, 960_000, 960_000)
    num_envs: int = preset(0, 1, 16, 32)
    buffer_size: int = preset(1_000_000, 1_000_000, 100_000, 200_000)
    learning_starts: int = preset(20_000, 5_000, 5_000, 2_000)
    train_frequency: int = preset(4, 1, 16, 16)
    target_network_frequency: int = preset(4, 1, 16, 16)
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
    target_entropy_scale: EntropyShare = preset(0.6, 0.5, 0.7, 0.4)
    """the entropy's target, as a share of the uniform policy's"""
    n_bins: Several = preset(11, 11, 3, 3)
    """buckets in each dimension of a continuous action"""
    mixing: bool = True
    """without it δ = 0, and the critic learns at π alone"""
    beta_a: Positive = preset(0.1, 0.1, 1.0, 1.0)
    """δ is drawn from Beta(a, b)"""
    beta_b: Positive = 1.0
    """δ is drawn from Beta(a, b)"""

    quick_tasks = DISCRETE_TASKS | BUCKETED_TASKS

    def actions(self, space: Space[Any]) -> Actions:
        return categorical(space, self.n_bins)


def mixture(pi: Tensor, action: Tensor, delta: Tensor) -> Tensor:
    """π_c = (1 - δ) π + δ π_a, with one δ for all dimensions of an action."""
    pi_a = torch.zeros_like(pi).scatter_(2, action[..., None], 1.0)
    return pi.lerp(pi_a, delta[:, None, None])


def soft_value(c: Tensor, h: Tensor, alpha: Tensor) -> Tensor:
    """C(s, A(s)) + α H(A(s)), by the lower of the twin critics."""
    return c.amin(0) + alpha * h


def critic_loss(c: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    q = reward + discount * next_value
    return (c - q).square().mean()


class Agent(BaseAgent):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.extra_shape = dimensions, buckets = envs.actions.shape[0], envs.actions.n
        self.critics = Critics(args, envs, inputs=dimensions * buckets, outputs=1)
        self.actor = actor_network(args, self.critics.features, dimensions, buckets)
        self.target = Target(self.critics)
        self.critic_adam = Adam(self.critics.parameters(), args.q_lr)
        self.actor_adam = Adam(self.actor.parameters(), args.policy_lr)
        self.temperature = Temperature(args, args.target_entropy_scale * max_entropy(envs))
        self.mixing, self.beta = args.mixing, torch.tensor([args.beta_a, args.beta_b])

    def log_pi(self, features: Tensor) -> Tensor:
        return log_softmax(self.actor(features))

    @torch.no_grad()
    def act(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The action, and for replay the π that drew it: the mixture needs a ~ π."""
        log_pi = self.log_pi(self.critics.encoder(obs))
        return sample_categorical(log_pi), log_pi.exp()

    def play(self, obs: Tensor) -> Tensor:
        return self.log_pi(self.critics.encoder(obs)).argmax(-1)

    def stored_input(self, batch: Batch) -> Tensor:
        """Where the critic learns."""
        if not self.mixing:
            return batch.extra
        return mixture(batch.extra, batch.action, sample_beta(self.beta, len(batch.action)))

    def policy_input(self, log_pi: Tensor) -> Tensor:
        """Where the actor and the bootstrap ask it: at π, unmixed."""
        return log_pi.exp()

    def update(self, batch: Batch) -> dict[str, Tensor]:
        alpha = self.temperature.alpha
        with torch.no_grad():
            next_log_pi = self.log_pi(self.critics.encoder(batch.next_obs))
            next_features = self.target.network.encoder(batch.next_obs)
            next_c = self.target(next_features, self.policy_input(next_log_pi))
            next_value = soft_value(next_c, entropy(next_log_pi), alpha)
        features = self.critics.encoder(batch.obs)
        c = self.critics(features, self.stored_input(batch))
        loss = critic_loss(c, batch.reward, batch.discount, next_value)
        self.critic_adam.minimize(loss)

        features = features.detach()  # only the critics train the encoder
        log_pi = self.log_pi(features)
        h = entropy(log_pi)
        actor_loss = -soft_value(self.critics(features, self.policy_input(log_pi)), h, alpha).mean()
        self.actor_adam.minimize(actor_loss)
        return self.temperature.tune(h) | {
            "losses/loss": loss,
            "losses/actor_loss": actor_loss,
            "losses/q_values": c.detach().mean(),
        }


def main(args: Args) -> None:
    run = Run(args, Agent)
    agent, envs, replay = run.agent, run.envs, run.replay
    for _ in run.steps():  # resumes, logs, saves and evaluates between turns
        action, extra = agent.act(envs.obs)
        envs.send(action)
        for t in run.learning_steps():
            if t % args.train_frequency == 0:
                run.log(agent.update(replay.sample(args.batch_size)))
            if t % args.target_network_frequency == 0:
                agent.target.sync(args.tau)
        replay.add(envs.recv(), extra)


if __name__ == "__main__":
    main(parse(Args))
