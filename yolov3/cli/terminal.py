"""Printing. Results go to standard output; progress and problems go to standard error. Names are never markup."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from yolov3.detector import Detector

results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
_started = False


def _printable(text: str, console: Console) -> str:
    """A file's name may hold a terminal's control codes, or letters that its encoding lacks."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda code: repr(code[0])[1:-1], text)
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(text: str = "") -> None:
    results.print(_printable(text, results))


def tell(text: str) -> None:
    errors.print(_printable(text, errors))


def announce(detector: "Detector", notes: Iterable[str] = ()) -> None:
    """The first line says what was chosen."""
    say(repr(detector))
    for note in (*detector.model.notes, *detector.runner.engine.notes, *notes):
        say(note)


def mark_started(started: bool = True) -> None:
    global _started
    _started = started


def has_started() -> bool:
    return _started


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is set left and the others right. No cell is ever cut to fit the terminal."""
    from rich.cells import cell_len

    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        spaces = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        say("  ".join([line[0] + spaces[0], *map(str.__add__, spaces[1:], line[1:])]).rstrip())


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def show_log() -> None:
    mark_started(False)
    log = logging.getLogger("yolov3")
    log.handlers, log.propagate = [_Log()], False
    log.setLevel(logging.INFO)
