"""Decoded video frames: their planes, their orientation and their colours."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from yolov3.base.errors import UnreadableSource
from yolov3.media import hdr
from yolov3.media.depth import as_rgb
from yolov3.media.frame import Frame
from yolov3.media.orientation import Orientation

# The weights of red and blue in luma, by FFmpeg's number for the colour space. Untagged video is read as BT.601.
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
SCALER_MATRICES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M", 9: "BT2020", 10: "BT2020"}
YCGCO = 8
BT601 = (0.299, 0.114)
FULL_RANGE, LIMITED_RANGE = 2, 1

_this_thread = threading.local()


class VideoFrame(Frame):
    def __init__(
        self, picture: av.VideoFrame, orientation: Orientation, pixel_aspect: float, index: int, time: float | None
    ) -> None:
        super().__init__(*orientation.size(picture.width, picture.height), index, time)
        self.picture, self.orientation = picture, orientation
        self.pixel_aspect = 1 / pixel_aspect if orientation.transpose else pixel_aspect

    def convert(self) -> np.ndarray:
        picture = self.picture
        with _converting():
            if picture.color_trc in hdr.TRANSFERS:
                rgb = hdr.tone_map(*_deep_planes(picture), picture.color_trc, picture.color_primaries)
            elif picture.colorspace == YCGCO and not picture.format.is_rgb:
                (luma, green, orange), matrix = _deep_planes(picture)
                stacked = np.dstack([cv2.resize(plane, luma.shape[::-1]) for plane in (luma, green, orange)])
                rgb = cv2.transform(stacked, matrix).clip(0, 255).astype(np.uint8)
            elif _is_deep_grey_or_rgb(picture):
                layout = "rgb48le" if picture.format.is_rgb else "gray16le"
                rgb, self.note = as_rgb(reformatted(picture, layout).to_ndarray())
            else:
                rgb = reformatted(picture, "rgb24").to_ndarray()
        return self.orientation.apply(rgb)


def blank_video_frame() -> VideoFrame:
    picture = av.VideoFrame.from_ndarray(np.full((96, 72), 128, np.uint8), "yuv420p")
    return VideoFrame(picture, Orientation(), 1.0, 0, 0.0)


@contextmanager
def _converting() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        raise UnreadableSource(f"its pixel format cannot be converted: {error}") from None


def orientation_of(picture: av.VideoFrame) -> Orientation:
    matrix = picture.side_data.get("DISPLAYMATRIX")
    return Orientation() if matrix is None else Orientation.from_display_matrix(bytes(matrix))


def colour_space(picture: av.VideoFrame) -> str:
    """The name of its matrix for FFmpeg's scaler, which refuses the tags that it does not know."""
    return SCALER_MATRICES.get(picture.colorspace, "ITU601")


def reformatted(picture: av.VideoFrame, layout: str, **more: Any) -> av.VideoFrame:
    # A scaler is slow to set up, and the picture's own would be shared by all the threads that convert it.
    scalers = vars(_this_thread)
    if layout not in scalers:
        scalers[layout] = VideoReformatter()
    tags = {"src_colorspace": colour_space(picture), "src_color_range": colour_range(picture)}
    return scalers[layout].reformat(picture, format=layout, threads=1, **tags, **more)


def _deep_planes(picture: av.VideoFrame) -> tuple[list[np.ndarray], np.ndarray]:
    """Three uint16 planes, and the matrix from them to RGB."""
    if picture.format.is_rgb:
        rgb = reformatted(picture, "rgb48le").to_ndarray()
        return [rgb[..., channel] for channel in range(3)], np.eye(3, 4) / 257
    bits, span = _layout_bits(picture), colour_range(picture)
    if bits is None or bits == 8:
        bits, layout = 12, "yuv444p12le"
        wide = reformatted(picture, layout, dst_colorspace=colour_space(picture), dst_color_range=span)
    else:
        wide = picture
    return planes(wide, np.uint16), rgb_from_yuv(picture.colorspace, span, bits)


def _is_deep_grey_or_rgb(picture: av.VideoFrame) -> bool:
    """As thermal and scientific cameras record, often in a small part of the range."""
    layout = picture.format
    return layout.components[0].bits >= 14 and (layout.is_rgb or layout.name.startswith("gray"))


def is_standard(picture: av.VideoFrame) -> bool:
    """Whether a matrix is all that it takes to show the picture."""
    return picture.color_trc not in hdr.TRANSFERS and picture.colorspace != YCGCO and not _is_deep_grey_or_rgb(picture)


def colour_range(picture: av.VideoFrame) -> int:
    name = picture.format.name
    return FULL_RANGE if picture.color_range == FULL_RANGE or name.startswith("yuvj") else LIMITED_RANGE


def planar_bits(picture: av.VideoFrame) -> int | None:
    """The depth of a three-plane YUV picture that `rgb_from_yuv` is enough for; None for any other."""
    return _layout_bits(picture) if is_standard(picture) else None


def _layout_bits(picture: av.VideoFrame) -> int | None:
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
    if colour_space == YCGCO:
        differences = [np.array(row) / 4 for row in ([1, 2, 1], [-1, 2, -1], [2, 0, -2])]
    step = 2 ** (bits - 8)
    full = value_range == FULL_RANGE
    chroma_span = 219 if colour_space == YCGCO else 224
    spans = np.full(3, 2**bits - 1) if full else np.array([219, chroma_span, chroma_span]) * step
    matrix = 255 * np.linalg.inv(np.array(differences)) / spans
    return np.column_stack([matrix, -matrix @ np.array([0 if full else 16, 128, 128]) * step])
