"""Convolutions in float32, for those with too few products to repay rounding: the stem and thin layers."""

from yolov3.engines.numba.products import Coming, Left, Right, Target, float_product
from yolov3.engines.numba.step import read_step, share
from yolov3.engines.numba.vectors import LANES, Address, clear, copy_exactly, load, maximum, store

POOLS = 1
"""The stem's mode where a 2x2 max pool follows."""


def thin(words: Address, regions: Address, task: int) -> None:
    """A 1x1 convolution, whose rows are pixels."""
    step = read_step(words, regions)
    x, out, other = step.x, step.out, step.other
    first, rows, _, filters = share(step.rows, step.block, out.channels, step.part, task)
    residual = other.at + first * other.pitch
    target = Target(out.at + first * out.pitch, out.pitch, step.bias, step.slope, residual, other.pitch)
    left, right = Left(x.at + first * x.pitch, x.pitch, step.table), Right(step.weights, step.weights, step.depth)
    float_product(left, right, target, rows, filters, Coming(x.at, length=0))


def stem(words: Address, regions: Address, task: int) -> None:
    """Reads the image, whose channels are planes. Its rows are lines of the output.

    The lines that they need are first copied between zeros, `capacity` for each plane, and `table` says where each
    value of a window lies in that band.
    """
    step = read_step(words, regions)
    x, out, band = step.x, step.out, step.scratch
    size, stride, padding, dilation = step.window
    first, rows, _, filters = share(step.rows, step.block, out.channels, step.part, task)
    line = x.width + 2 * padding
    for plane in range(x.channels):
        for index in range((rows - 1) * stride + (size - 1) * dilation + 1):
            down, target = first * stride - padding + index, band + (plane * step.capacity + index) * line
            clear(target, line)
            if 0 <= down < x.height:
                copy_exactly(x.at + (plane * x.height + down) * x.width, target + padding, x.width)

    # Before a pool, two lines at a time are held behind the band.
    pools, pair = step.mode == POOLS, band + (x.channels * step.capacity * line + 2 * LANES) // LANES * LANES
    width, pitch = (2 * out.width, (filters + LANES - 1) // LANES * LANES) if pools else (out.width, out.pitch)
    right = Right(step.weights, step.weights, step.depth)
    for row in range(rows):
        pixels = pair + row % 2 * width * pitch if pools else out.at + (first + row) * width * pitch
        result = Target(pixels, pitch, step.bias, step.slope, pixels, 0)
        left = Left(band + row * stride * line, stride, step.table)
        float_product(left, right, result, width, filters, Coming(x.at, length=0))
        for column in range(out.width if pools and row % 2 else 0):
            pooled = out.at + ((first + row) // 2 * out.width + column) * out.pitch
            for channel in range(0, filters, LANES):
                upper = pair + 2 * column * pitch + channel
                lower = upper + width * pitch
                values = maximum(maximum(load(upper), load(upper + pitch)), maximum(load(lower), load(lower + pitch)))
                store(pooled + channel, values)
