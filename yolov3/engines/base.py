"""The one small interface of all engines."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar


class Engine(ABC):
    name: ClassVar[str]
    takes_tensors = True
    """Images and rows are tensors on `device`, channels last. If not, they are float32 NumPy arrays."""
    capturable = True
    """Whether a call only enqueues work, as a CUDA graph requires."""
    notes: tuple[str, ...] = ()

    def __init__(self, device: str, precision: str) -> None:
        self.device, self.precision = device, precision

    @property
    def dtype(self) -> Any:
        """Of the input tensor."""
        import torch

        return {"fp32": torch.float32, "bf16": torch.bfloat16}.get(self.precision, torch.float16)

    @abstractmethod
    def __call__(self, images: Any) -> Any:
        """From (batch, channels, height, width) in [0, 1] to the rows that the model's decoder reads."""
