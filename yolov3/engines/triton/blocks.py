"""Chooses the block of a convolution's output that one program computes, by a rule.

The rule is fitted to timings on an H100; searching at start-up would take minutes.
"""

from math import ceil
from typing import Any, NamedTuple

import torch

from yolov3.base.hardware import capability


class Card(NamedTuple):
    capability: tuple[int, int]
    processors: int
    shared_memory: int
    """Bytes that one program may use."""

    @classmethod
    def of(cls, device: str) -> "Card":
        if device == "cpu":
            return H100
        found: Any = torch.cuda.get_device_properties(device)
        return cls(capability(device), found.multi_processor_count, found.shared_memory_per_block_optin)


H100 = Card((9, 0), 132, 232_448)


class Block(NamedTuple):
    pixels: int
    filters: int
    depth: int
    """In bytes in the tables here; in elements once chosen."""
    warps: int
    stages: int


LARGEST = Block(128, 256, 128, 8, 4)
# From the most reuse to the most programs, for layers of up to 32, up to 64 and more filters.
FEW_FILTERS = (Block(128, 32, 128, 4, 2), Block(64, 32, 128, 4, 6))
SOME_FILTERS = (Block(128, 64, 128, 4, 3), Block(64, 64, 128, 4, 6), Block(64, 32, 256, 4, 5))
MANY_FILTERS = (Block(128, 128, 128, 8, 3), Block(64, 128, 128, 4, 4), *SOME_FILTERS[1:])
FP32 = (Block(128, 64, 64, 8, 3), Block(64, 64, 64, 4, 4), Block(64, 32, 128, 4, 4))
"""Each value is held as two TF32 halves, and a larger or deeper block would spill registers."""


def choose_block(pixels: int, filters: int, size: int, deepest: int, element_bytes: int, card: Card) -> Block:
    """For an output of `pixels` x `filters`. `deepest` is the largest depth, in elements, that divides the work."""

    def programs(block: Block) -> int:
        return ceil(pixels / block.pixels) * ceil(filters / block.filters)

    def waves(block: Block) -> int:
        return ceil(programs(block) / card.processors)

    choices: tuple[Block, ...] = FEW_FILTERS if filters <= 32 else SOME_FILTERS if filters <= 64 else MANY_FILTERS
    if element_bytes == 4:
        choices = FP32[-1:] if filters <= 32 else FP32
    if filters % 4:
        # Such outputs, as of a head with 255 filters, are stored value by value. A larger block would spill registers.
        choices = tuple(each for each in choices if each.pixels * each.filters <= 64 * 64)
    block = next((each for each in choices if programs(each) >= 0.6 * card.processors), choices[-1])
    # The largest block does twice the work in about 1.8 times the time, if its last wave is not mostly idle.
    if (
        block == MANY_FILTERS[0]
        and card.capability == (9, 0)
        and size > 1
        and filters % 256 == 0
        and 1.8 * waves(LARGEST) < waves(block)
    ):
        block = LARGEST
    if block == SOME_FILTERS[-1] and size == 1 and deepest <= 512:
        block = FEW_FILTERS[-1]
    depth = min(block.depth // element_bytes, deepest)
    if block == SOME_FILTERS[0] and depth * element_bytes < block.depth:
        # With Ada's matrix instructions, the taller block spills registers inside its loop.
        is_roomy_fp8 = card.capability == (9, 0) and element_bytes == 1 and waves(block) > 8
        block = block._replace(pixels=256) if is_roomy_fp8 else block._replace(stages=4)
    stage_bytes = (block.pixels + block.filters) * depth * element_bytes
    return block._replace(depth=depth, stages=max(min(block.stages, card.shared_memory // stage_bytes), 1))
