"""Choose the device, and set this process up to be fast on it."""

import ctypes
import os
import random
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from cleanrl_style.args import BaseArgs
from cleanrl_style.compute.hardware import cores
from cleanrl_style.wrappers.errors import UserError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
SMALL_COPY = 32_768  # bytes
GPU_ADVICE = {
    "too old": "Update the driver, or install torch's CUDA 12.6 build (cu126). ",
    "no kernel image": "Install a build of torch for it: cu126 for GPUs before Turing. ",
}


def select_device(args: BaseArgs) -> torch.device:
    # By default glibc hands large activations back to the kernel, and faults them in at each step.
    if psutil.LINUX and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)
    if not (args.cuda and visible_gpus()):
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with this
    check_gpu(0)
    torch.use_deterministic_algorithms(args.torch_deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    return torch.device("cuda")


def visible_gpus() -> int:
    """Those that torch cannot use too: it counts through the driver's own library, NVML."""
    with warnings.catch_warnings(action="ignore"):  # check_gpu gives the cause in one line
        is_slice = os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-")  # not counted so
        return torch.cuda.device_count() or int(is_slice and torch.backends.cuda.is_built())


def check_gpu(index: int) -> None:
    """Run one kernel, which an old driver fails, and so does a GPU that torch is not built for."""
    try:
        torch.ones(1, device=torch.device("cuda", index)).item()
    except RuntimeError as error:
        cause = re.split(r"\n|\. ", str(error))[0]
        advice = next((text for sign, text in GPU_ADVICE.items() if sign in cause), "")
        raise UserError(
            f"torch {torch.__version__} cannot use this machine's GPU: {cause}. "
            f"{advice}To use the CPU, give --no-cuda"
        ) from None


def compute_dtype(args: BaseArgs, device: torch.device) -> torch.dtype:
    """bfloat16 only where it is native: emulated, it is up to 100 times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "bf16")))  # x86, ARM
        native &= torch.backends.mkldnn.is_available()  # the fast kernels are oneDNN's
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


@contextmanager
def own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Draws within this start from the seed, and change none that come after."""
    state = random_state(device)
    seed_everything(seed)
    try:
        yield
    finally:
        set_random_state(state, device)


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
