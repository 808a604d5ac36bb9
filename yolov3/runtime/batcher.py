"""Batches single frames from many callers, such as cameras or HTTP requests."""

import threading
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future
from typing import NamedTuple

from yolov3.base.errors import Yolov3Error
from yolov3.base.timing import UNTIMED, Stopwatch
from yolov3.boxes.detections import Detections
from yolov3.media.frame import Frame
from yolov3.postprocess.selection import Selection
from yolov3.runtime.inference import Inference, Query
from yolov3.runtime.runner import Runner
from yolov3.suppress import Suppressor

MOST_WAITING = 256


class QueueFull(Yolov3Error):
    """As many frames are waiting as may."""


class _Request(NamedTuple):
    frame: Frame
    query: Query
    future: Future[Detections]


class Batcher:
    """A free worker takes whatever is waiting at once, so a lone caller is never delayed and batches grow with the
    load. Callers take turns, a frame each. Close it to free its threads."""

    def __init__(
        self,
        inference: Inference,
        most_waiting: int = MOST_WAITING,
        selection: Selection | None = None,
        clock: Stopwatch = UNTIMED,
    ) -> None:
        """`selection` is for the frames that bring none. On a card it is the one that runs in a CUDA graph."""
        self._inference, self._most_waiting = inference, most_waiting
        self._usual = Query(selection or inference.selection, inference.config.suppressor)
        self._clock = clock
        self._queues: dict[Hashable, deque[_Request]] = {}
        """By caller, in the order of their turns."""
        self._changed = threading.Condition()
        self._is_closed = False
        self._under_way = 0
        self.waiting = 0
        """How many frames no worker has taken yet."""
        self._shared_runner, workers = inference.runner.for_throughput
        self._workers = [threading.Thread(target=self._work, name="yolov3", daemon=True) for _ in range(workers)]
        for worker in self._workers:
            worker.start()

    def warm_up(self) -> None:
        """Loads and compiles now what the first frames would otherwise wait for."""
        self._inference.prepare(self._inference.runner, [self._usual.selection], 1)
        self._inference.prepare(self._shared_runner, [self._usual.selection], self._shared_runner.batch)

    def submit(
        self, frame: Frame, selection: Selection | None = None, rule: Suppressor | None = None, caller: Hashable = None
    ) -> Future[Detections]:
        """Never blocks. A future that is cancelled while it waits costs nothing, and a failure reaches only its own."""
        request = _Request(frame, Query(selection or self._usual.selection, rule or self._usual.rule), Future())
        with self._changed:
            if self._is_closed:
                raise Yolov3Error("the detector has been shut down, and takes no more frames")
            if self.waiting >= self._most_waiting:
                raise QueueFull(f"{self.waiting:,} frames are waiting already")
            self._queues.setdefault(caller, deque()).append(request)
            self.waiting += 1
            self._changed.notify()
        return request.future

    def close(self) -> None:
        """Finishes the frames that were submitted."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _work(self) -> None:
        while self._do_a_batch():
            pass

    def _do_a_batch(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self.waiting or self._is_closed)
            if not self.waiting:
                return False
            batch = [self._take_a_turn() for _ in range(min(self.waiting, self._shared_runner.batch))]
            # Alone, a batch gets all the cores. With company, each gets its own share of them.
            runner = self._shared_runner if self.waiting or self._under_way else self._inference.runner
            self._under_way += 1
        batch = [request for request in batch if request.future.set_running_or_notify_cancel()]
        outcomes = self._outcomes(runner, batch) if batch else []
        # Before any caller hears, since its next frame must not take this batch for company.
        with self._changed:
            self._under_way -= 1
        for request, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, Exception):
                request.future.set_exception(outcome)
            else:
                request.future.set_result(outcome)
        return True

    def _take_a_turn(self) -> _Request:
        caller = next(iter(self._queues))
        queue = self._queues.pop(caller)
        request = queue.popleft()
        if queue:
            self._queues[caller] = queue
        self.waiting -= 1
        return request

    def _outcomes(self, runner: Runner, batch: list[_Request]) -> list[Detections | Exception]:
        frames, queries = [request.frame for request in batch], [request.query for request in batch]
        try:
            if all(query == self._usual for query in queries):
                return [*self._inference.detect(frames, self._usual.selection, runner, self._clock)]
            return [*self._inference.answer(frames, queries, runner, self._clock)]
        except Exception as error:
            if len(batch) == 1:
                return [error]
        # One by one, to find whose failure it is.
        return [outcome for request in batch for outcome in self._outcomes(runner, [request])]
