"""Choose the device, and set this process up to be fast on it."""

import ctypes
import os
import random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.hardware import cores

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
SMALL_COPY = 32_768  # bytes


def select_device(args: BaseArgs) -> torch.device:
    # By default glibc hands large activations back to the kernel, and faults them in at each step.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)
    if not (args.cuda and torch.cuda.is_available()):
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with this
    torch.use_deterministic_algorithms(args.torch_deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    return torch.device("cuda")


def compute_dtype(args: BaseArgs, device: torch.device) -> torch.dtype:
    """bfloat16 only where it is native: emulated, it is up to 100 times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if args.mixed_precision and native else torch.float32


def suitable_threads(args: BaseArgs, images: bool, device: torch.device) -> int:
    """Threads inside each operation. Small ones lose more to waking threads than they gain."""
    if device.type == "cuda":
        return 1
    layer_work = getattr(args, "batch_size", args.num_envs) * max(args.hidden_sizes, default=1) ** 2
    useful = 8 if images else max(1, min(8, layer_work // 2**22))
    return min(useful, cores(), DEFAULT_THREADS)


DEFAULT_THREADS = torch.get_num_threads()  # physical cores, or OMP_NUM_THREADS


def staged(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Ready for a copy to the device that does not wait. CUDA stages small ones by itself."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory() if values.nbytes > SMALL_COPY and device.type == "cuda" else tensor


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def python_random_state() -> dict[str, Any]:
    """Python's and NumPy's global generators, as plain values."""
    name, keys, *rest = np.random.get_state(legacy=True)
    return {"python": random.getstate(), "numpy": (name, np.asarray(keys).tolist(), *rest)}


def random_state(device: torch.device) -> dict[str, Any]:
    """Every global generator, as a fork may draw from any of them."""
    state = python_random_state() | {"cpu": torch.get_rng_state()}
    return state | ({"cuda": torch.cuda.get_rng_state()} if device.type == "cuda" else {})


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"])
