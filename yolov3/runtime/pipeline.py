"""The one streaming pipeline behind every command: reading, inference and the consumer overlap, in bounded memory."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from yolov3.base.errors import UnreadableSource
from yolov3.base.threads import batched, parallel_map, read_ahead
from yolov3.base.timing import Stopwatch
from yolov3.config import Config
from yolov3.media.byte_streams import WholeFile, small_file
from yolov3.media.frame import Frame
from yolov3.media.opening import open_source
from yolov3.media.position import Position
from yolov3.media.sources import Source
from yolov3.runtime.runner import Runner

if TYPE_CHECKING:
    from yolov3.media.camera import Camera
    from yolov3.media.live import Live
    from yolov3.media.video import Video

    Outcome = Frame | Video | Camera | UnreadableSource
    """Of opening a source."""

log = logging.getLogger(__name__)
T = TypeVar("T")

PHOTOS_READ_AT_ONCE = 32
SLOW_READING = 0.0003
"""Seconds a photo, from which on threads read ahead. Below it, handing Python's lock to and fro costs more than they
save. A cached photo of COCO's size takes a fifth of this."""
BATCH_PIXELS = 32 * 1920 * 1080
"""A batch is closed at this many source pixels, so that huge photos do not fill the memory."""
MOST_NOTES = 5


class Opened(NamedTuple):
    """Comes before the frames of a video or a stream."""

    source: Source
    feed: "Video | Live"


@dataclass(slots=True)
class Result(Generic[T]):
    source: Source
    frame: Frame
    value: T


class Finished(NamedTuple):
    """Comes once for every source, after its frames."""

    source: Source
    problem: str | None = None
    skipped: int = 0


class Read(NamedTuple):
    source: Source
    frame: Frame


Event = Opened | Result[T] | Finished
Item = Opened | Read | Finished


@dataclass
class Reading:
    """What the consumer of one pass asks of the readers."""

    keeps_sound: bool = False
    takes_live: bool = True
    may_interleave: bool = False
    """Whether the frames of several video files may come mixed. The files still begin in their order."""
    before_opening: Callable[[Source, WholeFile | None], object] = lambda source, file: None
    position: Callable[[Source], Position | None] = lambda source: None
    """Where an earlier run left a live source."""
    given_up: dict[Source, str] = field(default_factory=dict)
    """Sources of which no more is wanted, with the reason."""
    stop: threading.Event = field(default_factory=threading.Event)
    is_slow: bool = False
    """Whether the latest photos were slow to read."""
    _noted: set[Source] = field(default_factory=set)

    def open(self, source: Source, config: Config, file: WholeFile | None = None) -> "Outcome":
        """Give the `file` if it has been read already."""
        self.before_opening(source, file)
        try:
            return open_source(source, config, file.data if file else b"")
        except UnreadableSource as error:
            return error

    def open_photos(self, photos: list[Source], config: Config) -> "list[Outcome]":
        began = time.perf_counter()
        outcomes = [self.open(source, config, small_file(source.location)) for source in photos]
        self.is_slow = time.perf_counter() - began > SLOW_READING * len(photos)
        return outcomes

    def items(self, source: Source, opened: "Outcome", config: Config, clock: Stopwatch, ahead: int) -> Generator[Item]:
        """All that one source gives. A video is decoded `ahead` frames in advance."""
        if isinstance(opened, UnreadableSource):
            yield Finished(source, str(opened))
        elif isinstance(opened, Frame):
            yield Read(source, opened)
            yield Finished(source)
        elif opened.is_live and not self.takes_live:
            opened.close()
            yield Finished(source, "a live source cannot be shared among workers; run it in one process")
        else:
            feed = self._feed(source, opened, config)
            frames = feed.frames() if opened.is_live else read_ahead(clock.each("read", feed.frames()), ahead)
            with closing(feed), closing(frames):
                yield Opened(source, feed)
                for frame in frames:
                    if source in self.given_up:
                        break
                    yield Read(source, frame)
            yield Finished(source, feed.problem, getattr(feed, "skipped", 0))

    def _feed(self, source: Source, opened: "Video | Camera", config: Config) -> "Video | Live":
        from yolov3.media.live import Live
        from yolov3.media.video import Video

        if isinstance(opened, Video) and not opened.is_live:
            if self.keeps_sound:
                opened.keep_sound()
            return opened
        return Live(source, opened, config, self.stop, self.position(source))

    def passed_on(self, events: Iterable[Event[T]]) -> Iterator[Event[T]]:
        """The events as the consumer is to see them: without the frames of a source that has been given up."""
        for event in events:
            if isinstance(event, Finished) and event.source in self.given_up:
                yield event._replace(problem=self.given_up.pop(event.source))
            elif not isinstance(event, Result):
                yield event
            elif event.source not in self.given_up:
                self._pass_note_on(event.source, event.frame.note)
                yield event

    def _pass_note_on(self, source: Source, note: str | None) -> None:
        if note and len(self._noted) <= MOST_NOTES and source not in self._noted:
            self._noted.add(source)
            more = "; this is not said for any further source" if len(self._noted) > MOST_NOTES else ""
            log.warning("%s: %s%s", source.name, note, more)


@dataclass(frozen=True)
class Pipeline(Generic[T]):
    """Applies `work` to the frames of some sources, in batches. Events come in source order."""

    work: Callable[[Runner, list[Frame]], list[T]]
    runner: Runner
    config: Config
    clock: Stopwatch
    reading: Reading = field(default_factory=Reading)

    def run(self, sources: Iterable[Source]) -> Generator[Event[T]]:
        with closing(self.run_on(sources, lambda source: self.reading.open(source, self.config))) as events:
            yield from self.reading.passed_on(events)

    def run_on(self, sources: Iterable[Source], open_one: Callable[[Source], "Outcome | None"]) -> Generator[Event[T]]:
        """`open_one` opens all but the image files, and returns None for a source that is handled elsewhere. The events
        must be `passed_on`."""
        with closing(self._items(sources, open_one)) as items:
            yield from self._infer(items)

    def _items(self, sources: Iterable[Source], open_one: Callable[[Source], "Outcome | None"]) -> Generator[Item]:
        def open_some(part: tuple[bool, list[Source]]) -> "Iterable[tuple[Source, Outcome | None]]":
            are_photos, some = part
            with self.clock("read"):
                outcomes = self.reading.open_photos(some, self.config) if are_photos else list(map(open_one, some))
            return zip(some, outcomes, strict=True)

        # Handing each photo to a thread by itself would cost more than a GPU's work on it.
        at_once = min(self.runner.batch, PHOTOS_READ_AT_ONCE)
        groups = groupby(sources, lambda source: source.is_image and source.is_file)
        parts = ((photos, some) for photos, group in groups for some in batched(group, at_once if photos else 1))
        all_opened = parallel_map(open_some, parts, 2, 2, is_quick=lambda part: part[0] and not self.reading.is_slow)
        with closing(all_opened):
            for source, opened in chain.from_iterable(all_opened):
                if opened is not None:
                    yield from self.reading.items(source, opened, self.config, self.clock, self.runner.batch + 2)

    def _infer(self, items: Iterable[Item]) -> Generator[Event[T]]:
        batches = self._batches(items)
        first = list(islice(batches, 2))
        has_many = len(first) > 1 and any(isinstance(item, Read) for item in first[1])
        runner, workers = self.runner.for_throughput if has_many else (self.runner, 1)
        processed = parallel_map(
            lambda batch: self._process(runner, batch), chain(first, batches), workers, workers + 1
        )
        with closing(processed):
            for batch in processed:
                yield from batch

    def _process(self, runner: Runner, batch: list[Item]) -> list[Event[T]]:
        reads = [item for item in batch if isinstance(item, Read)]
        with self.clock("read"):
            stills = [read.frame for read in reads if read.frame.time is None]
            self.runner.decode_files(stills)
            reads = [read for read in reads if read.frame.time is not None or self._decodes(read)]
        try:
            values = self.work(runner, [read.frame for read in reads]) if reads else []
        except UnreadableSource:
            reads = [read for read in reads if self._decodes(read)]
            values = self.work(runner, [read.frame for read in reads]) if reads else []
        results = {id(read): Result(*read, value) for read, value in zip(reads, values, strict=True)}
        events = (results.get(id(item)) if isinstance(item, Read) else item for item in batch)
        return [event for event in events if event is not None]

    def _decodes(self, read: Read) -> bool:
        try:
            if read.frame.tensor is None:
                _ = read.frame.image
        except UnreadableSource as error:
            self.reading.given_up[read.source] = str(error)
            return False
        return True

    def _batches(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        size = 1 if self.config.tile else self.runner.batch
        batch, frames, pixels = [], 0, 0
        for item in items:
            batch.append(item)
            if isinstance(item, Read):
                frames, pixels = frames + 1, pixels + item.frame.width * item.frame.height
            if frames >= size or pixels >= BATCH_PIXELS or len(batch) > 4 * size + 64:
                yield batch
                batch, frames, pixels = [], 0, 0
        if batch:
            yield batch
