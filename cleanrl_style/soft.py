"""What the soft actor-critics share: flags, networks, and the temperature."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from cleanrl_style.args import Positive, Rate, Rule, RunArgs
from cleanrl_style.networks import MLP, encoder
from cleanrl_style.optim import Adam
from cleanrl_style.wrappers.envs import Envs
from cleanrl_style.wrappers.errors import UserError

# At 1 the target is the uniform policy's entropy, which α can only chase to infinity.
EntropyShare = Annotated[float, Rule("above 0 and below 1", lambda value: 0 < value < 1)]

# What `--preset quick` changes by task for a categorical policy. The methods share it, so that
# they compare on equal terms.
DISCRETE_TASKS: dict[str, dict[str, Any]] = {
    "CartPole-v1": {
        "total_timesteps": 320_000,
        "n_step": 10,
        "hidden_sizes": (64, 64),
        "target_entropy_scale": 0.6,
    },
    "LunarLander-v3": {
        "total_timesteps": 800_000,
        "gamma": 0.995,
        "n_step": 3,
        "tau": 0.1,
        "alpha_min": 0.05,
        "target_entropy_scale": 0.25,
    },
}
BUCKETED_TASKS: dict[str, dict[str, Any]] = {
    "Reacher-v5": {
        "total_timesteps": 200_000,
        "gamma": 0.95,
        "n_step": 1,
        "n_bins": 11,
        "target_entropy_scale": 0.2,
    },
    "Swimmer-v5": {"total_timesteps": 1_280_000, "gamma": 0.999, "n_step": 20},
}


@dataclass(kw_only=True)
class SoftArgs(RunArgs):
    policy_lr: Positive
    """Adam's step size for the actor"""
    q_lr: Positive
    """Adam's step size for the critics, the image encoder and log α"""
    tau: Rate
    """the share of the way that targets move at each sync"""
    alpha: Annotated[float, Rule("0 or more", lambda value: value >= 0)]
    """the entropy's weight α: its first value, or with --no-autotune its only one"""
    autotune: bool = True
    """tune α to hold the entropy at its target"""
    alpha_min: Positive = 1e-4
    """tuning keeps α above this, so that it can come back"""
    alpha_max: Positive = 10.0
    """tuning keeps α below this"""


class Critics(nn.Module):
    """Twin critics, and the one encoder that they train and the actor reads."""

    def __init__(self, args: RunArgs, envs: Envs, inputs: int, outputs: int) -> None:
        super().__init__()
        if inputs and not args.hidden_sizes:
            raise UserError("a critic that takes the action as an input needs --hidden-sizes")
        self.encoder, self.features = encoder(args, envs)
        sizes = [self.features + inputs, *args.hidden_sizes, outputs]
        self.heads = MLP(args, sizes, args.layer_norm, copies=2)

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        """[2, batch] values of the action given, or [2, batch, action] values of each one."""
        if action is None:
            each: Tensor = self.heads(features)
            return each
        values: Tensor = self.heads(torch.cat([features, action.flatten(1)], 1))
        return values.squeeze(2)


def actor_network(args: RunArgs, features: int, *shape: int) -> nn.Module:
    """Features to [batch, *shape]."""
    body = MLP(args, [features, *args.hidden_sizes, math.prod(shape)])
    return nn.Sequential(body, nn.Unflatten(1, shape))


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last dimension. When that is short, the CPU's kernel is far faster with it first."""
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1).contiguous()


def entropy(log_pi: Tensor) -> Tensor:
    """Of [batch, ..., choice] categoricals, summed over the action's dimensions."""
    finite = log_pi.clamp(min=torch.finfo(log_pi.dtype).min)  # 0 log 0 is 0
    return -(log_pi.exp() * finite).flatten(1).sum(1)


def max_entropy(envs: Envs) -> float:
    return math.prod(envs.actions.shape) * math.log(envs.actions.n)


class Temperature:
    """α, tuned so that the policy's entropy meets a target.

    The gradient of log α is the entropy's gap alone. The usual one is also multiplied by α, and
    so fades just when α has sunk and must recover.
    """

    def __init__(self, args: SoftArgs, target_entropy: float) -> None:
        if args.autotune and not args.alpha_min <= args.alpha <= args.alpha_max:
            raise UserError(
                f"--alpha {args.alpha} must lie between --alpha-min {args.alpha_min} and "
                f"--alpha-max {args.alpha_max}, or be fixed by --no-autotune"
            )
        self._autotune = args.autotune
        self._bounds = math.log(args.alpha_min), math.log(args.alpha_max)
        self._target = torch.tensor(target_entropy)
        self._log_alpha = torch.tensor(float(args.alpha)).log()
        self._adam = Adam([self._log_alpha], args.q_lr)

    @property
    def alpha(self) -> Tensor:
        return self._log_alpha.exp()

    def tune(self, entropies: Tensor) -> dict[str, Tensor]:
        """Take one step, and return what tells whether tuning works."""
        mean = entropies.detach().mean()
        if self._autotune:
            self._adam.step([mean - self._target])
            self._log_alpha.clamp_(*self._bounds)
        return {
            "losses/alpha": self.alpha,
            "losses/entropy": mean,
            "losses/target_entropy": self._target,
        }

    def state_dict(self) -> dict[str, Any]:
        # A fixed α stays out: its logarithm may be -inf, which is no divergence.
        return {"log_alpha": self._log_alpha, **self._adam.state_dict()} if self._autotune else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._autotune:
            self._log_alpha.copy_(state["log_alpha"])
            self._adam.load_state_dict(state)
