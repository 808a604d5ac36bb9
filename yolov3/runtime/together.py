"""Detects in many sources at once: every live one in a lane of its own, and the others in their order."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING

from yolov3.base.errors import UnreadableSource
from yolov3.base.threads import batched, usable_cores
from yolov3.base.timing import Stopwatch
from yolov3.boxes.detections import Detections
from yolov3.media.byte_streams import Unreachable
from yolov3.media.frame import Frame
from yolov3.media.sources import Source
from yolov3.postprocess.selection import Selection
from yolov3.runtime.batcher import Batcher
from yolov3.runtime.inference import Inference
from yolov3.runtime.lanes import POLL, Lanes
from yolov3.runtime.pipeline import Event, Item, Pipeline, Read, Reading, Result
from yolov3.runtime.runner import Runner

if TYPE_CHECKING:
    from yolov3.runtime.pipeline import Outcome

Events = Generator[Event[Detections]]

MOST_SCOUTS = 32
"""So many web addresses are tried at the start, in case they are cameras. Any more wait for their turn."""
IDLE_SECONDS = 20
"""A download that has waited longer than this for its turn is started anew, since servers drop idle connections."""
VIDEOS_IN_A_ROUND = 64
"""Bounds how many videos can finish, and wait with their lines, behind a long one."""
AHEAD = 8


def videos_at_once(inference: Inference) -> int:
    """One decoder and one encoder cannot feed a card or many cores. On a few cores the network needs them all."""
    cores_each = 8 if inference.engine.device == "cpu" else 2
    return min(max(usable_cores() // cores_each, 1), 8)


def detect_together(
    inference: Inference, sources: Sequence[Source], selection: Selection, clock: Stopwatch, reading: Reading
) -> Events:
    run = _Run(inference, selection, clock, reading)
    with closing(run):
        yield from reading.passed_on(run.events(sources))


class _Run:
    def __init__(self, inference: Inference, selection: Selection, clock: Stopwatch, reading: Reading) -> None:
        self._inference, self._selection, self._clock, self._reading = inference, selection, clock, reading
        self._config = inference.config
        self._closing = ExitStack()
        self._batcher: Batcher | None = None
        self._lanes: Lanes[Event[Detections]] = Lanes(reading.stop)
        self._scouted: dict[Source, Future[tuple[float, Outcome | None]]] = {}

    def events(self, sources: Sequence[Source]) -> Iterator[Event[Detections]]:
        remote = [source for source in sources if not source.is_file or source.is_playlist]
        if not remote:
            return self._closing.enter_context(closing(self._in_order(sources)))
        self._start_batcher()
        self._closing.callback(self._lanes.join)
        # Only the content tells whether a web address is live. Anything else that is no file is taken to be.
        unsure = [source for source in remote if (source.is_http or source.is_file) and not source.camera]
        scouted = sorted(unsure, key=lambda source: source.is_image)[:MOST_SCOUTS]
        self._scouted = {source: Future() for source in scouted}
        surely_live = dict.fromkeys(remote).keys() - set(unsure)
        for source in scouted:
            self._lanes.add(self._scout(source, self._scouted[source]))
        for source in filter(surely_live.__contains__, remote):
            self._lanes.add(self._watch(source))
        self._lanes.add(self._in_order([source for source in sources if source not in surely_live]), AHEAD)
        return iter(self._lanes)

    def close(self) -> None:
        self._reading.stop.set()
        with closing(self._batcher) if self._batcher else ExitStack():
            self._closing.close()

    def _start_batcher(self) -> None:
        from yolov3.media.yuv import blank_video_frame

        if not self._batcher:
            # Each lane bounds what it submits.
            self._batcher = Batcher(self._inference, 2**31, self._selection, self._clock)
            self._batcher.warm_up()
            self._inference.detect([blank_video_frame()], self._selection)  # No camera should wait for a first pass.

    def _in_order(self, sources: Sequence[Source]) -> Events:
        def work(runner: Runner, frames: list[Frame]) -> list[Detections]:
            return self._inference.detect(frames, self._selection, runner, self._clock)

        pipeline = Pipeline(work, self._inference.runner, self._config, self._clock, self._reading)
        at_once = videos_at_once(self._inference) if self._reading.may_interleave else 1
        for are_videos, group in groupby(sources, lambda each: at_once > 1 and each.is_file and not each.is_image):
            for part in batched(group, VIDEOS_IN_A_ROUND) if are_videos else [group]:
                if isinstance(part, list) and len(part) > 1:
                    yield from self._side_by_side(part, at_once)
                else:
                    yield from pipeline.run_on(part, self._open_in_turn)

    def _side_by_side(self, videos: list[Source], at_once: int) -> Events:
        waiting, turn = iter(videos), threading.Lock()

        def play_some() -> Events:
            while True:
                with ExitStack() as playing:
                    # The first event is handed over before the next video is taken, so they begin in order.
                    with turn:
                        if (source := next(waiting, None)) is None:
                            return
                        if (opened := self._open_in_turn(source)) is None:
                            continue
                        events = playing.enter_context(closing(self._play(source, opened)))
                        yield from islice(events, 1)
                    yield from events

        self._start_batcher()
        lanes: Lanes[Event[Detections]] = Lanes(stop := threading.Event())
        try:
            for _ in range(min(at_once, len(videos))):
                lanes.add(play_some(), AHEAD)
            yield from lanes
        finally:
            stop.set()
            lanes.join()

    def _open_in_turn(self, source: Source) -> "Outcome | None":
        """None for a source that has got a lane of its own."""
        if scouted := self._scouted.pop(source, None):
            while not wait([scouted], POLL).done:
                if self._reading.stop.is_set():
                    return None
            since, opened = scouted.result()
            if (
                opened is None
                or isinstance(opened, Frame | UnreadableSource)
                or time.monotonic() - since < IDLE_SECONDS
            ):
                return opened
            opened.close()
        opened = self._reading.open(source, self._config)
        # Of a long list of photos on a server that is down, not each is tried again.
        is_lost_photo = source.is_image and isinstance(opened, Unreachable)
        if (source.is_file and not source.is_playlist) or is_lost_photo or not _needs_a_lane(opened):
            return opened
        self._lanes.add(self._watch(source, opened))
        return None

    def _scout(self, source: Source, report: "Future[tuple[float, Outcome | None]]") -> Events:
        opened = self._reading.open(source, self._config)
        needs_a_lane = _needs_a_lane(opened)
        report.set_result((time.monotonic(), None if needs_a_lane else opened))
        if needs_a_lane:
            yield from self._watch(source, opened)

    def _watch(self, source: Source, opened: "Outcome | None" = None) -> Events:
        """A source that is down is tried again, as one that is lost later would be."""
        from yolov3.media.live import Attempts

        open_it = partial(self._reading.open, source, self._config)
        opened = open_it() if opened is None else opened
        attempts = Attempts(source, self._config, self._reading.stop)
        while isinstance(opened, Unreachable) and attempts.wait_for_next(str(opened)):
            opened = open_it()
        yield from self._play(source, opened)

    def _play(self, source: Source, opened: "Outcome") -> Events:
        """A live source has one frame under way, since a queue would be delay."""
        assert self._batcher
        ahead = 0 if getattr(opened, "is_live", False) else self._inference.runner.batch + 1
        under_way: deque[tuple[Item, Future[Detections] | None]] = deque()
        with closing(self._reading.items(source, opened, self._config, self._clock, 2)) as items:
            for item in items:
                future = self._batcher.submit(item.frame, caller=source) if isinstance(item, Read) else None
                under_way.append((item, future))
                while len(under_way) > (ahead if future else 0):
                    yield from self._settled(*under_way.popleft())

    def _settled(self, item: Item, future: Future[Detections] | None) -> Iterator[Event[Detections]]:
        if not isinstance(item, Read):
            yield item
        elif future:
            try:
                found = future.result()
            except UnreadableSource as error:
                self._reading.given_up[item.source] = str(error)
            else:
                yield Result(*item, found)


def _needs_a_lane(opened: "Outcome") -> bool:
    """Whether it is live, or may be once it can be reached."""
    return isinstance(opened, Unreachable) or getattr(opened, "is_live", False)
