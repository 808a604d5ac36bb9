"""Turns a convolution into steps: chooses how its work is cut up for the caches and for the threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from yolov3.base.memory import whole_lines
from yolov3.engines.numba import direct, floats, winograd
from yolov3.engines.numba.depthwise import depthwise
from yolov3.engines.numba.direct import MULTIPLIES, ROUNDS
from yolov3.engines.numba.layout import FLOAT_BYTES, Layout
from yolov3.engines.numba.methods import Method, padded
from yolov3.engines.numba.step import Region, Step
from yolov3.engines.numba.vectors import LANES

ROWS = 6
"""Blocks are multiples of the rows that one pass of a product takes."""
TASKS_A_THREAD = 3
FIRST_LEVEL_BYTES = 24_000
SECOND_LEVEL_BYTES = 200_000
"""How much of each cache a block's input may take."""


class Work(NamedTuple):
    kernel: Callable[..., Any]
    step: Step
    scratch_bytes: int = 0
    table: np.ndarray | None = None


def convolution(method: Method, step: Step, pools: bool, threads: int, layout: Layout) -> list[Work]:
    """`step` has the layer's tensors, window and weights."""
    x = step.x
    match method:
        case Method.STEM:
            return [_stem(step, pools, threads)]
        case Method.DEPTHWISE:
            return [Work(depthwise(step.window), step._replace(rows=step.out.height, block=1))]
        case Method.THIN:
            block = _even_block(step.rows, FIRST_LEVEL_BYTES // (FLOAT_BYTES * x.channels), threads, ROWS)
            return [Work(floats.thin, step._replace(block=block, depth=x.channels), table=np.arange(x.channels))]
        case Method.DIRECT:
            depth = step.window.size**2 * padded(x.channels)
            block = min(max(SECOND_LEVEL_BYTES // (2 * depth), 8 * ROWS), 16 * ROWS)
            return _in_integers(direct, step._replace(depth=depth, block=block), threads, layout)
    # A deep layer's weights come from main memory, once for each block.
    depth, tiles = padded(x.channels), -(-x.height // winograd.TILE) * -(-x.width // winograd.TILE)
    block = 10 * ROWS if depth >= 256 else 4 * ROWS
    step = step._replace(depth=depth, rows=tiles, block=block, mode=winograd.POOLS if pools else 0)
    return _in_integers(winograd, step, threads, layout)


def _even_block(rows: int, largest: int, threads: int, multiple: int) -> int:
    """So that the blocks are about equal, and come out even among the threads."""
    blocks = -(-rows // max(largest, multiple))
    blocks += -blocks % threads
    return -(-rows // (blocks * multiple)) * multiple


def _in_integers(module: Any, step: Step, threads: int, layout: Layout) -> list[Work]:
    """`module` is `direct` or `winograd`."""
    kernel = module.kernel
    blocks = -(-step.rows // step.block)
    if threads == 1 or blocks >= TASKS_A_THREAD * threads or step.out.channels <= winograd.GROUP:
        block = _even_block(step.rows, step.block, threads, ROWS)
        scales_at = whole_lines(FLOAT_BYTES * module.scratch_size(step.depth, block))
        rounded_at = scales_at + whole_lines(FLOAT_BYTES * module.PLANES * block)
        step = step._replace(
            mode=step.mode | ROUNDS | MULTIPLIES,
            block=block,
            capacity=block,
            rounded=Region.SCRATCH.at(rounded_at),
            rounded_scales=Region.SCRATCH.at(scales_at),
        )
        return [Work(kernel, step, rounded_at + 2 * module.rounded_size(step.depth, block))]

    # Too few blocks to share: the threads round all the rows first, and then share the filters.
    step = step._replace(
        block=_even_block(step.rows, step.block, 1, ROWS),
        capacity=step.rows,
        rounded=layout.reserve(2 * module.rounded_size(step.depth, step.rows), layout.layer),
        rounded_scales=layout.reserve(FLOAT_BYTES * module.PLANES * step.rows, layout.layer),
    )
    scratch = FLOAT_BYTES * module.scratch_size(step.depth, step.block)
    rounding = step._replace(mode=step.mode | ROUNDS, block=-(-step.rows // threads))
    multiplying = step._replace(mode=step.mode | MULTIPLIES, part=winograd.GROUP)
    return [Work(kernel, rounding, scratch), Work(kernel, multiplying, scratch)]


def _stem(step: Step, pools: bool, threads: int) -> Work:
    x, (size, stride, padding, dilation) = step.x, step.window
    line, lines = x.width + 2 * padding, step.out.height * (2 if pools else 1)
    block = _even_block(lines, SECOND_LEVEL_BYTES // 2 // (FLOAT_BYTES * x.channels * line * stride), threads, 2)
    capacity = (block - 1) * stride + (size - 1) * dilation + 1
    down, across, plane = np.ogrid[:size, :size, : x.channels]
    table = ((plane * capacity + down * dilation) * line + across * dilation).ravel()
    step = step._replace(
        rows=lines, block=block, capacity=capacity, depth=len(table), mode=floats.POOLS if pools else 0
    )
    pair = 4 * step.out.width * padded(step.out.channels) if pools else 0
    return Work(floats.stem, step, FLOAT_BYTES * (x.channels * capacity * line + 2 * LANES + pair), table)
