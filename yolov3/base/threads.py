"""Bounded, ordered concurrency. A failure reaches the caller, and leaving early frees the threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice, repeat
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """The cores that this process may really use: its affinity, its container's quota and `$OMP_NUM_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    with suppress(KeyError, ValueError):
        cores = min(cores, int(os.environ["OMP_NUM_THREADS"]))
    return max(cores, 1)


def parallel_map(
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int,
    ahead: int,
    is_quick: Callable[[T], bool] = lambda item: False,
) -> Generator[R]:
    """`map` on threads, in order, with at most `ahead` results waiting. A quick item stays on the caller's thread."""
    pool = ThreadPoolExecutor(workers, thread_name_prefix="yolov3")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            if is_quick(item):
                while pending:
                    yield pending.popleft().result()
                yield function(item)
            else:
                pending.append(pool.submit(function, item))
                if len(pending) > ahead:
                    yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterable[T], ahead: int) -> Generator[T]:
    """Advances `items` on a thread of its own."""
    end: Any = object()
    results = parallel_map(lambda iterator: next(iterator, end), repeat(iter(items)), 1, ahead)
    try:
        while (item := next(results)) is not end:
            yield item
    finally:
        results.close()


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


class Background:
    """Runs calls on threads while the caller goes on; with one worker, in order."""

    def __init__(self, workers: int, ahead: int) -> None:
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="yolov3")
        self._pending: deque[Future[Any]] = deque()
        self._ahead = ahead

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._wait(self._ahead)
        self._pending.append(self._pool.submit(function, *arguments))
        return self._pending[-1]

    def _wait(self, leave: int) -> None:
        while self._pending and (len(self._pending) > leave or self._pending[0].done()):
            self._pending.popleft().result()

    def close(self) -> None:
        try:
            self._wait(0)
        finally:
            self._pool.shutdown(cancel_futures=True)
