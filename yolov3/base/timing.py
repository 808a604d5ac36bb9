"""Time spent in each stage of the pipeline."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Stopwatch:
    """Sums seconds by stage, over all threads. Stages overlap, so the sum may pass the wall time."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    def add(self, stage: str, seconds: float) -> None:
        with self._lock:
            self.seconds[stage] += seconds

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(stage, time.perf_counter() - start)

    def each(self, stage: str, items: Iterable[T]) -> Iterator[T]:
        """Times the making of each item."""
        start = time.perf_counter()
        for item in items:
            self.add(stage, time.perf_counter() - start)
            yield item
            start = time.perf_counter()

    def milliseconds_each(self, frames: int) -> dict[str, float]:
        return {stage: 1000 * seconds / max(frames, 1) for stage, seconds in self.seconds.items()}


class _Untimed(Stopwatch):
    def add(self, stage: str, seconds: float) -> None:
        pass


UNTIMED: Stopwatch = _Untimed()
"""For a caller that does not look at the times. On a card, taking them is work that can then be left out."""
