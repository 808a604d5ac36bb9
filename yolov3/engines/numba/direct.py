"""Any convolution in integers: each output pixel's window becomes one row of a matrix product."""

from yolov3.engines.numba.products import Coming, Left, Right, Target, integer_product
from yolov3.engines.numba.rounding import round_rows
from yolov3.engines.numba.step import read_step, share
from yolov3.engines.numba.vectors import LANES, Address, clear, copy

ROUNDS, MULTIPLIES = 1, 2
"""A step does both, unless it has too few rows to share among the threads. Then one step rounds for all."""
ROWS_AT_ONCE = 12
PLANES = 1


def scratch_size(depth: int, block: int) -> int:
    return 2 * LANES + ROWS_AT_ONCE * depth


def rounded_size(depth: int, capacity: int) -> int:
    return capacity * depth


def kernel(words: Address, regions: Address, task: int) -> None:
    step = read_step(words, regions)
    x, out, other, depth = step.x, step.out, step.other, step.depth
    size, stride, padding, dilation = step.window
    first, rows, first_filter, filters = share(step.rows, step.block, out.channels, step.part, task)
    slot = 0 if step.mode == ROUNDS | MULTIPLIES else first
    rounded, scales = step.rounded + slot * depth, step.rounded_scales + slot

    for start in range(0, rows if step.mode & ROUNDS else 0, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, rows - start)
        windows, pitch = x.at + (first + start) * x.pitch, x.pitch
        if size > 1 or stride > 1 or padding:
            windows, pitch, channels = step.scratch + 2 * LANES, depth, depth // (size * size)
            for row in range(count):
                line, column = divmod(first + start + row, out.width)
                tap = windows + row * depth
                for i in range(size):
                    for j in range(size):
                        down, across = line * stride + i * dilation - padding, column * stride + j * dilation - padding
                        if 0 <= down < x.height and 0 <= across < x.width:
                            copy(x.at + (down * x.width + across) * x.pitch, tap, channels)
                        else:
                            clear(tap, channels)
                        tap = tap + channels
        round_rows(windows, pitch, count, depth, rounded + start * depth, depth, scales + start, 1, step.scratch)

    if step.mode & MULTIPLIES:
        right = Right(step.weights + first_filter * depth // 2, step.weight_scales + first_filter, depth)
        pixel, residual = out.at + first * out.pitch + first_filter, other.at + first * other.pitch + first_filter
        target = Target(pixel, out.pitch, step.bias + first_filter, step.slope, residual, other.pitch)
        # The next block's windows reach this many lines further down than its pixels' share of the input.
        lines = (size - 1) * dilation - padding + stride - 1
        ahead, length = (first + rows) * stride**2 + lines * x.width, rows * stride**2 if step.mode & ROUNDS else 0
        coming = Coming(x.at + ahead * x.pitch, length * x.pitch)
        integer_product(Left(rounded, depth, scales), right, target, rows, filters, coming)
