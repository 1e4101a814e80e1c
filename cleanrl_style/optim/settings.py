"""How the run's flags reach an agent's optimizers, ours and PyTorch's."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import Optimizer

from cleanrl_style.args import BaseArgs, flag
from cleanrl_style.optim.adam import Adam
from cleanrl_style.wrappers.errors import UserError


def configure(optimizers: Iterable[object], args: BaseArgs) -> None:
    """Give an agent's optimizers --max-grad-norm, --weight-decay and --adam-eps.

    What is no optimizer is passed over.
    """
    found = [each for each in optimizers if isinstance(each, Adam | Optimizer)]
    for name, attribute, set_torchs in [
        ("max_grad_norm", "max_grad_norm", _clip),
        ("weight_decay", "weight_decay", _decay),
        ("adam_eps", "eps", _set_eps),
    ]:
        if (value := getattr(args, name)) is None:
            continue
        if not found:
            raise UserError(f"{flag(name)} needs an optimizer among the agent's attributes")
        for optimizer in found:
            if isinstance(optimizer, Adam):
                setattr(optimizer, attribute, value)
            else:
                set_torchs(optimizer, value)


def _clip(optimizer: Optimizer, norm: float) -> None:
    def clip(_: Optimizer, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
        if any(map(callable, [*inputs, *named.values()])):
            raise UserError("--max-grad-norm cannot clip the gradients of step(closure)")
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, norm)

    if norm:
        optimizer.register_step_pre_hook(clip)


def _decay(optimizer: Optimizer, decay: float) -> None:
    if decay and "decoupled_weight_decay" not in optimizer.defaults:
        raise UserError(
            f"--weight-decay is decoupled, as in AdamW, and {type(optimizer).__name__} has no such "
            "setting. Give it a weight decay in the script"
        )
    # Groups that the script spares, such as biases, stay spared.
    groups = optimizer.param_groups
    for group in [group for group in groups if group.get("weight_decay")] or groups:
        group.update(weight_decay=decay, decoupled_weight_decay=True)


def _set_eps(optimizer: Optimizer, eps: float) -> None:
    if not {"betas", "eps"} <= optimizer.defaults.keys():
        raise UserError(f"--adam-eps is for Adam and its kin, not for {type(optimizer).__name__}")
    for group in optimizer.param_groups:
        group["eps"] = eps


def scale_learning_rates(optimizers: Iterable[object], share: float) -> None:
    """Make each step by a share of its rate. What is no optimizer is passed over."""
    for optimizer in optimizers:
        if isinstance(optimizer, Adam):
            optimizer.lr_share.fill_(share)
        elif isinstance(optimizer, Optimizer):
            for group in optimizer.param_groups:
                if group["lr"] != group.get("annealed_lr", group["lr"]):
                    raise UserError(
                        f"the script sets {type(optimizer).__name__}'s learning rate, and "
                        "--anneal-lr would undo that. Give --no-anneal-lr"
                    )
                first = group.setdefault("initial_lr", group["lr"])
                group["lr"] = group["annealed_lr"] = share * first
