"""Scales rows of floats, and rounds them to 16-bit integers."""

import numpy as np
from llvmlite import ir

from yolov3.engines.numba.vector_xp import ROUNDER
from yolov3.engines.numba.vectors import INTS, LANES, SHORT, Address, Value, helper, multiply_add, traced

LENGTH = 32000
"""Of a row's longer half. What is left up to 2¹⁵ is room for rounding, in rows of up to four million values."""
SHORTEST, LONGEST = 1e-14, 1e18
"""Outside these lengths, a row's squares leave the range of float32."""
SHORTEST_ROUNDED = 1e-33
"""A shorter row's scale would be too small for float32, and it becomes zeros."""


def _neighbour_sums(a: Value, b: Value) -> Value:
    """Within each four lanes: the sums of `a`'s two pairs, then of `b`'s."""
    firsts = [start + lane for start in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
    return a.shuffle(firsts, b) + a.shuffle([lane + 1 for lane in firsts], b)


@traced()
def _measure_four(rows: Address, pitch: Value, vectors: Value, lengths: Address) -> None:
    """The length of each row's longer half. The halves take turns, four values at a time."""
    totals = [pitch.constant(0).variable() for _ in range(4)]
    with vectors.times() as index:
        for row, total in enumerate(totals):
            values = (rows + row * pitch + index * LANES).load()
            total.store(multiply_add(values, values, total[0]))
    a, b, c, d = (total[0] for total in totals)
    squares = _neighbour_sums(_neighbour_sums(a, b), _neighbour_sums(c, d))
    if LANES == 16:
        squares = squares.shuffle(range(8)) + squares.shuffle(range(8, 16))
    one, other = squares.shuffle(range(4)), squares.shuffle(range(4, 8))
    longer = one.call("llvm.maximum.v4f32", one.raw.type, other)  # Unlike `larger`, it loses no NaN.
    lengths.store(longer.call("llvm.sqrt.v4f32", longer.raw.type))


@traced()
def _round_row(row: Address, gain: Value, vectors: Value, rounded: Address) -> None:
    with vectors.times() as index:
        bits = multiply_add((row + index * LANES).load(), gain.spread(), gain.constant(ROUNDER)).cast(INTS)
        (rounded + index * LANES).store(bits.convert("trunc", ir.VectorType(SHORT, LANES)))


@helper
def round_rows(
    rows: Address,
    pitch: int,
    count: int,
    depth: int,
    rounded: Address,
    rounded_pitch: int,
    scales: Address,
    scale_pitch: int,
    lengths: Address,
) -> None:
    """`lengths` is room to work in. Up to three rows past the last are read, to no effect."""
    for row in range(0, count, 4):
        _measure_four(rows + row * pitch, pitch, depth // LANES, lengths + row)
    for row in range(count):
        values, length = rows + row * pitch, lengths[row]
        if not np.float32(SHORTEST) < length < np.float32(LONGEST):
            squares = 0.0
            for index in range(depth):
                squares += np.float64(values[index]) * np.float64(values[index])
            length = np.float32(np.sqrt(squares) + SHORTEST_ROUNDED)
        scales[row * scale_pitch] = length * np.float32(1 / LENGTH)
        _round_row(values, np.float32(LENGTH) / length, depth // LANES, rounded + row * rounded_pitch)
