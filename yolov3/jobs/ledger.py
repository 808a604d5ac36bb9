"""A file of record lines, and its ledger, which gains an entry for each source once all its output is written."""

import io
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from yolov3.base.cache import stamp_of
from yolov3.boxes.followed import Counts
from yolov3.media.byte_streams import WholeFile
from yolov3.media.sources import Source

REMOTE, PIPE, MISSING = "remote", "pipe", "missing"
LIVE_MARK = b'"wall_time":'
"""Only a live source's lines hold this. They belong to no entry, and may lie anywhere among the others."""
SAMPLE_BYTES = 2**13


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    key: str
    name: str
    stem: bytes
    stamp: str
    offset: int
    length: int
    frames: int
    problem: str | None = None
    skipped: int = 0
    detections: dict[str, int] = {}
    objects: dict[str, int] = {}
    counts: Counts | None = None
    fingerprint: int = 0
    is_live: bool = False

    @property
    def identity(self) -> int:
        """A source keeps its stem wherever it is moved. A hash, since there may be millions."""
        return hash((self.stem or self.key, self.is_live))

    def displaces(self, earlier: "Entry") -> bool:
        """A failed attempt never takes the place of records that are as good or better."""
        is_no_better = not self.frames or (self.stamp == earlier.stamp and self.frames < earlier.frames)
        return self.is_live or not (self.problem and is_no_better and earlier.frames)


def source_stamp(source: Source) -> str:
    if not source.is_file:
        return REMOTE
    with suppress(OSError, ValueError):
        return PIPE if stat.S_ISFIFO((status := os.stat(source.location)).st_mode) else stamp_of(status)
    return MISSING


def fingerprint(path: str) -> int:
    """By which a file is known again elsewhere. 0 if it cannot be read."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return _fingerprint(file)
    return 0


def _fingerprint(file: BinaryIO) -> int:
    """Of its start, middle and end."""
    last, samples = max(file.seek(0, os.SEEK_END) - SAMPLE_BYTES, 0), b""
    for position in (0, last // 2, last):
        file.seek(position)
        samples += file.read(SAMPLE_BYTES)
    return zlib.crc32(samples, 1)


class Part:
    def __init__(self, records: Path, ledger: Path) -> None:
        self._records, self._ledger = open_lines(records), open_lines(ledger)
        self._noticed: dict[Source, tuple[str, int]] = {}
        self.frames = 0
        self.live_frames = 0
        """Their lines are written elsewhere."""
        self._start = self._first_frame = 0

    def notice(self, source: Source, file: WholeFile | None = None) -> None:
        """Stamps a source as it was before it is read, so that a change during the run is noticed by the next."""
        if file:
            self._noticed[source] = stamp_of(file.status), _fingerprint(io.BytesIO(file.data)) if source.stem else 0
            return
        now = source_stamp(source)
        can_move = source.stem and now not in (REMOTE, PIPE, MISSING) and os.path.isfile(source.location)
        self._noticed[source] = now, fingerprint(source.location) if can_move else 0

    def watch(self, sources: Iterable[Source]) -> Iterator[Source]:
        for source in sources:
            self.notice(source)
            yield source

    def write(self, record: bytes) -> None:
        append(self._records, record)
        self.frames += 1

    def blank_entry(self, source: Source, problem: str | None = None) -> Entry:
        """One that describes no records."""
        stamped, mark = self._noticed[source]
        return Entry(source.key, source.name, os.fsencode(source.stem), stamped, 0, 0, 0, problem, fingerprint=mark)

    def entry(self, source: Source, problem: str | None) -> Entry:
        """Describes the records written since the last call."""
        entry, end = self.blank_entry(source, problem), self._records.seek(0, os.SEEK_END)
        entry.offset, entry.length, entry.frames = self._start, end - self._start, self.frames - self._first_frame
        self._start, self._first_frame = end, self.frames
        del self._noticed[source]
        return entry

    def commit(self, entry: Entry) -> None:
        append(self._ledger, msgspec.json.encode(entry))

    def close(self) -> None:
        self._records.close()
        self._ledger.close()


def open_lines(path: Path) -> BinaryIO:
    """For `append`. A line that a power cut has left torn is taken off first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a+b", buffering=0)
    end = size = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(end - 2**16, 0))
        end = start + file.read(end - start).rfind(b"\n") + 1
        if end > start:
            break
    if end < size:
        file.truncate(end)
    return file


def append(file: BinaryIO, line: bytes) -> None:
    """A whole line or nothing, even on a full disk."""
    start, rest = file.seek(0, os.SEEK_END), line + b"\n"
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except BaseException:
        file.truncate(start)
        raise


def read_entries(ledger: Path) -> Iterator[tuple[int, Entry]]:
    """Each entry whose line is whole, and its position."""
    if not ledger.exists():
        return
    position, decoder = 0, msgspec.json.Decoder(Entry)
    with ledger.open("rb") as lines:
        for line in lines:
            try:
                entry = decoder.decode(line)
            except msgspec.DecodeError:
                pass
            else:
                yield position, entry
            position += len(line)


def lines_of(entry: Entry, records: BinaryIO) -> Iterator[bytes]:
    records.seek(entry.offset)
    left = entry.length
    while left > 0 and (line := records.readline()):
        left -= len(line)
        if LIVE_MARK not in line:
            yield line


def live_lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as lines:
            yield from (line for line in lines if LIVE_MARK in line and line.endswith(b"\n"))
