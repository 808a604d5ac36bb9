"""3x3 convolutions by Winograd's minimal filtering: a tile of 4x4 outputs takes 36 products for 144.

Patches and filters become the values of polynomials at 0, ±NEAR, ±FAR and infinity. Each of the 36 pairs of points is
a plane, with a matrix product of its own.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from yolov3.engines.numba.direct import MULTIPLIES, ROUNDS
from yolov3.engines.numba.products import Coming, Left, Right, Target, activated, bare_product
from yolov3.engines.numba.rounding import round_rows
from yolov3.engines.numba.step import Step, read_step, share
from yolov3.engines.numba.vectors import LANES, Address, Value, clear, copy, fetch, inlined, larger, traced

TILE, PATCH, PLANES = 4, 6, 36
NEAR = 0.625
FAR = 1 / NEAR
"""These points amplify rounding errors less than the usual 1 and 2 do."""
GROUP = 64
"""How many filters' products are held at once."""
POOLS = 4
"""A mode, beside those of the direct kernel: a 2x2 max pool follows."""
STAGGER = 16
"""Keeps rows whose length is a power of two out of each other's places in the cache."""
LENGTHS = 48
"""Room for the length of each plane's row, at the start of the scratch memory."""
PLAIN, ADDING, POOLING = range(3)
"""How a tile ends."""


def filter_transform() -> np.ndarray:
    """(36, 9): from a flattened filter to its value in each plane."""
    points = np.array([0, NEAR, -NEAR, FAR, -FAR])
    gaps = np.prod(points[:, None] - points + np.eye(5), axis=1)
    along_one_axis = np.vstack([np.vander(points, 3, increasing=True) / gaps[:, None], [0, 0, 1]])
    return np.kron(along_one_axis, along_one_axis)


def from_pixels(d: Sequence[Any]) -> list[Any]:
    both = NEAR**2 + FAR**2
    near_even, near_odd = d[4] - d[2] * FAR**2, d[3] - d[1] * FAR**2
    far_even, far_odd = d[4] - d[2] * NEAR**2, d[3] - d[1] * NEAR**2
    return [
        d[0] + d[4] - d[2] * both,
        *(near_even + near_odd * NEAR, near_even - near_odd * NEAR),
        *(far_even + far_odd * FAR, far_even - far_odd * FAR),
        d[1] + d[5] - d[3] * both,
    ]


def to_pixels(m: Sequence[Any]) -> list[Any]:
    near_even, near_odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + near_even + far_even,
        near_odd * NEAR + far_odd * FAR,
        near_even * NEAR**2 + far_even * FAR**2,
        m[5] + near_odd * NEAR**3 + far_odd * FAR**3,
    ]


def scratch_size(depth: int, block: int) -> int:
    return LENGTHS + max(PLANES * (depth + STAGGER) + PLANES * depth, block * (PLANES * GROUP + STAGGER))


def rounded_size(depth: int, capacity: int) -> int:
    return PLANES * (capacity * depth + 2 * STAGGER)


@traced()
def _transform_patch(corner: Address, line: Value, pitch: Value, planes: Address, plane_pitch: Value) -> None:
    lines = [from_pixels([(corner + i * line + j * pitch).load() for j in range(PATCH)]) for i in range(PATCH)]
    for j, column in enumerate(zip(*lines, strict=True)):
        for i, value in enumerate(from_pixels(column)):
            (planes + (i * PATCH + j) * plane_pitch).store(value)


def _pooled(pixels: list[list[Value]]) -> list[list[Value]]:
    taller = [list(map(larger, upper, lower)) for upper, lower in (pixels[:2], pixels[2:])]
    return [[larger(*line[:2]), larger(*line[2:])] for line in taller]


@traced()
def _finish_tile(step: Step, products: Address, top: Value, left: Value, channel: Value, ending: Value) -> None:
    """For one vector of filters."""
    out, other, bias = step.out, step.other, (step.bias + channel).load()
    planes = [[(products + (i * PATCH + j) * GROUP).load() for j in range(PATCH)] for i in range(PATCH)]
    columns = [to_pixels(column) for column in zip(*planes, strict=True)]
    for chosen in ending.cases((PLAIN, ADDING, POOLING)):
        pixels, line, column = [to_pixels(line) for line in zip(*columns, strict=True)], top, left
        if chosen == POOLING:
            pixels, line, column = _pooled(pixels), top >> 1, left >> 1
        for i, j in product(range(len(pixels)), repeat=2):
            with ((line + i < out.height) & (column + j < out.width)).then():
                pixel, value = (line + i) * out.width + column + j, activated(pixels[i][j] + bias, step.slope)
                if chosen == ADDING:
                    value = value + (other.at + pixel * other.pitch + channel).load()
                (out.at + pixel * out.pitch + channel).store(value)


@inlined
def _round_tile(step: Step, top: int, left: int, rounded: Address, scales: Address) -> None:
    """Transforms the patch at this corner, and rounds it into one row of each plane."""
    x, depth, lengths = step.x, step.depth, step.scratch
    planes, plane_pitch = step.scratch + LENGTHS, depth + STAGGER
    corner, line, pitch = x.at + (top * x.width + left) * x.pitch, x.width * x.pitch, x.pitch
    if top < 0 or left < 0 or top + PATCH > x.height or left + PATCH > x.width:
        padded = planes + PLANES * plane_pitch
        for i in range(PATCH):
            for j in range(PATCH):
                if 0 <= top + i < x.height and 0 <= left + j < x.width:
                    copy(corner + i * line + j * pitch, padded + (i * PATCH + j) * depth, depth)
                else:
                    clear(padded + (i * PATCH + j) * depth, depth)
        corner, line, pitch = padded, PATCH * depth, depth
    for channel in range(0, depth, LANES):
        _transform_patch(corner + channel, line, pitch, planes + channel, plane_pitch)
    round_rows(planes, plane_pitch, PLANES, depth, rounded, _plane_size(step), scales, step.capacity, lengths)


@inlined
def _plane_size(step: Step) -> int:
    return step.capacity * step.depth + 2 * STAGGER


@inlined
def _tiles_across(step: Step) -> int:
    return (step.x.width + TILE - 1) // TILE


@inlined
def _corner(step: Step, tile: int) -> tuple[int, int]:
    """The line and the column of a tile's first pixel."""
    across = _tiles_across(step)
    return tile // across * TILE, tile % across * TILE


@inlined
def _fetch_output(step: Step, tile: int, line: int, channel: int, count: int) -> None:
    """One line of a tile, whose pixels lie too far apart for the CPU to foresee."""
    top, left = _corner(step, tile)
    out, first = step.out, (top + line) * step.out.width + left
    for pixel in range(first, first + TILE):
        fetch(out.at + pixel * out.pitch + channel, count)


def kernel(words: Address, regions: Address, task: int) -> None:
    """Its rows are tiles."""
    step = read_step(words, regions)
    depth, across = step.depth, _tiles_across(step)
    first, rows, first_filter, filters = share(step.rows, step.block, step.out.channels, step.part, task)
    slot = 0 if step.mode & ROUNDS and step.mode & MULTIPLIES else first
    rounded, scales = step.rounded + slot * depth, step.rounded_scales + slot

    for row in range(rows if step.mode & ROUNDS else 0):
        top, left = _corner(step, first + row)
        _round_tile(step, top - 1, left - 1, rounded + row * depth, scales + row)

    products, pitch = step.scratch, PLANES * GROUP + STAGGER
    ending = POOLING if step.mode & POOLS else ADDING if step.other.channels else PLAIN
    x, lines = step.x, 0 if step.mode & POOLS else rows * TILE
    # The next block's patches reach this far past its tiles' share of the input.
    coming = x.at + ((first + rows) * TILE * x.width // across + (PATCH - 1) * x.width) * x.pitch
    for group in range(first_filter, first_filter + filters if step.mode & MULTIPLIES else 0, GROUP):
        # Any sooner, the weights would push it out of the cache again.
        fetches = step.mode & ROUNDS and group + GROUP >= first_filter + filters
        length = rows * TILE * TILE * x.pitch // PLANES if fetches else 0
        count = min(GROUP, (step.out.channels - group + LANES - 1) // LANES * LANES)
        for plane in range(PLANES):
            panels = group * PLANES + plane * count
            tiles = Left(rounded + plane * _plane_size(step), depth, scales + plane * step.capacity)
            weights = Right(step.weights + panels * depth // 2, step.weight_scales + panels, depth)
            target = Target(products + plane * GROUP, pitch, step.bias, step.slope, products, 0)
            bare_product(tiles, weights, target, rows, count, Coming(coming + plane * length, length))
            for line in range(plane * lines // PLANES, (plane + 1) * lines // PLANES):
                _fetch_output(step, first + line // TILE, line % TILE, group, count)
        for row in range(rows):
            top, left = _corner(step, first + row)
            for index in range(0, count, LANES):
                _finish_tile(step, products + row * pitch + index, top, left, group + index, ending)
