"""Finds small objects in a large image by running the network on overlapping tiles."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from yolov3 import limits
from yolov3.errors import Yolov3Error
from yolov3.media.frame import Frame
from yolov3.media.resize import Placement
from yolov3.postprocess import Candidates

GROWTH = 2.0
MARGIN = 0.01
SMALLEST = 0.5


class Tile(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int
    smallest: float
    """Objects whose longer side is below this are left to finer tiles."""


def _spans(length: int, size: int, overlap: float) -> list[tuple[int, int]]:
    if length <= size:
        return [(0, length)]
    count = min(ceil((length - size) / (size * (1 - overlap))) + 1, length - size + 1)
    return [(start, start + size) for start in np.linspace(0, length - size, count).round().astype(int).tolist()]


def tiles(width: int, height: int, size: int, overlap: float) -> Iterator[Tile]:
    smallest, count = 0.0, 0
    while True:
        columns, rows = _spans(width, size, overlap), _spans(height, size, overlap)
        if (count := count + len(columns) * len(rows)) > limits.TILES:
            raise Yolov3Error(
                f"a {width}x{height} image would take more than the limit of {limits.TILES:,} tiles; "
                "use a larger --tile or a smaller --tile-overlap"
            )
        yield from (Tile(left, top, right, bottom, smallest) for top, bottom in rows for left, right in columns)
        if len(columns) * len(rows) == 1:
            return
        smallest, size = SMALLEST * size * overlap, round(size * GROWTH)


def candidates(frame: Frame, size: int, overlap: float, find: Callable[[list[Frame]], list[Candidates]]) -> Candidates:
    layout = list(tiles(frame.width, frame.height, size, overlap))
    if len(layout) == 1:
        return find([frame])[0]
    crops = [Frame.of(frame.image[tile.top : tile.bottom, tile.left : tile.right]) for tile in layout]
    for crop in crops:
        crop.pixel_aspect = frame.pixel_aspect
    found = find(crops)
    parts = [_whole_objects(each, tile, frame) for each, tile in zip(found, layout, strict=True)]
    # The suppressor works in the network pixels of the finest tiles.
    finest = found[0].placement
    scale = [finest.width / finest.source_width, finest.height / finest.source_height]
    boxes, *columns = (np.concatenate(column) for column in zip(*(part[:4] for part in parts), strict=True))
    placement = Placement(frame.width, frame.height, 0, 0, frame.width * scale[0], frame.height * scale[1])
    return Candidates(boxes * np.array(scale * 2, np.float32), *columns, placement)


def _whole_objects(found: Candidates, tile: Tile, frame: Frame) -> Candidates:
    """The candidates that this tile is responsible for, in the frame's pixels."""
    boxes = found.placement.to_source(found.boxes) + np.array([tile.left, tile.top] * 2, np.float32)
    margin = MARGIN * max(tile.right - tile.left, tile.bottom - tile.top)
    inner = np.array([tile.left > 0, tile.top > 0, tile.right < frame.width, tile.bottom < frame.height])
    distances = (boxes - np.array(tile[:4])) * [1, 1, -1, -1]
    is_cut = (inner & (distances < margin)).any(axis=1)
    is_large = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) >= tile.smallest
    return found._replace(boxes=boxes).where(~is_cut & is_large)
