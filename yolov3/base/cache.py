"""The cache on disk, and the keys for what it holds."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from yolov3.base.errors import Yolov3Error


def cache_dir() -> Path:
    return Path(os.environ.get("YOLOV3_CACHE") or platformdirs.user_cache_dir("yolov3"))


def cached_file(kind: str, key: str, suffix: str, build: Callable[[Path], object]) -> Path:
    """The cache's file for `key`, made by `build(path)` if it is missing or damaged.

    Its checksum is part of its name, so one rename publishes both, and processes may race to fill the cache.
    """
    folder = cache_dir() / kind
    try:
        if entry := _sound_entry(folder, key, suffix):
            return entry
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder)
    except OSError as error:
        raise Yolov3Error(
            f"cannot use the cache {folder}: {error.strerror}. Set $YOLOV3_CACHE to a folder that you can write to"
        ) from None
    with scratch:
        build(partial := Path(scratch.name, key + suffix))
        return partial.replace(folder / f"{key}-{sha256(partial)[:16]}{suffix}")


def _sound_entry(folder: Path, key: str, suffix: str) -> Path | None:
    for entry in folder.glob(f"{key}-*{suffix}"):
        with suppress(FileNotFoundError):
            if entry.name == f"{key}-{sha256(entry)[:16]}{suffix}":
                return entry
            entry.unlink()
    return None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: str | Path) -> str:
    """Changes whenever the file does."""
    return stamp_of(os.stat(path))


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def digest(*parts: object) -> str:
    """A short key for values whose `repr` says everything about them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def code_digest(*patterns: str) -> str:
    """A key for our own source files, so that nothing cached outlives the code that made it."""
    package = Path(__file__).parents[1]
    files = []
    for pattern in patterns:
        if not (matches := sorted(package.glob(pattern))):
            raise LookupError(f"no source file matches {pattern}, so a change to it would go unnoticed")
        files += matches
    return digest([sha256(file) for file in files])
