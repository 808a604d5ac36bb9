"""The bytes of a file, a pipe or an HTTP reply, whose start can be looked at without being used up."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from yolov3.base.errors import UnreadableSource
from yolov3.media.urls import is_url

CHUNK_BYTES = 2**16
FIRST_LOOK_BYTES = 2**24
"""A file up to this size is read in one go."""
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Unreachable(UnreadableSource):
    """A failure that may pass, such as a refused connection."""


class ByteStream:
    def __init__(self, read: Callable[[int], bytes], close: Callable[[], object], size: int | None) -> None:
        """`read` returns what is there, up to that many bytes, and nothing only at the end."""
        self._read, self.close, self.size = read, close, size
        self._held, self._used = b"", 0

    def peek(self, count: int) -> bytes:
        """The first `count` bytes, or all that there are."""
        pieces, total = [self._held] if self._held else [], len(self._held)
        while total < count and (piece := self._more(count - total)):
            pieces.append(piece)
            total += len(piece)
        self._held = b"".join(pieces)
        return self._held[:count]

    def growing(self) -> Iterator[bytes]:
        """Ever more of the start, and at last everything."""
        count = min(self.size + 1, FIRST_LOOK_BYTES) if self.size else CHUNK_BYTES // 16
        while len(data := self.peek(count)) == count:
            yield data
            count += count // 2
        yield data

    def read(self, count: int) -> bytes:
        """For FFmpeg: everything once, from the first byte."""
        if self._used < len(self._held):
            piece = self._held[self._used : self._used + count]
            self._used += len(piece)
            return piece
        self._held, self._used = b"", 0
        return self._more(count)

    def _more(self, count: int) -> bytes:
        try:
            return self._read(count)
        except OSError as error:
            raise UnreadableSource(error.strerror or str(error)) from None


class WholeFile(NamedTuple):
    status: os.stat_result
    """From before it was read."""
    data: bytes


def small_file(path: str) -> WholeFile | None:
    """An ordinary file of up to `FIRST_LOOK_BYTES`, in half the system calls that `open_bytes` makes. For anything
    else it is None, and `open_bytes` will read it or say why not."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > FIRST_LOOK_BYTES:
            return None
        file = os.open(path, _READ_BYTES)
        try:
            data = os.read(file, status.st_size + 1)
        finally:
            os.close(file)
    except (OSError, ValueError):
        return None
    return WholeFile(status, data) if len(data) == status.st_size else None


def open_bytes(location: str, timeout: float) -> ByteStream:
    if is_url(location):
        return _request(location, timeout)
    try:
        file = open(location, "rb", buffering=0)  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise UnreadableSource(getattr(error, "strerror", None) or str(error)) from None
    status = os.fstat(file.fileno())
    return ByteStream(file.read, file.close, status.st_size if stat.S_ISREG(status.st_mode) else None)


def _request(url: str, timeout: float) -> ByteStream:
    import requests
    import urllib3

    def failure(error: Exception) -> UnreadableSource:
        """Never `str(error)`, which holds the URL and so its password."""
        if isinstance(error, requests.Timeout | urllib3.exceptions.ReadTimeoutError):
            return UnreadableSource(f"no answer for {timeout:g} s")
        is_refused = "refused" in str(error)
        return UnreadableSource("Connection refused" if is_refused else f"the request failed ({type(error).__name__})")

    def read(count: int) -> bytes:
        try:
            return response.raw.read1(min(count, CHUNK_BYTES), decode_content=True) or b""
        except urllib3.exceptions.HTTPError as error:
            raise failure(error) from None

    try:
        response = requests.get(url, timeout=timeout, stream=True)
    except (requests.ConnectionError, requests.Timeout) as error:
        raise Unreachable(str(failure(error))) from None
    except (OSError, ValueError) as error:
        raise failure(error) from None
    if not response.ok:
        response.close()
        raise UnreadableSource(f"the server answered {response.status_code} {response.reason}")
    length = response.headers.get("Content-Length", "")
    is_known = length.isdecimal() and "Content-Encoding" not in response.headers
    return ByteStream(read, response.close, int(length) if is_known else None)
