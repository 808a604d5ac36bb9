"""Places a picture in the network's input, and puts it there on the CPU."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, prod
from typing import NamedTuple

import numba
import numpy as np

from yolov3.base.jit import cached_jit
from yolov3.boxes.placement import Placement
from yolov3.formula import xp
from yolov3.formula.xp import Value
from yolov3.media.frame import Frame
from yolov3.model.graph import Size
from yolov3.model.kinds import Model

PACKED_BITS = 10


def place(frame: Frame, model: Model) -> Placement:
    return _place(frame.width, frame.height, frame.pixel_aspect, model.size, model.resize == "stretch", model.centred)


@lru_cache(maxsize=256)
def _place(
    source_width: int, source_height: int, pixel_aspect: float, size: Size, stretches: bool, is_centred: bool
) -> Placement:
    width, height = size
    if not stretches:
        width, height = (max(int(side), 1) for side in _scaled(source_width * pixel_aspect, source_height, size))
    left, top = ((size[0] - width) // 2, (size[1] - height) // 2) if is_centred else (0, 0)
    return Placement(source_width, source_height, left, top, width, height)


def _scaled(width: float, height: float, size: Size) -> tuple[float, float]:
    """The largest that a picture can be within `size`."""
    if width * size[1] > height * size[0]:
        return size[0], height * size[0] / width
    return width * size[1] / height, size[1]


def fitted_size(frame: Frame, model: Model) -> Size:
    """The letterboxed picture, padded only to the network's stride."""
    scaled = _scaled(frame.width * frame.pixel_aspect, frame.height, model.size)
    width, height = (ceil(side / model.stride) * model.stride for side in scaled)
    return width, height


def input_size(frame: Frame, model: Model) -> Size:
    return fitted_size(frame, model) if model.resize == "fit" else model.size


def source_position(index: Value, length: Value, source_length: Value) -> Value:
    """Where the centre of output pixel `index` lies among the source's pixels."""
    return xp.minimum(xp.maximum((index + 0.5) * source_length / length - 0.5, 0.0), source_length - 1)


def grey(red: Value, green: Value, blue: Value) -> Value:
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _batch_shape(frames: Sequence[Frame], model: Model) -> tuple[int, int, int, int]:
    return len(frames), 3, model.size[1], model.size[0]


def input_bytes(frames: Sequence[Frame], model: Model) -> int:
    return prod(_batch_shape(frames, model)) * np.float32().itemsize


def network_input(frames: Sequence[Frame], model: Model, memory: np.ndarray | None = None) -> np.ndarray:
    """(batch, channels, height, width) float32 in [0, 1]. `memory` must hold at least `input_bytes`."""
    batch = np.ndarray(_batch_shape(frames, model), np.float32, memory)
    for frame, planes in zip(frames, batch, strict=True):
        left, top, width, height = map(int, place(frame, model)[2:])
        planes[:, :top] = planes[:, top + height :] = model.padding
        planes[:, :, :left] = planes[:, :, left + width :] = model.padding
        if (video := video_planes(frame)) and video.bits <= PACKED_BITS:
            rows, columns = _taps(height, *video.down), _taps(width, *video.across)
            _bilinear_yuv(*video.arrays, np.float32(video.matrix / 255), *rows, *columns, planes, top, left)
        else:
            pixels = _read_only(np.ascontiguousarray(frame.image), np.uint8)
            rows, columns = _taps(height, frame.height, 3 * frame.width), _taps(width, frame.width, 3)
            _bilinear(pixels, 3 * frame.width, *rows, *columns, planes, top, left)
    return batch if model.channels == 3 else grey(*batch.transpose(1, 0, 2, 3))[:, None]


class Axis(NamedTuple):
    """One direction of the upright picture, in the stored planes."""

    length: int
    step: int
    """From one pixel to the next in the first plane."""
    chroma_step: int
    """The same for the other two, which may have only every second pixel."""
    is_halved: bool = False
    is_flipped: bool = False


class VideoPlanes(NamedTuple):
    arrays: Sequence[np.ndarray]
    """Y, U and V, flat."""
    bits: int
    matrix: np.ndarray
    """From their values and 1, to RGB from 0 to 255."""
    down: Axis
    across: Axis


def video_planes(frame: Frame) -> VideoPlanes | None:
    """A video frame as it is stored, if it can be read so. Only a few of its pixels count, so none is converted."""
    if not hasattr(frame, "picture"):
        return None
    from yolov3.media import yuv

    if not isinstance(frame, yuv.VideoFrame) or not (bits := yuv.planar_bits(frame.picture)):
        return None
    picture, (flip_rows, flip_columns, transpose) = frame.picture, frame.orientation
    planes = [_read_only(plane, np.uint8 if bits == 8 else np.uint16) for plane in picture.planes]
    luma, chroma, _ = picture.planes
    luma_line, chroma_line = (plane.line_size // planes[0].itemsize for plane in (luma, chroma))
    down = Axis(luma.height, luma_line, chroma_line, chroma.height < luma.height, flip_rows)
    across = Axis(luma.width, 1, 1, chroma.width < luma.width, flip_columns)
    matrix = yuv.rgb_from_yuv(picture.colorspace, yuv.colour_range(picture), bits)
    return VideoPlanes(planes, bits, matrix, *((across, down) if transpose else (down, across)))


def _read_only(memory: Value, dtype: type) -> np.ndarray:
    values: np.ndarray = np.frombuffer(memory, dtype)
    values.flags.writeable = False  # One compiled form then serves every array.
    return values


@lru_cache(maxsize=256)
def _taps(
    count: int, length: int, step: int, chroma_step: int = 0, is_halved: bool = False, is_flipped: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` output pixels along one axis: where its two source pixels lie, then where their chroma
    lies; and the second one's weight."""
    centres = source_position(np.arange(count), count, length)
    near = centres.astype(np.int64)
    both = np.stack([near, np.minimum(near + 1, length - 1)])
    both = length - 1 - both if is_flipped else both
    offsets = np.vstack([both * step, (both >> is_halved) * chroma_step])
    return offsets.astype(np.uint32), (centres - near).astype(np.float32)


@cached_jit
def _bilinear(
    pixels: np.ndarray,
    line_length: int,
    rows: np.ndarray,
    lower_weights: np.ndarray,
    columns: np.ndarray,
    right_weights: np.ndarray,
    out: np.ndarray,
    top: int,
    left: int,
) -> None:
    """`cv2.INTER_LINEAR` in floating point. On bytes OpenCV rounds twice, which moves scores by up to 0.01."""
    line, near, far = np.empty(line_length, np.float32), columns[0], columns[1]
    red, green, blue = line, line[1:], line[2:]
    for y in range(len(lower_weights)):
        above, below = pixels[rows[0, y] :], pixels[rows[1, y] :]
        lower, upper = np.float32(lower_weights[y] / 255), np.float32((1 - lower_weights[y]) / 255)
        for i in range(line_length):
            line[i] = upper * np.float32(above[i]) + lower * np.float32(below[i])
        reds, greens, blues = out[0, top + y, left:], out[1, top + y, left:], out[2, top + y, left:]
        for x in range(len(right_weights)):
            a, b, weight = near[x], far[x], right_weights[x]
            reds[x] = red[a] + weight * (red[b] - red[a])
            greens[x] = green[a] + weight * (green[b] - green[a])
            blues[x] = blue[a] + weight * (blue[b] - blue[a])


@cached_jit
def _bilinear_yuv(
    luma: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    matrix: np.ndarray,
    rows: np.ndarray,
    lower_weights: np.ndarray,
    columns: np.ndarray,
    right_weights: np.ndarray,
    out: np.ndarray,
    top: int,
    left: int,
) -> None:
    """The same, as if the whole picture had been converted first: each source pixel's colour is clipped by itself."""
    width = len(right_weights)
    samples = np.empty((2, 2 * width), np.int32)  # Y, U and V in one word each: storing them apart takes longer.
    luma_columns, chroma_columns = columns[:2].ravel(), columns[2:].ravel()
    upper_left, upper_right = samples[0], samples[0, width:]
    lower_left, lower_right = samples[1], samples[1, width:]
    for y in range(len(lower_weights)):
        for row in range(2):
            ys, us, vs, line = luma[rows[row, y] :], u[rows[2 + row, y] :], v[rows[2 + row, y] :], samples[row]
            for x in range(2 * width):
                chroma = chroma_columns[x]
                line[x] = ys[luma_columns[x]] | us[chroma] << PACKED_BITS | vs[chroma] << 2 * PACKED_BITS
        for channel in range(3):
            mix = matrix[channel, 0], matrix[channel, 1], matrix[channel, 2], matrix[channel, 3]
            target, weight = out[channel, top + y, left:], lower_weights[y]
            for x in range(width):
                a, b = _colour(upper_left[x], mix), _colour(upper_right[x], mix)
                c, d = _colour(lower_left[x], mix), _colour(lower_right[x], mix)
                upper, lower = a + right_weights[x] * (b - a), c + right_weights[x] * (d - c)
                target[x] = upper + weight * (lower - upper)


@numba.njit(fastmath=True)
def _colour(sample: int, mix: tuple[Value, Value, Value, Value]) -> Value:
    largest = 2**PACKED_BITS - 1
    y, u, v = sample & largest, sample >> PACKED_BITS & largest, sample >> 2 * PACKED_BITS & largest
    value = (
        mix[0] * np.float32(np.int32(y)) + mix[1] * np.float32(np.int32(u)) + mix[2] * np.float32(np.int32(v)) + mix[3]
    )
    return min(max(value, np.float32(0)), np.float32(1))
