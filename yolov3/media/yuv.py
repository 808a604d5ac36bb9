"""Decoded video frames: their planes, their orientation and their colours."""

import re
from functools import cache
from typing import NamedTuple, cast

import av
import cv2
import numpy as np

from yolov3.media.frame import Frame

# The weights of red and blue in luma, by FFmpeg's number for the colour space. Untagged video is read as BT.601.
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
BT601 = (0.299, 0.114)
FULL_RANGE, LIMITED_RANGE = 2, 1


class Orientation(NamedTuple):
    """What makes a stored picture upright: the flips first, then the transposition."""

    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False

    @classmethod
    def of(cls, picture: av.VideoFrame) -> "Orientation":
        matrix = picture.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        return cls(c < 0, b < 0, True) if abs(b) > abs(a) else cls(d < 0, a < 0)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        if self.flip_rows or self.flip_columns:
            pixels = cv2.flip(pixels, self.flip_columns - 2 * (self.flip_rows and self.flip_columns))
        return cv2.transpose(pixels) if self.transpose else pixels


class VideoFrame(Frame):
    def __init__(
        self, picture: av.VideoFrame, orientation: Orientation, pixel_aspect: float, index: int, time: float
    ) -> None:
        size = (picture.height, picture.width) if orientation.transpose else (picture.width, picture.height)
        super().__init__(*size, index, time)
        self.picture, self.orientation = picture, orientation
        self.pixel_aspect = 1 / pixel_aspect if orientation.transpose else pixel_aspect

    def convert(self) -> np.ndarray:
        rgb = self.picture.to_ndarray(format="rgb24", src_color_range=colour_range(self.picture), threads=1)
        return self.orientation.apply(rgb)


def colour_range(picture: av.VideoFrame) -> int:
    name = picture.format.name
    return FULL_RANGE if picture.color_range == FULL_RANGE or name.startswith("yuvj") else LIMITED_RANGE


def planar_bits(picture: av.VideoFrame) -> int | None:
    """The depth of a plain three-plane YUV picture; None for any other layout."""
    match = re.fullmatch(r"yuvj?4(?:20|22|44)p(?:(10|12)le)?", picture.format.name)
    return int(match[1] or 8) if match else None


def planes(picture: av.VideoFrame, dtype: type = np.uint8) -> list[np.ndarray]:
    """Views of Y, U and V."""
    return [
        np.frombuffer(cast(bytes, plane), dtype).reshape(plane.height, -1)[:, : plane.width] for plane in picture.planes
    ]


@cache
def rgb_from_yuv(colour_space: int, value_range: int, bits: int = 8) -> np.ndarray:
    """The (3, 4) matrix from (Y, U, V, 1) to red, green and blue from 0 to 255."""
    red, blue = LUMA_WEIGHTS.get(colour_space, BT601)
    luma = np.array([red, 1 - red - blue, blue])
    differences = [luma, (np.array([0, 0, 1]) - luma) / (2 - 2 * blue), (np.array([1, 0, 0]) - luma) / (2 - 2 * red)]
    step = 2 ** (bits - 8)
    full = value_range == FULL_RANGE
    spans = np.full(3, 2**bits - 1) if full else np.array([219, 224, 224]) * step
    matrix = 255 * np.linalg.inv(np.array(differences)) / spans
    return np.column_stack([matrix, -matrix @ np.array([0 if full else 16, 128, 128]) * step])
