"""The host's memory through which a batch goes to a card and its results come back."""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor


class Staging:
    """Buffers are pinned, so that copies do not wait for the card, and are kept, since making one costs more than a
    small copy. So the card must have finished with one batch before the next is written here."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self._buffers: dict[Hashable, tuple[Tensor, np.ndarray]] = {}

    def buffer(self, use: Hashable | None, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[Tensor, np.ndarray]:
        """One piece of memory, as a tensor and as an array. Each `use` always has the same type; None is not kept."""
        found = self._buffers.get(use)
        if found is None or found[1].shape != shape:
            # An ordinary tensor even under the caller's inference mode, since later calls write to it.
            with torch.inference_mode(False):
                tensor = torch.empty(shape, dtype=dtype, pin_memory=self.device.type == "cuda")
            found = tensor, tensor.numpy()
            if use is not None:
                self._buffers[use] = found
        return found

    def fetch(self, outputs: list[Tensor]) -> list[np.ndarray]:
        """Starts to copy a batch's outputs to the host."""
        arrays = []
        for number, output in enumerate(outputs):
            tensor, array = self.buffer(("output", number), output.shape, output.dtype)
            tensor.copy_(output, non_blocking=True)
            arrays.append(array)
        return arrays
