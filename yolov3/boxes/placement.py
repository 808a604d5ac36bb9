"""Where a picture lies in the network's input, and the way back."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np


class Placement(NamedTuple):
    """A source of `source_width` x `source_height` fills the rectangle `left`, `top`, `width`, `height`."""

    source_width: int
    source_height: int
    left: int
    top: int
    width: float
    height: float

    def to_source(self, boxes: np.ndarray) -> np.ndarray:
        corner, scale, _ = _as_arrays(self)
        return moved(boxes, corner, scale)

    def to_network(self, boxes: np.ndarray) -> np.ndarray:
        scale = np.array([self.width / self.source_width, self.height / self.source_height] * 2, np.float32)
        return boxes * scale + np.array([self.left, self.top] * 2, np.float32)

    def clip(self, boxes: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(boxes, 0), _as_arrays(self)[2])


def moved(values: Any, start: Any, scale: Any) -> Any:
    """From the network's pixels to the source's. A card compiles this too."""
    return (values - start) * scale


@lru_cache(maxsize=256)
def _as_arrays(placement: Placement) -> tuple[np.ndarray, ...]:
    """Its corner, its scale and the source's size, each for x1, y1, x2, y2. They take longer to make than to use."""
    source_width, source_height, left, top, width, height = placement
    pairs = [(left, top), (source_width / width, source_height / height), (source_width, source_height)]
    return tuple(np.array([pair * 2 for pair in pairs], np.float32))
