"""Where a picture lies in the network's input, and putting it there on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from yolov3.media.frame import Frame
from yolov3.model.loading import Model

PADDING = 0.5


class Placement(NamedTuple):
    """A source of `source_width` x `source_height` fills the rectangle `left`, `top`, `width`, `height`."""

    source_width: int
    source_height: int
    left: int
    top: int
    width: float
    height: float

    def to_source(self, boxes: np.ndarray) -> np.ndarray:
        scale = np.array([self.source_width / self.width, self.source_height / self.height] * 2, np.float32)
        return (boxes - np.array([self.left, self.top] * 2, np.float32)) * scale

    def clip(self, boxes: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(boxes, 0), np.array([self.source_width, self.source_height] * 2, np.float32))


def place(frame: Frame, model: Model) -> Placement:
    width, height = full_width, full_height = model.size
    if model.resize == "letterbox":
        shown_width = frame.width * frame.pixel_aspect
        if shown_width * height > frame.height * width:
            height = max(int(frame.height * width / shown_width), 1)
        else:
            width = max(int(shown_width * height / frame.height), 1)
    return Placement(frame.width, frame.height, (full_width - width) // 2, (full_height - height) // 2, width, height)


def network_input(frames: Sequence[Frame], model: Model) -> np.ndarray:
    """(batch, channels, height, width) float32 in [0, 1]."""
    batch = np.full((len(frames), model.channels, model.size[1], model.size[0]), PADDING, np.float32)
    for frame, planes in zip(frames, batch, strict=True):
        left, top, width, height = map(int, place(frame, model)[2:])
        small = cv2.resize(frame.image, (width, height), interpolation=cv2.INTER_LINEAR)
        colours = cv2.split(small) if model.channels == 3 else [cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)]
        for colour, plane in zip(colours, planes, strict=True):
            np.multiply(colour, np.float32(1 / 255), out=plane[top : top + height, left : left + width])
    return batch
