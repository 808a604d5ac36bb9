"""Matrix products, a few rows by a few vectors of filters at a time, with the sums in registers.

Weights lie in panels, in the order in which they are read: for each step along the depth, one panel's filters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types

from yolov3.engines.numba.vectors import (
    CACHE_LINE,
    FLOATS,
    INT,
    INTS,
    LANES,
    PAIRS,
    Address,
    Integer,
    Value,
    fetch,
    helper,
    larger,
    multiply_add,
    pair_products,
    prefetch,
    traced,
)

HEIGHTS = (6, 5, 4, 1)
WIDTHS = (4, 2, 1) if LANES == 16 else (2, 1)
"""In vectors. Six rows of the widest fill the registers."""
WIDEST = WIDTHS[0]

Sums = list[list[Value]]


class Left(NamedTuple):
    """The input's rows."""

    at: Address
    pitch: int
    extra: Address
    """Integer rows have a scale each. Float rows have a table of where each value along the depth lies."""


class Right(NamedTuple):
    at: Address
    scales: Address
    depth: Integer


class Target(NamedTuple):
    at: Address
    pitch: int
    bias: Address
    slope: Any
    residual: Address
    residual_pitch: Integer
    """0 if there is nothing to add."""


class Coming(NamedTuple):
    """Input that a later task will read. If there is any, it is fetched a little at a time, and so is the target, while
    the arithmetic hides the wait."""

    at: Address
    length: int


class Corner(NamedTuple):
    """Which sums to make."""

    row: int
    filter: int
    ahead: int
    """Which share of the next panel to fetch from memory meanwhile, and how much of it at each step."""
    ahead_step: int


def panel_width(filters: int) -> int:
    """How many of the remaining filters the next panel takes."""
    vectors = WIDEST
    while vectors > 1 and (vectors - 1) * LANES >= filters:
        vectors //= 2
    return vectors * LANES


def activated(value: Value, slope: Any) -> Value:
    return larger(value, value * slope)


def _variables(start: Value, height: int, width: int) -> Sums:
    return [[start.variable() for _ in range(width)] for _ in range(height)]


def _integer_sums(left: Left, right: Right, corner: Corner, height: int, width: int) -> Sums:
    pairs = right.depth >> 1
    rows = [(left.at + (corner.row + row) * left.pitch).cast(INT.as_pointer()) for row in range(height)]
    panel = right.at + corner.filter * pairs
    ahead = panel + pairs * (width * LANES) + corner.ahead
    totals = _variables(pairs.constant(0, INTS), height, width)
    with (pairs >> 1).times() as turn:
        for pair in (2 * turn, 2 * turn + 1):
            weights = [(panel + (pair * width + column) * LANES).load(PAIRS) for column in range(width)]
            lines = max(width * LANES // CACHE_LINE, 1)
            for line in range(lines):
                prefetch(ahead + (pair * lines + line) * corner.ahead_step)
            for row, sums in zip(rows, totals, strict=True):
                values = row[pair].spread().cast(PAIRS)
                for weight, total in zip(weights, sums, strict=True):
                    total.store(total[0] + pair_products(values, weight))
    scales = [(right.scales + corner.filter + column * LANES).load() for column in range(width)]
    return [
        [
            total[0].convert("sitofp", FLOATS) * scale * left.extra[corner.row + row]
            for total, scale in zip(sums, scales, strict=True)
        ]
        for row, sums in enumerate(totals)
    ]


def _float_sums(left: Left, right: Right, corner: Corner, height: int, width: int) -> Sums:
    depth = right.depth
    rows = [left.at + (corner.row + row) * left.pitch for row in range(height)]
    panel = right.at + corner.filter * depth
    totals = _variables(depth.constant(0), height, width)
    with depth.times() as index:
        offset = left.extra[index]
        weights = [(panel + (index * width + column) * LANES).load() for column in range(width)]
        for row, sums in zip(rows, totals, strict=True):
            values = row[offset].spread()
            for weight, total in zip(weights, sums, strict=True):
                total.store(multiply_add(values, weight, total[0]))
    return [[total[0] for total in sums] for sums in totals]


def _write(sums: Sums, target: Target, corner: Corner) -> None:
    for row, values in enumerate(sums):
        for column, value in enumerate(values):
            (target.at + (corner.row + row) * target.pitch + corner.filter + column * LANES).store(value)


def _finish(sums: Sums, target: Target, corner: Corner) -> None:
    """Adds the bias, activates, and adds the residual."""
    biases = [(target.bias + corner.filter + column * LANES).load() for column in range(len(sums[0]))]
    pitch = target.residual_pitch
    for has_residual in (pitch > 0).cases((0, 1)):
        for row, values in enumerate(sums):
            for column, (value, bias) in enumerate(zip(values, biases, strict=True)):
                offset, value = corner.filter + column * LANES, activated(value + bias, target.slope)
                if has_residual:
                    value = value + (target.residual + (corner.row + row) * pitch + offset).load()
                (target.at + (corner.row + row) * target.pitch + offset).store(value)


def _product(name: str, make_sums: Callable[..., Sums], put: Callable[..., None]) -> Any:
    @traced(types.void)
    def fill_registers(left: Left, right: Right, target: Target, corner: Corner, rows: Value, filters: Value) -> None:
        for width in filters.cases([vectors * LANES for vectors in WIDTHS]):
            for height in rows.cases(HEIGHTS):
                put(make_sums(left, right, corner, height, width // LANES), target, corner)

    def product(left: Left, right: Right, target: Target, rows: int, filters: int, coming: Coming) -> None:
        passes = (rows + 5) // 6
        fetched, at_once = coming.at, coming.length // (passes * -(-filters // (WIDEST * LANES)))
        ahead_step = (CACHE_LINE + passes - 1) // passes
        first = 0
        while first < filters:
            width = _panel_width(filters - first)
            row, ahead = 0, 0
            while row < rows:
                height = _height(rows - row)
                if at_once:
                    fetch(fetched, at_once)
                    fetched = fetched + at_once
                    for each in range(row, row + height):
                        fetch(target.at + each * target.pitch + first, width)
                fill_registers(left, right, target, Corner(row, first, ahead, ahead_step), height, width)
                row, ahead = row + height, ahead + ahead_step * right.depth * width // (2 * CACHE_LINE)
            first += width

    product.__name__ = product.__qualname__ = name  # Numba links functions by name.
    return helper(product)


@helper
def _height(rows: int) -> int:
    """Rows are taken so that fewer than four are seldom left."""
    if rows in (8, 9, 13):
        return 4
    return 6 if rows >= 6 else rows if rows >= 4 else 1


_panel_width = helper(panel_width)
bare_product = _product("bare_product", _integer_sums, _write)
integer_product = _product("integer_product", _integer_sums, _finish)
float_product = _product("float_product", _float_sums, _finish)
