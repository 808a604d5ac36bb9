"""Turns what `--source` was given into a list of images, videos and streams."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

import msgspec

from yolov3.base.errors import Yolov3Error
from yolov3.media.kinds import is_media_file
from yolov3.media.lists import listed_in
from yolov3.media.urls import is_url, scrubbed, without_secrets

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".avif", ".jp2"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".ts"}
VIDEO_SUFFIXES |= {".mts", ".m2ts", ".3gp", ".ogv", ".gif", ".mxf", ".vob", ".h264", ".h265", ".hevc", ".y4m", ".mjpeg"}
OTHER_SUFFIXES = {".txt", ".json", ".xml", ".dng", ".cr2", ".nef", ".arw", ".pef", ".srw", ".thm", ".lrv", ".lrf"}
"""In a folder these are not even looked into: labels, raw photos, and the previews that cameras keep beside a film."""
NAME_BYTES = 220
"""File systems allow 255, and a stem still gains a number, a time and a suffix."""
SAMPLE = Path(__file__).parents[1] / "assets" / "coffee.jpg"
RUN_MARKER = ".yolov3"
"""A folder by this name marks its parent as our output, which is not searched for input."""


class Source(msgspec.Struct, frozen=True, gc=False, array_like=True):
    location: str
    """A path, a URL or a camera's index."""
    stem: str = ""
    """A relative path without a suffix, unique in the run: where this source's output goes."""
    twin: int = 0
    """Tells apart URLs that differ only in their secrets."""
    camera: str | None = None
    """Its name among the setting `cameras`."""

    @property
    def name(self) -> str:
        """How results and messages refer to it."""
        if self.camera:
            return self.camera
        return _as_text(without_secrets(self.location)) + (f"#{self.twin + 1}" if self.twin else "")

    @property
    def key(self) -> str:
        """What identifies it from run to run, however its path is spelt."""
        return _as_text(os.path.abspath(self.location)) if self.is_file and not self.camera else self.name

    @property
    def suffix(self) -> str:
        return _suffix(self.location.partition("?")[0] if is_url(self.location) else self.location)

    @property
    def is_image(self) -> bool:
        """A guess from its name, for planning. What it is, is settled when it is opened."""
        return self.suffix in IMAGE_SUFFIXES

    @property
    def is_camera(self) -> bool:
        """Whether it is plugged into this machine."""
        is_index = self.location.isdecimal() and not os.path.exists(self.location)
        return is_index or self.location.startswith(("/dev/video", "/dev/v4l/"))

    @property
    def is_http(self) -> bool:
        return self.location.lower().startswith(("http://", "https://"))

    @property
    def is_playlist(self) -> bool:
        return self.suffix in (".m3u8", ".mpd")

    @property
    def is_file(self) -> bool:
        return not (is_url(self.location) or self.is_camera)


class Stems:
    """Hands out stems that differ: a.jpg and a.png would share a.txt, and some file systems ignore case."""

    def __init__(self) -> None:
        self._taken: set[int] = set()

    def reserve(self, stem: str) -> None:
        self._taken.add(hash(stem.casefold()))

    def __len__(self) -> int:
        return len(self._taken)

    def __contains__(self, stem: object) -> bool:
        return hash(str(stem).casefold()) in self._taken

    def take(self, wanted: str, shunned: Container[str] = ()) -> str:
        stem, copies = wanted, 1
        while stem in self or stem in shunned:
            copies += 1
            stem = f"{wanted}-{copies}"
        self.reserve(stem)
        return stem


def _as_text(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def walk(folder: str, keep_going: bool = False) -> Iterator[str]:
    """Every file below `folder` in the order of their names, but for hidden ones and our own earlier output.

    With `keep_going`, a folder that cannot be listed is yielded itself, with a separator at its end.
    """
    visited, waiting = set(), [folder]
    while waiting:
        parent = waiting.pop()
        try:
            with os.scandir(parent) as listed:
                entries = sorted(listed, key=lambda entry: entry.name)
        except OSError as error:
            if not keep_going:
                raise Yolov3Error(f"{parent}: {error.strerror}") from None
            yield os.path.join(parent, "")
            continue
        real = os.path.realpath(parent)
        if real in visited or (parent != folder and any(entry.name == RUN_MARKER for entry in entries)):
            continue
        visited.add(real)
        kinds = [(entry.path, _kind_of(entry)) for entry in entries if not entry.name.startswith(".")]
        yield from (path for path, kind in kinds if kind == "file")
        waiting += [path for path, kind in reversed(kinds) if kind == "folder"]


def _kind_of(entry: os.DirEntry[str]) -> str:
    """A broken link counts as a file, so that it is named. A pipe or a socket would never end."""
    try:
        if entry.is_dir():
            return "folder"
        return "file" if entry.is_file() or not os.path.exists(entry) else "other"
    except OSError:
        return "file"


def find_images(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise Yolov3Error(f"the folder {folder} does not exist")
    if not (found := [path for path in walk(str(folder)) if _suffix(path) in IMAGE_SUFFIXES]):
        raise Yolov3Error(f"there are no images in {folder}")
    return found


def find_sources(
    given: Iterable[str | int | os.PathLike[str]],
    on_left_out: Callable[[str], object],
    cameras: Mapping[str, str] | None = None,
    with_stems: bool = True,
) -> list[Source]:
    """`on_left_out` hears of anything that is left out. A name that is in `cameras` stands for the location there.

    What names nothing is refused if that is so for everything given. Otherwise it stays, and fails by itself later.
    Only a run that writes files needs stems, and they take longer than finding the files.
    """
    search = _Search(on_left_out)
    for each in given:
        if not isinstance(each, str | int | os.PathLike):
            raise Yolov3Error(f"a source is a path, a URL or a camera's index, not {type(each).__name__}")
        if cameras and isinstance(each, str) and each in cameras:
            search.sources.append(Source(os.path.expanduser(cameras[each]), camera=each))
        else:
            search.add(str(each) if isinstance(each, int) else os.path.expanduser(os.fsdecode(each)))
    if search.failures and len(search.failures) == len(search.sources):
        raise search.failures[0]
    sources = _each_once(search.sources)
    if repeats := len(search.sources) - len(sources):
        on_left_out(f"{repeats} sources were given twice, and are handled once")
    drives = {os.path.splitdrive(root)[0] for root in search.roots}
    root = os.path.commonpath(list(search.roots)) if len(drives) == 1 else ""
    return list(_with_twins(_with_stems(sources, root) if with_stems else sources))


class _Search:
    def __init__(self, on_left_out: Callable[[str], object]) -> None:
        self._on_left_out = on_left_out
        self.sources: list[Source] = []
        self.roots: set[str] = set()
        self.failures: list[Yolov3Error] = []

    def add(self, text: str, may_be_a_list: bool = True) -> None:
        if not Source(text).is_file:
            self.sources.append(Source(text))
        elif may_be_a_list and (entries := listed_in(text)):
            for entry in entries:
                self.add(entry, may_be_a_list=False)
        else:
            try:
                files = _expand(text, self._on_left_out)
            except Yolov3Error as error:
                self.failures.append(error)
                self.sources.append(Source(scrubbed(text)))  # It may be a mistyped URL, with its password.
                return
            self.sources += map(Source, files)
            parents = {text} if os.path.isdir(text) else {os.path.dirname(file) for file in files}
            self.roots |= {os.path.abspath(parent) for parent in parents if parent not in ("/dev", "/dev/fd")}


def _each_once(sources: list[Source]) -> list[Source]:
    """However a file's path is spelt, and through whichever link to its folder."""
    real = cache(os.path.realpath)

    def identity(source: Source) -> object:
        if source.camera or not source.is_file:
            return source.camera, source.location
        folder, name = os.path.split(source.location)
        return os.path.normcase(real(folder) + os.sep + name)

    unique: dict[object, Source] = {}
    for source in sources:
        unique.setdefault(identity(source), source)
    return list(unique.values())


def _expand(text: str, on_left_out: Callable[[str], object]) -> list[str]:
    if os.path.exists(text) and not os.path.isdir(text):
        return [text]
    matches = [text] if os.path.isdir(text) else sorted(glob.glob(text, recursive=True)) if "\0" not in text else []
    if not matches:
        raise Yolov3Error(f"the source {text} {'matches no file' if glob.has_magic(text) else 'does not exist'}")
    # As in a folder, our own earlier output is no input, unless the pattern starts inside it.
    start = Path(re.split(r"[*?[]", text)[0] + "x").parents
    outputs = cache(
        lambda folder: any(each not in start and os.path.isdir(each / RUN_MARKER) for each in (folder, *folder.parents))
    )
    matches = [match for match in matches if match == text or not outputs(Path(match).parent)]
    files, others = [], Counter[str]()
    for match in matches:
        for file in walk(match, keep_going=True) if os.path.isdir(match) else [match]:
            suffix = _suffix(file)
            is_known = suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES or file.endswith(os.sep)
            if is_known or (suffix not in OTHER_SUFFIXES and is_media_file(file)):
                files.append(file)
            else:
                others[suffix or "without a suffix"] += 1
    left_out = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common(8))
    if not files:
        raise Yolov3Error(f"there are no images or videos in {text}" + (f" (only {left_out})" if others else ""))
    if others:
        on_left_out(f"Left out of {text}, as they are not a known kind of image or video: {left_out}")
    return files


def natural_stem(source: Source, root: str = "") -> str:
    """Its stem if no other source has taken that. A file's is its path below `root`."""
    if source.camera:
        stem = re.sub(r"[^\w.-]+", "-", source.camera).strip("-.") or "camera"
    elif source.is_camera:
        stem = f"camera-{os.path.basename(source.location)}"
    else:
        if source.is_file:
            path = os.path.abspath(source.location)
            is_below = path.startswith(os.path.join(root, "")) and root
            stem = os.path.splitdrive(path.removeprefix(root))[1].lstrip(os.sep) if is_below else os.path.basename(path)
        else:
            stem = re.sub(r"[^\w.-]+", "-", source.name.partition("://")[2].partition("?")[0]).strip("-.")[-100:]
        stem = os.path.splitext(stem)[0] if source.suffix[1:].isalnum() else stem
    while len(os.fsencode(os.path.basename(stem))) > NAME_BYTES:
        stem = stem[:-1]
    return stem or "source"


def _with_stems(sources: list[Source], root: str) -> Iterator[Source]:
    stems = Stems()
    wanted = [natural_stem(source, root) for source in sources]
    # A video's labels fill a folder named after it, which must not be one that holds other sources' labels.
    folders = {os.path.dirname(stem) for stem in wanted}
    for source, stem in zip(sources, wanted, strict=True):
        yield Source(source.location, stems.take(stem, () if source.is_image else folders), camera=source.camera)


def _with_twins(sources: Iterable[Source]) -> Iterator[Source]:
    earlier = Counter[str]()
    for source in sources:
        if source.is_file:
            yield source
        else:
            yield msgspec.structs.replace(source, twin=earlier[source.name])
            earlier[source.name] += 1
