"""Which devices are here. PyTorch takes seconds to import, so a machine without a GPU never does it for this."""

import logging
import os
import platform
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from yolov3.base import nvidia
from yolov3.base.errors import Yolov3Error
from yolov3.base.extras import is_installed, require

log = logging.getLogger(__name__)

TRITON_CAPABILITY = (7, 5)
"""For the kernels that resize and suppress."""
MATRIX_CAPABILITY = (8, 0)
"""For those that convolve, which need the matrix instructions of newer cards."""
OUT_OF_MEMORY = ("OutOfMemoryError", "out of memory", "ALLOC_FAILED", "can't allocate memory")

no_capture = threading.Lock()
"""Held while a CUDA graph is captured, and by whatever would spoil a capture from another thread."""
_NO_CONTEXT = nullcontext()
_mps_lock = threading.RLock()
_failed_triton: set[str] = set()


def cards_by_driver() -> int:
    """How many visible cards NVIDIA's driver reports."""
    return len(nvidia.cards())


def is_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def resolve_device(wanted: str) -> str:
    """`cpu`, `mps` or `cuda:N`. A device that cannot be used is an error, never a slower one."""
    has_gpu = wanted != "cpu" and (is_apple_silicon() or cards_by_driver())
    if wanted == "cpu" or (wanted == "auto" and not (has_gpu and is_installed("torch"))):
        return "cpu"
    if wanted == "mps" or (wanted == "auto" and is_apple_silicon()):
        return _apple_gpu(wanted)
    index, cards = int(wanted.partition(":")[2] or 0), nvidia.cards()
    if cards and index >= len(cards):
        raise Yolov3Error(f"there is no device {wanted}; the nearest is cuda:{len(cards) - 1}")
    if not cards:
        require("torch", f"the device {wanted}")
    if cause := _why_not_cuda(f"cuda:{index}"):
        advice = f" {nvidia.install_advice(cards[index])}" if cards else ""
        raise Yolov3Error(f"CUDA cannot be used: {cause}. To run on the CPU, set the device to cpu.{advice}")
    return f"cuda:{index}"


def _apple_gpu(wanted: str) -> str:
    require("torch", "the device mps")
    import torch

    if torch.backends.mps.is_available():
        return "mps"
    if wanted == "auto":
        return "cpu"
    raise Yolov3Error("device mps needs an Apple GPU, and PyTorch finds none")


def _why_not_cuda(device: str) -> str | None:
    """PyTorch also reports cards that it has no code for, so this runs a kernel."""
    if not is_installed("torch"):
        return "PyTorch is not installed"
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):  # They would say at length what the error says.
            if torch.cuda.is_available():
                with device_memory(device):
                    torch.ones(1, device=device).add(1).item()
                return None
    except MemoryError:
        raise Yolov3Error(f"out of memory on {device} before any work: other programs have taken all of it") from None
    except RuntimeError as error:
        return f"PyTorch {torch.__version__} cannot run on {device} ({first_line(error)})"
    if not cards_by_driver():
        return "NVIDIA's driver reports no card"
    built = f"for CUDA {torch.version.cuda}, which this driver cannot run" if torch.version.cuda else "without CUDA"
    return f"PyTorch {torch.__version__} was built {built}"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def summary(error: BaseException) -> str:
    """One line. A compiler's error begins with where it happened, and ends with what."""
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = " ... ".join(lines[:1] + lines[1:][-1:]).rstrip(".")
    return f"{type(error).__name__}: {text[:400]}" if text else type(error).__name__


def capability(device: str) -> tuple[int, int]:
    """A card's compute capability. Triton's interpreter stands in for a Hopper card."""
    import torch

    return torch.cuda.get_device_capability(device) if device.startswith("cuda") else (9, 0)


def interprets_triton() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def runs_triton(device: str) -> bool:
    """Whether resizing and suppression can run on this device in Triton's kernels."""
    return device not in _failed_triton and _starts_triton(device)


def convolves_in_triton(device: str) -> bool:
    return runs_triton(device) and capability(device) >= MATRIX_CAPABILITY


def give_up_triton(device: str) -> None:
    """Its kernels have proved wrong on this device, so this process must launch no more of them there."""
    _failed_triton.add(device)


@cache
def _starts_triton(device: str) -> bool:
    if not (device.startswith("cuda") and is_installed("triton") and capability(device) >= TRITON_CAPABILITY):
        return False
    try:
        from yolov3.base.trial_kernel import try_triton

        with on_device(device):
            try_triton(device)
    except Exception as error:  # It builds a launcher and compiles here, and each way of failing has its own type.
        log.warning(
            "Triton cannot run on %s, so a slower path does: %s. It needs a C compiler, Python's headers, and a "
            "version that knows the card.",
            device,
            first_line(error),
        )
        return False
    return True


def on_device(device: Any) -> AbstractContextManager[Any]:
    """Goes around all work on a GPU.

    Triton launches on the thread's current card, wherever the tensors are. Apple's GPU takes one thread at a time:
    two can abort the process.
    """
    name = str(device)
    if name.startswith("cuda"):
        import torch

        return torch.cuda.device(device)
    return _mps_lock if name.startswith("mps") else _NO_CONTEXT


def is_out_of_memory(error: Exception) -> bool:
    """Of PyTorch's allocators, only CUDA's has a type for that."""
    return isinstance(error, MemoryError) or any(words in repr(error) for words in OUT_OF_MEMORY)


@contextmanager
def device_memory(device: str) -> Iterator[None]:
    """`on_device`, where running out of memory is a `MemoryError`."""
    try:
        with on_device(device):
            yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise MemoryError from error
        raise


def device_name(device: str) -> str:
    if device.startswith("cuda"):
        import torch

        return torch.cuda.get_device_name(device)
    with suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip(" \t:")
    return platform.processor() or platform.machine()
