"""Brings a batch's kept boxes to their sources' pixels on the card, so that the host only has to copy them."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from yolov3.boxes import placement
from yolov3.formula.triton_xp import Value, compiled
from yolov3.media.gpu_resize import ACROSS, DOWN, ENTRY_WORDS, extent
from yolov3.suppress.kernels import ROW

moved = compiled(placement.moved)


@triton.jit(do_not_specialize=["room"])
def _deliver(
    kept: Value, has_nan: Value, table: Value, out: Value, room: Value, CLASSES: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    image = tl.program_id(1).to(tl.int64)
    kept += image * (room + 1) * ROW
    out += image * (room + 1) * ROW
    words = out.to(tl.pointer_type(tl.int64))
    count = tl.load(kept).to(tl.int32, bitcast=True)
    if tl.program_id(0) == 0:
        tl.store(words, count.to(tl.int64))
        tl.store(words + 1, tl.load(has_nan + image).to(tl.int64))
    place = 1 + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_box, row = place <= tl.minimum(count, room), place * ROW
    for side in tl.static_range(4):
        stored, start, length = extent(table + image * ENTRY_WORDS + (DOWN if side % 2 else ACROSS))
        size, scaled = stored.to(tl.float32), tl.maximum(length, 1).to(tl.float32)
        value = moved(tl.load(kept + row + side, mask=is_box, other=0.0), start, tl.div_rn(size, scaled))
        tl.store(out + row + side, tl.clamp(value, 0.0, size, tl.PropagateNan.ALL), mask=is_box)
    tl.store(out + row + 4, tl.load(kept + row + 4, mask=is_box, other=0.0), mask=is_box)
    key = tl.load(kept + row + 5, mask=is_box, other=0.0).to(tl.int32, bitcast=True)
    tl.store(words + place * (ROW // 2) + 3, (key % CLASSES).to(tl.int64), mask=is_box)


def deliver(kept: Tensor, has_nan: Tensor, table: Tensor, classes: int) -> Tensor:
    """For `Delivered`, from what `suppress_pool` gave and the table that the pictures were resized by."""
    out, room, block = torch.empty_like(kept), kept.shape[1] - 1, 256
    _deliver[triton.cdiv(room, block), len(kept)](kept, has_nan, table, out, room, CLASSES=classes, BLOCK=block)
    return out


class Delivered:
    """The same on the host. An image's first row holds its count and whether there was NaN, as 64-bit integers.
    Each further row holds a box and a score, and ends with a class."""

    def __init__(self, rows: np.ndarray, limit: int | None) -> None:
        self._rows, self._words, self._limit = rows, rows.view(np.int64), limit

    def header(self, image: int) -> tuple[int, int]:
        """The count passes the room that there was, if more is needed."""
        count, limit = self._words.item(image, 0, 0), self._limit
        return limit if limit and count > limit else count, self._words.item(image, 0, 1)

    def best(self, image: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Copies of the boxes, the scores and the class ids."""
        rows, kept = self._rows, slice(1, 1 + count)
        return rows[image, kept, :4].copy(), rows[image, kept, 4].copy(), self._words[image, kept, 3].copy()
