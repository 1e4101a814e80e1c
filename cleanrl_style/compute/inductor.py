"""Turn a trace into machine code with PyTorch's compiler, and keep that for later runs."""

import hashlib
import logging
import os
import shutil
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload

from cleanrl_style.compute import tracing
from cleanrl_style.compute.hardware import cpu_name
from cleanrl_style.compute.tracing import Trace, aten, is_random, run_lines

Code = Callable[[list[Tensor]], list[Tensor]]

OPTIONS = {
    "fallback_random": True,  # the draws that eager code makes, from the generator that is saved
    "compile_threads": 1,
    "realize_reads_threshold": 0,  # a value that is broadcast is computed once, not at each use
}


def cache_path(trace: Trace) -> Path:
    """Named by all that decides the program's bits."""
    machine = torch.__version__, cpu_name(), torch.cpu.get_capabilities(), torch.get_num_threads()
    sources = [Path(file).read_text() for file in (__file__, tracing.__file__)]
    name = hashlib.sha256(repr((trace.text, machine, sources)).encode()).hexdigest()[:32]
    return Path(torch.hub.get_dir()).with_name("cleanrl-style") / f"{name}.pt2"


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def build(trace: Trace, path: Path) -> None:
    draws = (line.operation for line in trace.lines if is_random(line.operation))
    substitutes: dict[Any, Any] = {
        **{operation: partial(_draw, operation) for operation in draws},
        aten._fused_adam_.tensor_lr: _adam,
        aten._fused_adamw_.tensor_lr: _adam,
        **KEPT,
    }

    class Update(nn.Module):
        def forward(self, *inputs: Tensor) -> list[Tensor]:
            return run_lines(trace, inputs, substitutes)

    examples = tuple(
        torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in trace.inputs.values()
    )
    with _quiet(), _undisturbed():
        from torch import _inductor

        exported = torch.export.export(Update(), examples, strict=False)
        options = OPTIONS | {"cpp.threads": torch.get_num_threads()}
        _inductor.aoti_compile_and_package(
            exported, package_path=str(path), inductor_configs=options
        )


def load(path: Path) -> Code:
    with _quiet():
        from torch import _inductor

        code: Code = _inductor.aoti_load_package(path, run_single_threaded=True).loader.run
    return code


@contextmanager
def _quiet() -> Iterator[None]:
    """The compiler warns of what a user can do nothing about, such as there being no GPU."""
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        yield


@contextmanager
def _undisturbed() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        # Or threads would add to one number in whichever order they came.
        stack.callback(
            torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled()
        )
        torch.use_deterministic_algorithms(True)
        # Ctrl-C reaches the C++ compiler too, and its failure would leave the run eager for good.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _kept(operation: OpOverload, only_for: torch.dtype | None = None) -> Callable[..., Any]:
    """The compiler leaves alone an operation that it does not know, so give this another name."""
    name = operation._schema.name.removeprefix("aten::")
    _library.define(str(operation._schema).removeprefix("aten::"))
    _library.impl(name, operation, "CompositeExplicitAutograd")
    unknown = getattr(torch.ops.cleanrl_style, name)

    def call(x: Tensor, *args: Any, **named: Any) -> Any:
        return (unknown if only_for in (None, x.dtype) else operation)(x, *args, **named)

    return call


_library = torch.library.Library("cleanrl_style", "FRAGMENT")
# On images, PyTorch's own kernels are several times faster than those that the compiler writes.
KEPT = {
    operation: _kept(operation, only_for)
    for operation, only_for in [
        (aten.gather.default, torch.int32),
        (aten._to_copy.default, torch.uint8),
        (aten.max_pool2d_with_indices.default, None),
        (aten.max_pool2d_with_indices_backward.default, None),
    ]
}


def _draw(operation: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """Draws fill memory in order, so the compiler must keep their tensors' layout."""
    pinned = (x.as_strided(x.shape, x.stride()) if isinstance(x, Tensor) else x for x in args)
    return operation(*pinned, **named)


def _adam(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    _: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    **__: Any,
) -> None:
    """The fused AdamW kernel in plain operations, which the compiler can join to others."""
    t = torch.stack(steps).double()
    # Stacked, they are computed once, and not again for every weight.
    rates, scales = torch.stack([lr / (1 - beta1**t), (1 - beta2**t).rsqrt()]).float()
    for i, (weight, gradient, mean, square) in enumerate(
        zip(weights, gradients, means, squares, strict=True)
    ):
        if weight_decay:
            weight.mul_(1 - lr * weight_decay)
        mean.add_((gradient - mean) * (1 - beta1))
        square.mul_(beta2).add_(gradient * gradient * (1 - beta2))
        weight.sub_(rates[i] * mean / (square.sqrt() * scales[i] + eps))
