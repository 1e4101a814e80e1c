"""Discrete SAC with a critic that values each action (Christodoulou, 2019).

The actor's gradient is the exact sum over actions, or REINFORCE's estimate from one of them.
"""

from dataclasses import dataclass
from typing import Literal

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import Encoder, preset
from cleanrl_style.flags import parse
from cleanrl_style.networks import of_action
from cleanrl_style.optim import Adam, Target
from cleanrl_style.replay import Batch
from cleanrl_style.run import Run
from cleanrl_style.sampling import sample_categorical
from cleanrl_style.soft import (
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
from cleanrl_style.wrappers.envs import Envs

import torch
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
    actor_gradient: Literal["exact", "reinforce"] = "exact"
    """sum over all actions, or take the score function of one sampled action"""

    quick_tasks = DISCRETE_TASKS


def soft_value(log_pi: Tensor, q: Tensor, alpha: Tensor) -> Tensor:
    """V(s) = Σ_a π(a|s) Q(s, a) + α H(π(·|s))."""
    return (log_pi.exp() * q).sum(1) + alpha * entropy(log_pi)


def reinforce_objective(log_pi: Tensor, q: Tensor, alpha: Tensor, action: Tensor) -> Tensor:
    """With a ~ π, its expected gradient is V's. The baseline E_π Q lowers only its variance."""
    advantage = of_action(q, action) - (log_pi.detach().exp() * q).sum(1)
    return of_action(log_pi, action) * advantage + alpha * entropy(log_pi)


def critic_loss(q: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    y = reward + discount * next_value
    return (q - y).square().mean()


class Agent(BaseAgent):
    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.critics = Critics(args, envs, inputs=0, outputs=envs.actions.n)
        self.actor = actor_network(args, self.critics.features, envs.actions.n)
        self.target = Target(self.critics)
        self.critic_adam = Adam(self.critics.parameters(), args.q_lr)
        self.actor_adam = Adam(self.actor.parameters(), args.policy_lr)
        self.temperature = Temperature(args, args.target_entropy_scale * max_entropy(envs))
        self.exact = args.actor_gradient == "exact"

    def log_pi(self, features: Tensor) -> Tensor:
        return log_softmax(self.actor(features))

    @torch.no_grad()
    def act(self, obs: Tensor) -> Tensor:
        return sample_categorical(self.log_pi(self.critics.encoder(obs)))

    def play(self, obs: Tensor) -> Tensor:
        return self.log_pi(self.critics.encoder(obs)).argmax(-1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        alpha = self.temperature.alpha
        with torch.no_grad():
            next_log_pi = self.log_pi(self.critics.encoder(batch.next_obs))
            next_q = self.target(self.target.network.encoder(batch.next_obs)).amin(0)
            next_value = soft_value(next_log_pi, next_q, alpha)
        features = self.critics.encoder(batch.obs)
        twin_q = self.critics(features)
        taken_q = of_action(twin_q.permute(1, 2, 0), batch.action).T
        loss = critic_loss(taken_q, batch.reward, batch.discount, next_value)
        self.critic_adam.minimize(loss)

        # Only the critics train the encoder.
        log_pi, q = self.log_pi(features.detach()), twin_q.detach().amin(0)
        if self.exact:
            actor_loss = -soft_value(log_pi, q, alpha).mean()
        else:
            actor_loss = -reinforce_objective(log_pi, q, alpha, sample_categorical(log_pi)).mean()
        self.actor_adam.minimize(actor_loss)
        return self.temperature.tune(entropy(log_pi.detach())) | {
            "losses/loss": loss,
            "losses/actor_loss": actor_loss,
            "losses/q_values": taken_q.detach().mean(),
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
