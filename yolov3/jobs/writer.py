"""Writes the events of `detect`, which may come mixed from many sources.

Lines are written at once, and drawing and encoding go on behind. A file's lines stay together, in the order in which
the files began, and it is committed after all its output. A live source's lines go to its segment as they come.
"""

import logging
import os
import shutil
import uuid
from collections import Counter, deque
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import msgspec

from yolov3.analytics.records import event_lines
from yolov3.analytics.stages import Carried
from yolov3.base.threads import Background, usable_cores
from yolov3.boxes.detections import Detections
from yolov3.boxes.followed import Counts, Followed
from yolov3.jobs.job import TaskContext
from yolov3.jobs.ledger import Entry, lines_of
from yolov3.jobs.outputs import Output, Wanted, clear_outputs, move_outputs
from yolov3.jobs.records import FrameRecord, record_of
from yolov3.jobs.segments import LiveLog
from yolov3.jobs.tallies import Tallies
from yolov3.media.frame import Frame
from yolov3.media.position import Position
from yolov3.media.sources import Source
from yolov3.runtime.pipeline import Event, Finished, Opened, Result

log = logging.getLogger(__name__)

SPOOL_BYTES = 2**20
FRAMES_AHEAD = 8


class _Underway:
    """One source, from its first event until it is committed."""

    def __init__(self, source: Source, output: Output, worker: Background, staging: Path | None) -> None:
        self.source, self.output, self.worker = source, output, worker
        self.staging = staging
        """Where the output of a source that has been here before waits until it is known to be the better."""
        self.is_video = self.is_live = self.has_warned = False
        self.frames, self.highest_track = 0, 0
        self.detections: Counter[str] = Counter()
        self.counts: Counts | None = None
        self.line: bytes | None = None
        """A photo's only one."""
        self.spool: SpooledTemporaryFile[bytes] | None = None
        self.finished: Finished | None = None
        self.work: Future[Any] | None = None

    def describe(self, entry: Entry) -> Entry:
        entry.skipped = self.finished.skipped if self.finished else 0
        entry.detections, entry.objects = self.detections, self.counts.objects if self.counts else {}
        entry.counts = self.counts if self.is_video and not self.is_live else None
        return entry

    @property
    def problem(self) -> str | None:
        problems = (self.finished and self.finished.problem, self.output.problem)
        return "; ".join(filter(None, problems)) or None


class Writer:
    def __init__(self, context: TaskContext, wanted: Wanted) -> None:
        self._context, self._wanted, self._part = context, wanted, context.part
        self._journal, self._plan = context.journal, context.plan
        self._for_images = Background(workers := min(usable_cores(), 8), ahead=workers)
        self._active: dict[Source, _Underway] = {}
        self._in_order: deque[_Underway] = deque()
        self._live_log = LiveLog(self._journal.records, context.inference.config.segment) if self._journal else None
        self._tallies = Tallies(context.folder) if self._journal else None

    def position(self, source: Source) -> Position | None:
        """Where an earlier run left this live source."""
        if not (self._live_log and self._journal and self._plan):
            return None
        earlier = self._plan.earlier.get(source.stem)
        if (position := self._live_log.position(source)) or not (earlier and earlier.length):
            return position
        # Release 0.1.0 stored no position. Its last line was written when the file last changed.
        with self._journal.records.open("rb") as records:
            last = msgspec.json.decode(deque(lines_of(earlier, records), 1)[0], type=FrameRecord)
        return Position(last.frame, last.time or 0.0, self._journal.records.stat().st_mtime)

    def carried(self, source: Source) -> Carried:
        """What a live source's tracks and totals go on from."""
        if not (self._tallies and source in self._active and (underway := self._active[source]).is_live):
            return Carried()
        return Carried(self._tallies.counts.get(source.name), underway.highest_track + 1)

    def handle(self, event: Event[Detections]) -> None:
        underway = self._active.get(event.source) or self._begin(event)
        if isinstance(event, Result):
            self._add(underway, event.frame, event.value)
        elif isinstance(event, Finished):
            self._finish(underway, event)
        self._commit_what_is_ready()

    def _begin(self, event: Event[Detections]) -> _Underway:
        source, feed = event.source, event.feed if isinstance(event, Opened) else None
        is_live = bool(feed and feed.is_live)
        staging = None
        if self._journal and self._plan and source.stem in self._plan.earlier and not is_live:
            staging = self._journal.scratch / uuid.uuid4().hex
        output = Output(source, staging or self._context.folder, self._wanted, feed, is_live)
        worker = Background(1, FRAMES_AHEAD) if feed else self._for_images
        underway = self._active[source] = _Underway(source, output, worker, staging)
        underway.is_video, underway.is_live = bool(feed), is_live
        if feed and self._journal and not staging:
            self._journal.claim(msgspec.structs.replace(self._part.blank_entry(source), is_live=is_live))
        if is_live:
            underway.highest_track = position.track if (position := self.position(source)) else 0
        else:
            self._commit_what_is_ready(wait=bool(feed))
            self._in_order.append(underway)
        return underway

    def _add(self, underway: _Underway, frame: Frame, found: Detections) -> None:
        tag = ""
        with self._context.clock("write"):
            record = record_of(underway.source.name, frame, found)
            events = event_lines(record.source, frame, found)
            underway.frames += 1
            underway.detections.update(found.labels)
            underway.counts = found.counts if isinstance(found, Followed) else None
            if underway.is_live:
                tag, events = self._add_live(underway, frame, record, events), []
            else:
                self._add_line(underway, msgspec.json.encode(record))
                if self._tallies and not underway.staging:
                    self._tallies.add_events(events)
        if events or self._wanted.has_files:
            underway.work = underway.worker.submit(
                self._write_files, underway.output, frame, found, record, events, tag
            )

    def _write_files(self, output: Output, *what: Any) -> None:
        with self._context.clock("draw and encode" if self._wanted.render else "write"):
            output.add(*what)

    def _add_line(self, underway: _Underway, line: bytes) -> None:
        if not underway.is_video:
            underway.line = line
        elif not underway.staging and underway is self._in_order[0]:
            self._empty_spool(underway)
            self._part.write(line)
        else:
            underway.spool = underway.spool or SpooledTemporaryFile(SPOOL_BYTES, dir=str(self._context.folder))  # noqa: SIM115
            underway.spool.write(line + b"\n")

    def _empty_spool(self, underway: _Underway) -> None:
        spool, underway.spool = underway.spool, None
        if spool:
            with spool:
                spool.seek(0)
                for line in spool:
                    self._part.write(line[:-1])

    def _add_live(self, underway: _Underway, frame: Frame, record: FrameRecord, events: list[bytes]) -> str:
        """Returns the tag of the frame's segment."""
        assert self._live_log and self._tallies and frame.time is not None and frame.wall_time is not None
        if self._live_log.turn_if_due():
            # Of all the sources, so that the segment of one that has stalled is finished too.
            for each in (each for each in self._active.values() if each.is_live):
                each.worker.submit(each.output.end_video)
        underway.highest_track = max([underway.highest_track, *(each.track or 0 for each in record.detections)])
        position = Position(frame.index, frame.time, frame.wall_time, underway.highest_track)
        self._live_log.write(underway.source, msgspec.json.encode(record), position)
        self._part.live_frames += 1
        self._tallies.add_events(events)
        if underway.counts:
            self._tallies.set_counts(record.source, underway.counts)
        if underway.output.problem and not underway.has_warned:
            underway.has_warned = True
            log.warning("%s: %s", record.source, underway.output.problem)
        assert self._live_log.segment
        return self._live_log.segment.tag

    def _finish(self, underway: _Underway, event: Finished) -> None:
        underway.finished = event
        if underway.is_video:
            underway.work = underway.worker.submit(underway.output.close, True)
        if underway.is_live:
            underway.worker.close()
            self._commit_live(underway)

    def _commit_live(self, underway: _Underway) -> None:
        del self._active[underway.source]
        entry = underway.describe(self._part.blank_entry(underway.source, underway.problem))
        entry.frames, entry.is_live = underway.frames, True
        self._part.commit(entry)

    def _commit_what_is_ready(self, wait: bool = False) -> None:
        while self._in_order and (first := self._in_order[0]).finished:
            if first.work and not (wait or first.work.done() or first.is_video):
                return
            if first.work:
                first.work.result()
            if first.is_video:
                first.worker.close()
            first.output.close()
            self._commit(self._in_order.popleft())

    def _commit(self, underway: _Underway) -> None:
        source = underway.source
        del self._active[source]
        if underway.staging and self._plan:
            attempt = msgspec.structs.replace(self._part.blank_entry(source, underway.problem), frames=underway.frames)
            if attempt.displaces(self._plan.earlier[source.stem]):
                clear_outputs(self._context.folder, source.stem, self._plan.stems)
                self._publish(underway.staging, underway.output)
            shutil.rmtree(underway.staging, ignore_errors=True)
        if underway.line:
            self._part.write(underway.line)
        self._empty_spool(underway)
        self._part.commit(underway.describe(self._part.entry(source, underway.problem)))

    def _publish(self, staging: Path, output: Output) -> None:
        with output.failing_alone():
            if os.path.isdir(staging):
                move_outputs(staging, self._context.folder)

    def close(self) -> None:
        """Also after an interruption: every file is left whole, and what is finished is committed."""
        with ExitStack() as closing:
            if self._live_log and self._tallies:
                closing.callback(self._live_log.close)
                closing.callback(self._tallies.close)
            for underway in self._active.values():
                if underway.spool:
                    closing.callback(underway.spool.close)
                if underway.is_live:
                    closing.callback(self._commit_live, underway)
                closing.callback(underway.output.close)
                if underway.is_video:
                    closing.callback(underway.worker.close)
            closing.callback(self._for_images.close)
            self._commit_what_is_ready(wait=True)
