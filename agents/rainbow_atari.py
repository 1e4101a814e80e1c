"""Rainbow (Hessel et al., 2018): C51 with five more ideas, each of which can be turned off."""

from dataclasses import dataclass
from functools import partial

from cleanrl_style.agent import BaseAgent
from cleanrl_style.args import DOPAMINE, Encoder, Positive, RunArgs, Several, Share, Whole, preset
from cleanrl_style.categorical import clamped_share, even_atoms, project
from cleanrl_style.exploration import EVALUATION_EPSILON, epsilon_greedy, epsilon_schedule
from cleanrl_style.flags import parse
from cleanrl_style.heads import head, trunk
from cleanrl_style.networks import of_action
from cleanrl_style.optim import Adam, Target
from cleanrl_style.priorities import PrioritizedReplay, WeightedBatch
from cleanrl_style.run import Run
from cleanrl_style.wrappers.envs import Envs

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(kw_only=True)
class Args(RunArgs):
    # preset(paper on Atari, paper on vectors, quick on Atari, quick on vectors)
    total_timesteps: int = preset(10_000_000, 500_000, 400_000, 120_000)
    num_envs: int = preset(0, 16, 16, 16)
    buffer_size: int = preset(1_000_000, 10_000, 100_000, 120_000)
    learning_starts: int = preset(20_000, 10_000, 5_000, 2_000)
    train_frequency: int = preset(4, 10, 12, 8)
    target_network_frequency: int = preset(8_000, 500, 500, 250)
    batch_size: int = preset(32, 128, 64, 128)
    gamma: float = preset(0.99, 0.99, 0.97, 0.99)
    n_step: int = 3
    anneal_lr: bool = preset(False, False, True, True)
    max_grad_norm: float | None = 10.0
    encoder: Encoder = preset("nature", "nature", "small", "small")
    hidden_sizes: tuple[int, ...] = preset((), (120, 84), (), (120, 84))
    layer_norm: bool = preset(False, False, False, True)
    learning_rate: Positive = preset(6.25e-5, 2.5e-4, 1e-3, 1e-3)
    """Adam's step size"""
    start_e: Share = 1.0
    """with --no-noisy, epsilon at the first step"""
    end_e: Share = preset(0.01, 0.05, 0.005, 0.02)
    """epsilon from the end of its schedule"""
    exploration_fraction: Share = preset(0.00625, 0.5, 0.075, 0.2)
    """the share of the run over which epsilon falls"""
    exploration_steps: Whole = 0
    """in place of that share, the steps over which it falls once learning starts"""
    n_atoms: Several = preset(51, 101, 51, 101)
    """K, the number of atoms"""
    v_min: float = preset(-10.0, -100.0, -10.0, -100.0)
    """the lowest atom"""
    v_max: float = preset(10.0, 100.0, 10.0, 100.0)
    """the highest atom"""
    distributional: bool = True
    """learn distributions; otherwise their means, by Huber's loss"""
    one_step: bool = False
    """OS-C51's target in place of C51's; with --n-step 1 it is that paper's operator"""
    double: bool = True
    """the online network picks the next action"""
    dueling: bool = True
    """separate streams for the state's value and the actions' advantages"""
    noisy: bool = True
    """explore by noise in the weights, and not by epsilon"""
    noise_scale: Positive = 0.5
    """σ₀, the first size of that noise"""
    prioritized: bool = True
    """replay transitions more often the larger their loss"""
    priority_exponent: Share = 0.5
    """ω, the power of the loss that a transition's chance follows"""
    start_beta: Share = 0.4
    """β, the exponent of the importance weights, at the first step"""
    end_beta: Share = 1.0
    """β at the run's end"""

    dopamine = DOPAMINE | {
        **dict.fromkeys(("double", "dueling", "noisy"), False),
        **dict.fromkeys(("start_beta", "end_beta"), 0.5),
        "max_grad_norm": 0.0,
    }


def target_distribution(
    next_p: Tensor, reward: Tensor, discount: Tensor, z: Tensor, one_step: bool
) -> Tensor:
    """Π_C Σ_k p_k(x', a*) δ(r + γ z_k), or the one-step Π_C δ(r + γ Q(x', a*))."""
    points, masses = (next_p @ z[:, None], 1.0) if one_step else (z, next_p)
    return project(reward[:, None] + discount[:, None] * points, z, masses)


class Agent(BaseAgent):
    z: Tensor

    def __init__(self, args: Args, envs: Envs) -> None:
        super().__init__()
        self.register_buffer("z", even_atoms(args.n_atoms, args.v_min, args.v_max))
        body, sizes = trunk(args, envs)
        shape = envs.actions.n, args.n_atoms if args.distributional else 1
        noise = args.noise_scale * args.noisy
        self.online = nn.Sequential(
            body, head(args, sizes, *shape, noise=noise, dueling=args.dueling)
        )
        self.target = Target(self.online)
        self.adam = Adam(self.online.parameters(), args.learning_rate, eps=1.5e-4)
        self.args = args

    def q(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.z if self.args.distributional else outputs.squeeze(-1)

    @torch.no_grad()
    def act(self, obs: Tensor, epsilon: Tensor | float) -> Tensor:
        return epsilon_greedy(self.q(self.online(obs)), epsilon)

    def play(self, obs: Tensor) -> Tensor:
        return self.act(obs, EVALUATION_EPSILON)

    def return_distributions(self, obs: Tensor) -> tuple[Tensor, Tensor] | None:
        return (self.z, self.online(obs).softmax(-1)) if self.args.distributional else None

    def update(self, batch: WeightedBatch) -> dict[str, Tensor]:
        args, logs = self.args, {}
        with torch.no_grad():
            each = self.target(batch.next_obs)
            chooser = self.online(batch.next_obs) if args.double else each
            following = of_action(each, self.q(chooser).argmax(1))
        outputs = of_action(self.online(batch.obs), batch.action)
        if args.distributional:
            p = following.softmax(-1)
            target = target_distribution(p, batch.reward, batch.discount, self.z, args.one_step)
            losses = priorities = F.cross_entropy(outputs, target, reduction="none")
            logs["losses/clamped_share"] = clamped_share(p[:, None], batch, self.z, args.one_step)
        else:
            q, target = self.q(outputs), batch.reward + batch.discount * self.q(following)
            losses, priorities = F.huber_loss(q, target, reduction="none"), (target - q).abs()
        self.adam.minimize(loss := (batch.weights * losses).mean())
        q_values = self.q(outputs.detach()).mean()
        return logs | {"losses/loss": loss, "losses/q_values": q_values, "priorities": priorities}


def main(args: Args) -> None:
    alpha = args.priority_exponent * args.prioritized  # at 0, all are drawn alike
    run = Run(args, Agent, replay=partial(PrioritizedReplay, alpha=alpha))
    agent, envs, replay = run.agent, run.envs, run.replay
    epsilon_at = epsilon_schedule(args)
    for step in run.steps():  # resumes, logs, saves and evaluates between turns
        epsilon = epsilon_at(run.turn_steps())
        epsilon *= not args.noisy
        beta = args.start_beta + (args.end_beta - args.start_beta) * step / args.total_timesteps
        run.log({"charts/epsilon": epsilon.mean(), "charts/beta": beta})
        envs.send(agent.act(envs.obs, epsilon))
        for t in run.learning_steps():
            if t % args.train_frequency == 0:
                logs = agent.update(batch := replay.sample(args.batch_size, beta))
                replay.set_priorities(batch.ids, logs.pop("priorities"))
                run.log(logs)
            if t % args.target_network_frequency == 0:
                agent.target.sync()
        replay.add(envs.recv())


if __name__ == "__main__":
    main(parse(Args))
