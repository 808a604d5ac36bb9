"""Chooses how each convolution is computed. Its weights are packed for that, and then serve every input size."""

from enum import Enum
from math import gcd, lcm
from typing import NamedTuple

from yolov3.engines.numba.vectors import LANES
from yolov3.engines.numba.winograd import TILE
from yolov3.model.graph import IMAGE, Conv, Graph

FEWEST_TILES = 4
"""With fewer, reading Winograd's four times larger weights takes longer than the products that it saves."""
THIN = 24
"""A 1x1 layer with no more channels than this, on either side, gains nothing from integers."""


class Method(Enum):
    STEM = "stem"
    DEPTHWISE = "depthwise"
    THIN = "thin"
    DIRECT = "direct"
    WINOGRAD = "winograd"


class Piece(NamedTuple):
    """Some filters of a convolution, and the channels that they read. Only grouped convolutions have several."""

    method: Method
    channels: range
    filters: range


def padded(channels: int) -> int:
    return -(-channels // LANES) * LANES


def pieces(graph: Graph, index: int) -> list[Piece]:
    layer = graph.layers[index]
    assert isinstance(layer, Conv)
    channels, height, width = graph.shapes[layer.inputs[0]]
    if layer.inputs == (IMAGE,):
        return [Piece(Method.STEM, range(channels), range(layer.filters))]
    if layer.groups == channels == layer.filters:
        return [Piece(Method.DEPTHWISE, range(channels), range(layer.filters))]

    # Groups are joined, with zeros between them, until each piece starts at a whole vector.
    reads, makes = channels // layer.groups, layer.filters // layer.groups
    joined = min(lcm(LANES // gcd(LANES, reads), LANES // gcd(LANES, makes)), layer.groups)
    window, method = (layer.size, layer.stride, layer.padding), Method.DIRECT
    if window == (3, 1, 1) and layer.dilation == 1 and -(-height // TILE) * -(-width // TILE) >= FEWEST_TILES:
        method = Method.WINOGRAD
    elif window == (1, 1, 0) and joined * min(reads, makes) <= THIN:
        method = Method.THIN
    spans = [(first, min(first + joined, layer.groups)) for first in range(0, layer.groups, joined)]
    return [Piece(method, range(a * reads, b * reads), range(a * makes, b * makes)) for a, b in spans]
