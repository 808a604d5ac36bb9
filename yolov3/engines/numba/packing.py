"""Lays each convolution's weights out as its kernel reads them, and keeps the result in the cache."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolov3.base.cache import cached_file, code_digest, digest
from yolov3.base.memory import ALIGNMENT, aligned_bytes
from yolov3.engines.numba import winograd
from yolov3.engines.numba.methods import Method, Piece, padded, pieces
from yolov3.engines.numba.products import panel_width
from yolov3.engines.numba.rounding import LENGTH, LONGEST, SHORTEST
from yolov3.engines.numba.vectors import LANES
from yolov3.model.graph import Conv
from yolov3.model.kinds import DarknetModel
from yolov3.model.weights import ConvWeights


class Packed(NamedTuple):
    """A piece, and the addresses of its numbers."""

    piece: Piece
    weights: int
    scales: int
    bias: int


class PackedWeights:
    def __init__(self, model: DarknetModel) -> None:
        chosen = {index: pieces(model.graph, index) for index in model.graph.kernel_shapes()}
        code = code_digest("engines/numba/*.py", "model/weights.py")
        key = digest(model.sha256, model.graph.layers, model.channels, chosen, LANES, code)
        path = cached_file("packed", key, ".bin", partial(_write, model, chosen))
        self._memory = aligned_bytes(path.stat().st_size)
        with path.open("rb") as file:
            file.readinto(self._memory.data)
        count = sum(map(len, chosen.values()))
        addresses = iter((self._memory.view(np.int64)[-3 * count :] + self._memory.ctypes.data).reshape(-1, 3).tolist())
        self.layers = {index: [Packed(piece, *next(addresses)) for piece in chosen[index]] for index in chosen}


def _write(model: DarknetModel, chosen: dict[int, list[Piece]], path: Path) -> None:
    """The file holds three arrays for each piece, and ends with where each starts."""
    graph, weights = model.darknet()
    starts = []
    with path.open("wb") as file:
        for index, own_pieces in chosen.items():
            layer, numbers = graph.layers[index], weights.pop(index)
            assert isinstance(layer, Conv)
            for piece in own_pieces:
                for array in _pack(layer, numbers, piece):
                    starts.append(file.tell())
                    file.write(array.data)
                    file.write(bytes(-file.tell() % ALIGNMENT))
        file.write(np.array(starts, np.int64).data)


def _pack(layer: Conv, numbers: ConvWeights, piece: Piece) -> list[np.ndarray]:
    """Its weights, their scales and its biases."""
    bias = np.zeros(padded(len(piece.filters)), np.float32)
    bias[: len(piece.filters)] = numbers.bias[piece.filters]
    filters = _filters(layer, numbers.weight, piece)
    if piece.method is Method.DEPTHWISE:
        return [filters.reshape(-1, LANES, layer.size**2).transpose(0, 2, 1).ravel(), np.empty(0), bias]
    if piece.method in (Method.STEM, Method.THIN):
        return [_in_panels(filters.reshape(1, len(filters), -1)), np.empty(0), bias]
    if piece.method is Method.DIRECT:
        groups = [_rounded(filters.reshape(1, len(filters), -1))]
    else:
        groups = [_rounded(planes) for planes in _winograd_planes(filters)]
    return [*(np.concatenate(arrays) for arrays in zip(*groups, strict=True)), bias]


def _filters(layer: Conv, weight: np.ndarray, piece: Piece) -> np.ndarray:
    """(filters, taps, channels), with zeros up to whole vectors and where a filter's group does not read a channel."""
    reads = weight.shape[1]
    own = weight[piece.filters.start : piece.filters.stop].reshape(len(piece.filters), reads, -1).transpose(0, 2, 1)
    channels = len(piece.channels)
    channels = {Method.DEPTHWISE: 1, Method.STEM: channels, Method.THIN: channels}.get(piece.method, padded(channels))
    filters = np.zeros((padded(len(own)), own.shape[1], channels), np.float32)
    makes = len(own) if piece.method is Method.DEPTHWISE else layer.filters // layer.groups
    for group, first in enumerate(range(0, len(own), makes)):
        filters[first : first + makes, :, group * reads : (group + 1) * reads] = own[first : first + makes]
    return filters


def _winograd_planes(filters: np.ndarray) -> Iterator[np.ndarray]:
    """(planes, filters, channels) for each group of filters."""
    transform = winograd.filter_transform().astype(np.float32)
    for first in range(0, len(filters), winograd.GROUP):
        # Small products, which the BLAS library keeps on this thread.
        yield (transform @ filters[first : first + winograd.GROUP]).transpose(1, 0, 2)


def _rounded(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each filter of each plane, scaled as `LENGTH` says, in pairs of 16-bit integers; and what undoes that scale."""
    with np.errstate(all="ignore"):
        lengths = _longer_halves(planes)
        if not ((lengths > SHORTEST) & (lengths < LONGEST)).all():
            planes = planes.astype(np.float64)
            lengths = _longer_halves(planes) + 1e-300
    scaled = planes * (LENGTH / lengths)[..., None]
    pairs = np.rint(scaled, out=scaled).astype(np.int16, order="C").view(np.int32)
    return _in_panels(pairs), (lengths / LENGTH).astype(np.float32).ravel()


def _longer_halves(planes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(*(np.einsum("pfc,pfc->pf", half, half) for half in np.split(planes, 2, axis=2))))


def _in_panels(planes: np.ndarray) -> np.ndarray:
    """From (planes, filters, depth)."""
    count, filters, depth = planes.shape
    panels, first = np.empty((count, filters * depth), planes.dtype), 0
    while first < filters:
        end = first + panel_width(filters - first)
        panels[:, first * depth : end * depth].reshape(count, depth, -1)[:] = planes[:, first:end].transpose(0, 2, 1)
        first = end
    return panels.ravel()
