"""Memory that is used again and again, since the system is slow to hand out new pages."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

ALIGNMENT = 64


def whole_lines(size: int) -> int:
    """Rounds bytes up to cache lines."""
    return size + -size % ALIGNMENT


def aligned_bytes(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class Workspaces:
    """One for each caller at a time, whatever its input's size. It takes no lock, which a fork could leave held."""

    def __init__(self) -> None:
        self._idle: list[np.ndarray] = []

    @contextmanager
    def borrowed(self, size: int) -> Iterator[np.ndarray]:
        """After an interruption it is not lent again, since other threads may still be writing to it."""
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = aligned_bytes(size)
        if len(memory) < size:
            memory = aligned_bytes(size)
        yield memory
        self._idle.append(memory)
