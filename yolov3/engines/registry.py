"""The engines, each with its devices and precisions. One is imported only when it is made."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from yolov3.base import extras, hardware
from yolov3.engines.base import Engine
from yolov3.engines.calibration import Calibration
from yolov3.engines.numba import cpu
from yolov3.model.kinds import Model

Factory = Callable[[Model, str, str, Calibration | None], Engine]
"""From a model, a device and a precision."""


class Registered(NamedTuple):
    create: Factory
    precisions: Mapping[str, tuple[str, ...]]
    """For each kind of device that it runs on. The first is its default there."""
    obstacle: Callable[[str], str | None]
    """Why it cannot run on a device of this machine, and what to do about it."""
    libraries: tuple[str, ...]
    """Those that it has imported by the time of its self-check, which is repeated when their versions change."""
    sources: tuple[str, ...]
    """The same for our own files, as patterns below the package."""
    is_compiled: bool = False
    """Whether its code is made on the user's machine, and so must pass the self-check even on a CPU."""


def _missing(module: str) -> str | None:
    if extras.is_installed(module):
        return None
    return f"{module} is not installed. {extras.install_advice(module)}"


def _without_torch(device: str) -> str | None:
    return _missing("torch")


def _without_triton(device: str) -> str | None:
    if hardware.convolves_in_triton(device) or (device == "cpu" and hardware.interprets_triton()):
        return _without_torch(device)
    return f"it needs an NVIDIA card of compute capability 8.0 or more, and a working Triton; the device is {device}"


def _without_avx2(device: str) -> str | None:
    return None if cpu.has_avx2() else "it needs an x86-64 CPU with AVX2"


def _triton(model: Model, device: str, precision: str, calibration: Calibration | None) -> Engine:
    """On a CPU it runs only in Triton's interpreter, for tests."""
    from yolov3.engines.triton.engine import TritonEngine

    return TritonEngine(model, device, precision, calibration)


def _numba(model: Model, device: str, precision: str, calibration: Calibration | None) -> Engine:
    from yolov3.engines.numba.engine import NumbaEngine

    return NumbaEngine(model)


def _torch(model: Model, device: str, precision: str, calibration: Calibration | None) -> Engine:
    from yolov3.engines.torch_engine import TorchEngine

    return TorchEngine(model, device, precision)


def _onnx(model: Model, device: str, precision: str, calibration: Calibration | None) -> Engine:
    from yolov3.engines.onnx.engine import OnnxEngine

    return OnnxEngine(model, device, precision, calibration)


def _openvino(model: Model, device: str, precision: str, calibration: Calibration | None) -> Engine:
    from yolov3.engines.openvino.engine import OpenVinoEngine

    return OpenVinoEngine(model, precision)


ENGINES = {
    "triton": Registered(
        _triton,
        {"cuda": ("fp16", "bf16", "fp32", "fp8"), "cpu": ("fp32", "fp16", "bf16", "fp8")},
        _without_triton,
        libraries=("torch", "triton"),
        sources=("engines/triton/*.py", "model/network.py"),
        is_compiled=True,
    ),
    "numba": Registered(
        _numba,
        {"cpu": ("int16",)},
        _without_avx2,
        libraries=("numba", "llvmlite"),
        sources=("engines/numba/*.py",),
        is_compiled=True,
    ),
    "torch": Registered(
        _torch,
        {"cuda": ("fp16", "bf16", "fp32"), "mps": ("fp16", "bf16", "fp32"), "cpu": ("fp32", "fp16", "bf16")},
        _without_torch,
        libraries=("torch",),
        sources=("engines/torch_engine.py", "model/network.py"),
    ),
    "onnx": Registered(
        _onnx,
        {"cpu": ("fp32", "int8"), "cuda": ("fp16", "fp32")},
        lambda device: None,
        libraries=("torch", "onnxruntime"),
        sources=("engines/onnx/*.py",),
    ),
    "openvino": Registered(
        _openvino,
        {"cpu": ("fp32", "bf16", "fp16")},
        lambda device: _missing("openvino"),
        libraries=("openvino",),
        sources=("engines/openvino/*.py", "engines/onnx/*.py"),
        is_compiled=True,
    ),
}
