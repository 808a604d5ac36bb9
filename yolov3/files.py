"""Reading small text files, writing files whole, and the cache on disk."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from yolov3 import limits
from yolov3.errors import Yolov3Error


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(-1 if limit is None else limit + 1)
    except OSError as error:
        raise Yolov3Error(f"{path}: {error.strerror}") from None
    if limit is not None and len(data) > limit:
        raise Yolov3Error(f"{path}: larger than the limit of {limit:,} bytes for this kind of file")
    return data


def read_text(path: Path, limit: int | None = limits.SETTINGS_BYTES, errors: str = "strict") -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Yolov3Error(f"{path}: not UTF-8 text; save it as UTF-8")
    return text


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[Any, Any]:
    """The mapping in a YAML file. Tags that would import code are refused."""
    try:
        content = yaml.load(read_text(path), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Yolov3Error(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise Yolov3Error(f"{path}: not valid YAML: {error}") from None
    if not isinstance(content, dict | None):
        raise Yolov3Error(f"{path}: expected lines of the form `key: value`")
    return content or {}


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` on success, so that nobody sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    with written_whole(path) as partial:
        partial.write_bytes(data)


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def cache_dir() -> Path:
    return Path(os.environ.get("YOLOV3_CACHE") or platformdirs.user_cache_dir("yolov3"))


def cached_file(kind: str, key: str, suffix: str, build: Callable[[Path], object]) -> Path:
    """The cache's file for `key`, made by `build(path)` if it is missing or damaged.

    Its checksum is part of its name, so one rename publishes both, and processes may race to fill the cache.
    """
    folder = cache_dir() / kind
    for entry in folder.glob(f"{key}-*{suffix}"):
        with suppress(FileNotFoundError):
            if entry.name == f"{key}-{sha256(entry)[:16]}{suffix}":
                return entry
            entry.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        build(partial := Path(scratch, key + suffix))
        return partial.replace(folder / f"{key}-{sha256(partial)[:16]}{suffix}")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: str | Path) -> str:
    """Changes whenever the file does."""
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}"


def digest(*parts: object) -> str:
    """A short key for values whose `repr` says everything about them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def code_digest(*patterns: str) -> str:
    """A key for our own source files, so that nothing cached outlives the code that made it."""
    package = Path(__file__).parent
    return digest([sha256(file) for pattern in patterns for file in sorted(package.glob(pattern))])
