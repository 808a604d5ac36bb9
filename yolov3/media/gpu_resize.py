"""Uploads pictures as they were decoded. One Triton kernel then turns, converts, resizes and pads a whole batch.

The kernel finds its pictures through a table, so it is compiled once for all of them, and runs inside a CUDA graph.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from yolov3.formula.triton_xp import Value, compiled
from yolov3.media import resize
from yolov3.media.frame import Frame
from yolov3.media.resize import Axis
from yolov3.media.staging import Staging
from yolov3.model.kinds import Model

ENTRY = struct.Struct("=18q12f")
"""A picture's line in the table: the addresses of its three planes; whether their values have 16 bits; for down and
for across, the `Axis` and then the picture's start and length in the input; and the matrix to RGB. Zeros are blank."""
DOWN, ACROSS, MATRIX, ENTRY_WORDS = (tl.constexpr(word) for word in (4, 11, 18, ENTRY.size // 8))
RGB_MATRIX = np.eye(3, 4).ravel().tolist()
source_position, grey = compiled(resize.source_position), compiled(resize.grey)


class _Uploaded(NamedTuple):
    memory: Tensor
    starts: tuple[int, int]
    """Of the second and the third plane, in bytes."""
    down: Axis
    across: Axis
    matrix: Sequence[float] = RGB_MATRIX
    is_deep: bool = False


def stage(frames: Sequence[Frame], model: Model, staging: Staging) -> tuple[Tensor, list[Tensor]]:
    """Starts to upload a batch. Returns its table, on the host, and the pictures, which must outlive the kernel."""
    table, words = staging.buffer("table", (len(frames), ENTRY_WORDS.value), torch.int64)
    pictures = []
    for number, frame in enumerate(frames):
        use = None if number else "picture"  # To keep one for each place would in time hold as many huge photos.
        memory, (second, third), down, across, matrix, is_deep = _upload(frame, use, staging)
        _, _, left, top, width, height = resize.place(frame, model)
        first = memory.data_ptr()
        planes = first, first + second, first + third, is_deep
        ENTRY.pack_into(words.data, number * ENTRY.size, *planes, *down, top, height, *across, left, width, *matrix)
        pictures.append(memory)
    return table, pictures


def _upload(frame: Frame, use: str | None, staging: Staging) -> _Uploaded:
    device = staging.device
    if frame.tensor is not None:
        pixels = frame.tensor if frame.tensor.device == device else frame.tensor.to(device)
        plane, line, step = pixels.stride()
    elif video := resize.video_planes(frame):
        luma, chroma, _ = video.arrays
        staged, array = staging.buffer(use, (luma.nbytes + 2 * chroma.nbytes,), torch.uint8)
        np.concatenate(video.arrays, out=array.view(luma.dtype))
        starts, matrix = (luma.nbytes, luma.nbytes + chroma.nbytes), video.matrix.ravel().tolist()
        return _Uploaded(staged.to(device, non_blocking=True), starts, video.down, video.across, matrix, video.bits > 8)
    else:
        image = frame.image
        staged, array = staging.buffer(use, image.shape, torch.uint8)
        array[...] = image
        pixels, plane, line, step = staged.to(device, non_blocking=True), 1, 3 * frame.width, 3
    return _Uploaded(pixels, (plane, 2 * plane), Axis(frame.height, line, line), Axis(frame.width, step, step))


def empty_table(length: int, device: str) -> Tensor:
    return torch.zeros((length, ENTRY_WORDS.value), dtype=torch.int64, device=device)


@triton.jit
def extent(axis: Value) -> Value:
    """Along one axis: the picture's own length, and its start and length in the input."""
    return tl.load(axis).to(tl.int32), tl.load(axis + 5).to(tl.int32), tl.load(axis + 6).to(tl.int32)


@triton.jit
def _taps(axis: Value, position: Value) -> Value:
    """Along one axis: whether an input pixel lies in the picture, and the two stored pixels around its centre, each
    as its offset in the first plane, its offset in the others, and its weight."""
    stored, start, length = extent(axis)
    step, chroma_step = tl.load(axis + 1), tl.load(axis + 2)
    is_halved, is_flipped = tl.load(axis + 3).to(tl.int32), tl.load(axis + 4) != 0
    centre = source_position(position - start, tl.maximum(length, 1), stored)
    near = centre.to(tl.int32)
    far, far_weight = tl.minimum(near + 1, stored - 1), centre - near
    near, far = tl.where(is_flipped, stored - 1 - near, near), tl.where(is_flipped, stored - 1 - far, far)
    return (position >= start) & (position < start + length), (
        (near * step, (near >> is_halved) * chroma_step, 1 - far_weight),
        (far * step, (far >> is_halved) * chroma_step, far_weight),
    )


@triton.jit
def _read(entry: Value, PLANE: tl.constexpr, offset: Value, inside: Value) -> Value:
    address = tl.load(entry + PLANE)
    if tl.load(entry + 3) != 0:
        values = tl.load(address.to(tl.pointer_type(tl.uint16)) + offset, mask=inside, other=0).to(tl.float32)
    else:
        values = tl.load(address.to(tl.pointer_type(tl.uint8)) + offset, mask=inside, other=0).to(tl.float32)
    return values


@triton.jit
def _colour(row: Value, first: Value, second: Value, third: Value) -> Value:
    """By one row of the matrix, from 0 to 1."""
    value = first * tl.load(row) + second * tl.load(row + 1) + third * tl.load(row + 2) + tl.load(row + 3)
    return tl.clamp(value / 255, 0.0, 1.0)


@triton.jit(do_not_specialize=["height", "width"])
def _resize(
    table: Value,
    out: Value,
    height: Value,
    width: Value,
    padding: Value,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    image = tl.program_id(1).to(tl.int64)
    entry = table + image * ENTRY_WORDS
    matrix = (entry + MATRIX).to(tl.pointer_type(tl.float32))
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_in_rows, rows = _taps(entry + DOWN, pixel // width)
    is_in_columns, columns = _taps(entry + ACROSS, pixel % width)
    inside = is_in_rows & is_in_columns

    red = tl.full((BLOCK,), 0, tl.float32)
    green, blue = red, red
    for i in tl.static_range(2):
        for j in tl.static_range(2):
            offset, chroma, weight = rows[i][0] + columns[j][0], rows[i][1] + columns[j][1], rows[i][2] * columns[j][2]
            first = _read(entry, 0, offset, inside)
            second, third = _read(entry, 1, chroma, inside), _read(entry, 2, chroma, inside)
            red += weight * _colour(matrix, first, second, third)
            green += weight * _colour(matrix + 4, first, second, third)
            blue += weight * _colour(matrix + 8, first, second, third)

    colours = (red, green, blue) if CHANNELS == 3 else (grey(red, green, blue),)
    for channel in tl.static_range(CHANNELS):
        value = tl.where(inside, colours[channel], padding).to(out.dtype.element_ty)
        tl.store(out + (image * height * width + pixel) * CHANNELS + channel, value, mask=pixel < height * width)


def network_input(table: Tensor, model: Model, dtype: torch.dtype) -> Tensor:
    """(batch, channels, height, width) in [0, 1], with channels last in memory. The table is on the device."""
    width, height = model.size
    out = table.new_empty((len(table), height, width, model.channels), dtype=dtype)
    block = 4096 if triton.knobs.runtime.interpret else 512  # The interpreter's time goes by programs, not by values.
    _resize[triton.cdiv(height * width, block), len(table)](
        table, out, height, width, float(model.padding), CHANNELS=model.channels, BLOCK=block
    )
    return out.permute(0, 3, 1, 2)
