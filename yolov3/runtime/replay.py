"""Functions of a fixed input tensor, captured as CUDA graphs."""

import gc
import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from yolov3.base.hardware import no_capture

log = logging.getLogger(__name__)
T = TypeVar("T")

MOST_GRAPHS = 32
BORROWINGS = 2
"""How often a batch size uses a larger one's graph before it gets its own."""
CALLS_TO_REPLACE = 16
"""Once there is no more room, a newcomer runs without a graph this often before it takes another's place."""
QUIET_SECONDS = 2.0


def has_graphs(device: object) -> bool:
    """And so streams and events."""
    return str(device).startswith("cuda")


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Graphs share memory only if they share a stream. A high priority keeps it apart from everyone else's."""
    return torch.cuda.Stream(device, priority=-1)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Destroying an old graph during a capture would spoil the new one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _announced_if_slow(batch: int) -> Iterator[None]:
    notice = threading.Timer(QUIET_SECONDS, log.info, ["Compiling for batch %d; a moment, please", batch])
    notice.start()
    try:
        yield
    finally:
        notice.cancel()


class Replay(Generic[T]):
    """Fill `input`, then call. The outputs are overwritten by the next replay of any graph in the same `pool`."""

    def __init__(self, function: Callable[[Tensor], T], input: Tensor, capture: bool, pool: Any = None) -> None:
        self.input, self._function = input, function
        self._graph = self._capture(pool) if capture and has_graphs(input.device) else None

    def _capture(self, pool: Any) -> torch.cuda.CUDAGraph:
        with no_capture, _announced_if_slow(len(self.input)):
            # Compilation and cuDNN's search must happen before the capture, on the stream that it uses.
            stream = _capture_stream(self.input.device)
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._function(self.input)
            stream.synchronize()
            graph = torch.cuda.CUDAGraph()
            # Other threads go on uploading frames meanwhile, which the default mode forbids.
            with (
                _without_garbage_collection(),
                torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
            ):
                self._outputs = self._function(self.input)
        return graph

    def __call__(self) -> T:
        if self._graph is None:
            return self._function(self.input)
        self._graph.replay()
        return self._outputs


class Replays(Generic[T]):
    """A runner's graphs, by their work and their batch size. They share their memory. For one thread at a time."""

    def __init__(self) -> None:
        self._by_use: dict[tuple[Hashable, int], Replay[T]] = {}
        """The one that has gone unused for longest comes first."""
        self._misses: Counter[tuple[Hashable, int]] = Counter()
        self._pool: Any = None

    def __len__(self) -> int:
        return len(self._by_use)

    def find(self, work: Hashable, size: int, may_borrow: bool) -> Replay[T] | None:
        """The last batch of a run borrows a larger graph, which costs less than compiling and capturing its own."""
        key = work, size
        if (found := self._by_use.pop(key, None)) is None:
            self._misses[key] += 1
            larger = [other for other_work, other in self._by_use if other > size and other_work == work]
            if not (larger and may_borrow and self._misses[key] <= BORROWINGS):
                return None
            found = self._by_use.pop(key := (work, min(larger)))
        self._by_use[key] = found
        return found

    def create(self, work: Hashable, function: Callable[[Tensor], T], input: Tensor, capture: bool) -> Replay[T]:
        """No replay may be under way, since a graph may be destroyed."""
        key = work, len(input)
        if len(self) >= MOST_GRAPHS and self._misses[key] <= CALLS_TO_REPLACE:
            return Replay(function, input, capture=False)
        # A pool ends with its last graph, even one whose capture failed, so the new graph comes before the old goes.
        if not self._by_use and has_graphs(input.device):
            self._pool = torch.cuda.graph_pool_handle()
        created = self._by_use[key] = Replay(function, input, capture, self._pool)
        if len(self) > MOST_GRAPHS:
            del self._by_use[next(iter(self._by_use))]
            self._misses.clear()
        return created
