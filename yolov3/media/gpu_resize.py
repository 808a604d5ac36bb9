"""Uploads pictures as they were decoded; one Triton kernel then turns, converts, resizes and pads each."""

import logging
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from yolov3.formula.triton_xp import Value, compiled
from yolov3.media import resize, yuv
from yolov3.media.frame import Frame
from yolov3.media.images import EncodedImage

log = logging.getLogger(__name__)

BLOCK = 512
PADDING = tl.constexpr(resize.PADDING)
IDENTITY = tuple(np.eye(3, 4).ravel().tolist())
source_position, grey = compiled(resize.source_position), compiled(resize.grey)
_nvjpeg = threading.Lock()


class Uploaded(NamedTuple):
    planes: Sequence[Tensor]
    """Three 2-D views: R, G and B, or Y, U and V. The last two may be subsampled."""
    matrix: tuple[float, ...] = IDENTITY
    """From the planes' values and 1, to RGB."""
    orientation: yuv.Orientation = yuv.Orientation()


def _to_device(array: np.ndarray, device: str) -> Tensor:
    """Through pinned memory, so that the copy does not wait for the card."""
    dtype = torch.uint8 if array.dtype == np.uint8 else torch.int16
    staged = torch.empty(array.shape, dtype=dtype, pin_memory=device != "cpu")
    np.copyto(staged.numpy(), array)
    return staged.to(device, non_blocking=True)


def upload(frame: Frame, device: str) -> Uploaded:
    if frame.tensor is not None:
        return Uploaded(frame.tensor.to(device).unbind(0))
    if isinstance(frame, yuv.VideoFrame) and (bits := yuv.planar_bits(frame.picture)):
        planes = [_to_device(plane, device) for plane in yuv.planes(frame.picture, np.uint8 if bits == 8 else np.int16)]
        matrix = yuv.rgb_from_yuv(frame.picture.colorspace, yuv.colour_range(frame.picture), bits)
        return Uploaded(planes, tuple(matrix.ravel().tolist()), frame.orientation)
    return Uploaded(_to_device(frame.image, device).unbind(2))


@cache
def _jpeg_stream(device: str) -> torch.cuda.Stream | None:
    return None if device == "cpu" else torch.cuda.Stream(device)


def decode_jpegs(frames: Sequence[Frame], device: str) -> None:
    """Decodes the plain JPEGs among `frames` on the card, in one batch. The others are left to the CPU's decoder."""
    from torchvision.io import ImageReadMode, decode_jpeg

    plain = [frame for frame in frames if isinstance(frame, EncodedImage) and frame.is_plain_jpeg]
    plain = [frame for frame in plain if not frame.is_progressive]  # It would take those one by one, on the host.
    if not plain:
        return
    with _nvjpeg, warnings.catch_warnings(category=DeprecationWarning, action="ignore"):
        try:
            files = [torch.frombuffer(bytearray(frame.data), dtype=torch.uint8) for frame in plain]
            # The decoder writes from a stream of its own, so its memory must not be any that ours may still use.
            with torch.cuda.stream(stream := _jpeg_stream(device)):
                decoded = decode_jpeg(files, ImageReadMode.RGB, device)
            if stream:
                stream.synchronize()
        except RuntimeError as error:
            log.warning("The CPU decodes a batch of JPEGs that the GPU refused: %s", str(error).splitlines()[0])
            return
    for frame, tensor in zip(plain, decoded, strict=True):
        frame.tensor = tensor


@triton.jit
def _taps(position: Value, start: Value, length: Value, source_length: Value) -> Value:
    """The two source pixels around an output pixel's centre, and the second one's weight."""
    centre = source_position(position - start, length, source_length)
    first = centre.to(tl.int32)
    return first, tl.minimum(first + 1, source_length - 1), centre - first


_SIZES = ["rows", "columns", "row_step", "column_step", "chroma_row_step", "row_shift", "column_shift"]


@triton.jit(
    do_not_specialize=[*_SIZES, "left", "top", "width", "height", "flip_rows", "flip_columns"],
    do_not_specialize_on_alignment=["first", "second", "third", "out"],
)
def _resize(
    first: Value,
    second: Value,
    third: Value,
    out: Value,
    matrix: Value,
    rows: Value,
    columns: Value,
    row_step: Value,
    column_step: Value,
    chroma_row_step: Value,
    row_shift: Value,
    column_shift: Value,
    left: Value,
    top: Value,
    width: Value,
    height: Value,
    flip_rows: Value,
    flip_columns: Value,
    TRANSPOSE: tl.constexpr,
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    y, x = pixel // WIDTH, pixel % WIDTH
    inside = (x >= left) & (x < left + width) & (y >= top) & (y < top + height)
    if TRANSPOSE:
        down, across = _taps(x, left, width, rows), _taps(y, top, height, columns)
    else:
        down, across = _taps(y, top, height, rows), _taps(x, left, width, columns)

    red, green, blue = (
        tl.full((BLOCK,), 0, tl.float32),
        tl.full((BLOCK,), 0, tl.float32),
        tl.full((BLOCK,), 0, tl.float32),
    )
    for i in tl.static_range(2):
        for j in tl.static_range(2):
            row = tl.where(flip_rows != 0, rows - 1 - down[i], down[i])
            column = tl.where(flip_columns != 0, columns - 1 - across[j], across[j])
            chroma = (row >> row_shift) * chroma_row_step + (column >> column_shift) * column_step
            a = tl.load(first + row * row_step + column * column_step, mask=inside, other=0).to(tl.float32)
            b = tl.load(second + chroma, mask=inside, other=0).to(tl.float32)
            c = tl.load(third + chroma, mask=inside, other=0).to(tl.float32)
            weight = (down[2] if i else 1 - down[2]) * (across[2] if j else 1 - across[2]) / 255
            red += weight * tl.clamp(a * matrix[0] + b * matrix[1] + c * matrix[2] + matrix[3], 0.0, 255.0)
            green += weight * tl.clamp(a * matrix[4] + b * matrix[5] + c * matrix[6] + matrix[7], 0.0, 255.0)
            blue += weight * tl.clamp(a * matrix[8] + b * matrix[9] + c * matrix[10] + matrix[11], 0.0, 255.0)

    colours = (red, green, blue) if CHANNELS == 3 else (grey(red, green, blue),)
    for channel in tl.static_range(CHANNELS):
        value = tl.where(inside, colours[channel], PADDING).to(out.dtype.element_ty)
        tl.store(out + pixel * CHANNELS + channel, value, mask=pixel < HEIGHT * WIDTH)


def resize_into(out: Tensor, picture: Uploaded, placement: resize.Placement) -> None:
    """`out` is (channels, height, width), with channels last in memory."""
    channels, height, width = out.shape
    first, second, _ = picture.planes
    shifts = (int(full > part) for full, part in zip(first.shape, second.shape, strict=True))
    flip_rows, flip_columns, transpose = picture.orientation
    _resize[(triton.cdiv(height * width, BLOCK),)](
        *(*picture.planes, out, picture.matrix, *first.shape, *first.stride(), second.stride(0), *shifts),
        *(*placement[2:], int(flip_rows), int(flip_columns), transpose, channels, height, width, BLOCK),
    )
