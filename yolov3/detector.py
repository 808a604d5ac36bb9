"""The Python interface."""

import logging
import os
import threading
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, Self, Unpack, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from yolov3.analytics.scene import Scene
from yolov3.analytics.stages import follow_frames, follow_sources
from yolov3.base.errors import UnreadableSource, Yolov3Error, listing, unknown
from yolov3.base.threads import batched
from yolov3.base.timing import UNTIMED
from yolov3.boxes import detections
from yolov3.config import Config
from yolov3.config.arguments import CallArguments, DetectorArguments, FilePath, Overrides
from yolov3.media.frame import Frame
from yolov3.media.sources import find_sources
from yolov3.pictures import BgrFrame, Color, Picture, frame_of
from yolov3.results import Detections, for_callers
from yolov3.runtime.inference import Inference, Query
from yolov3.runtime.pipeline import Finished, Result

log = logging.getLogger(__name__)

Location = str | int | os.PathLike[str]
_BYTES_OR_TEXT = str | bytes | bytearray | memoryview
NO_IDS = (
    "calling a detector gives no track ids, since it cannot know which images belong to one video. "
    "Use detector.stream(frames), or pass each result to a yolov3.Tracker"
)


class Detector:
    """Finds objects in images and video. It takes every key of the YAML file.

    It is safe to call from many threads. In a forked or unpickled copy, the first use loads the model again.

    >>> detector = Detector("yolov3", suppressor="combo")
    >>> found = detector("street.jpg")
    """

    def __init__(self, model: FilePath | Config = "yolov3", **settings: Unpack[DetectorArguments]) -> None:
        config = model.changed(**settings) if isinstance(model, Config) else Config.load(model=model, **settings)
        self._loaded = _PerProcess(config)
        for line in inference_of(self).idle_card():
            log.warning(line)

    @classmethod
    def from_config(cls, path: FilePath, **overrides: Unpack[Overrides]) -> Self:
        """A detector with the settings in a YAML file. `overrides` beat the file."""
        if not isinstance(path, str | os.PathLike):
            raise Yolov3Error(f"expected the path of a YAML file, not {type(path).__name__}")
        return cls(Config.load(path, **overrides))

    @property
    def config(self) -> Config:
        """The settings, as they were given."""
        return inference_of(self).config

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each class, by its id."""
        return inference_of(self).model.names

    def __repr__(self) -> str:
        return inference_of(self).describe()

    # Text and bytes are sequences too, which is why the two overlap.
    @overload
    def __call__(self, image: Picture, color: Color = "rgb", **settings: Unpack[CallArguments]) -> Detections: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(
        self, image: Sequence[Picture], color: Color = "rgb", **settings: Unpack[CallArguments]
    ) -> list[Detections]: ...
    def __call__(self, image: Any, color: Color = "rgb", **settings: Any) -> Detections | list[Detections]:
        """`Detections` for one image, or a list of them for a list or a four-dimensional batch.

        Args:
            image: a path, an image file's bytes, a PIL image, a (height, width, 3) uint8 array, or a
                (3, height, width) tensor in uint8 or in [0, 1].
            color: the order of an array's or a tensor's channels.
            settings: `conf`, `classes`, `agnostic`, `multi_label`, `max_det` or `suppressor`, for this call only.
        """
        inference = inference_of(self)
        if inference.config.tracks:
            warnings.warn(NO_IDS, stacklevel=2)
        query = inference.query(**settings) if settings else None
        if not _is_many(image):
            return for_callers(_detect_stills(inference, [frame_of(image, color)], query)[0])
        results: list[Detections] = []
        for batch in batched(image, inference.runner.batch):
            frames = [frame_of(each, color) for each in batch]
            results += map(for_callers, _detect_stills(inference, frames, query))
        return results

    def raw(self, image: Picture, color: Color = "rgb") -> NDArray[np.float32]:
        """(anchors, 5 + classes) for the whole image, before suppression and clipping: x1, y1, x2, y2 in source
        pixels, objectness, and each class's probability."""
        return inference_of(self).runner.raw([frame_of(image, color)])[0]

    def stream(
        self, source: Location | Iterable[Location] | Iterable[Picture], color: Color = "rgb"
    ) -> Generator[tuple[Frame, Detections], None, None]:
        """Each frame of a video, folder, glob, camera index or URL, or of a list of them, with its detections.

        An iterable of in-memory images counts as one video. `color` is the order of their channels, and of each
        `frame.image`. Sources that could not be read, wholly or in part, raise `UnreadableSource` after all else has
        been yielded.
        """
        if color not in ("rgb", "bgr"):
            raise unknown("color", color, ("rgb", "bgr"))
        if isinstance(source, Image.Image | bytes | bytearray | memoryview | Frame) or getattr(source, "ndim", 4) != 4:
            raise Yolov3Error("stream takes many images; for one, call the detector itself")
        items = [source] if _is_location(source) else source
        if not isinstance(items, Iterable):
            raise Yolov3Error(
                f"stream takes a path, a URL, a camera's index or an iterable of images, not {type(source).__name__}"
            )
        return _stream(inference_of(self), iter(items), color)


class _PerProcess:
    """An engine survives neither `fork` nor pickling, so each process makes its own from the settings."""

    def __init__(self, config: Config) -> None:
        self._config = config.with_absolute_paths()
        self._inferences = {os.getpid(): Inference(config)}
        self._locks: dict[int, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_config": self._config, "_inferences": {}, "_locks": {}}

    def get(self) -> Inference:
        if (process := os.getpid()) not in self._inferences:
            with self._locks.setdefault(process, threading.Lock()):
                if process not in self._inferences:
                    self._refuse_an_inherited_gpu()
                    self._inferences[process] = Inference(self._config)
        return self._inferences[process]

    def _refuse_an_inherited_gpu(self) -> None:
        if any(inherited.engine.device != "cpu" for inherited in self._inferences.values()):
            raise Yolov3Error("a forked process cannot use its parent's GPU; start it with the method 'spawn'")


def inference_of(detector: Detector) -> Inference:
    """The machinery behind a detector, for the package's own use."""
    return detector._loaded.get()


def _is_many(image: Any) -> bool:
    if isinstance(image, _BYTES_OR_TEXT):
        return False
    dimensions = getattr(image, "ndim", None)
    return isinstance(image, Sequence) if dimensions is None else bool(dimensions == 4)


def _detect_stills(inference: Inference, frames: list[Frame], query: Query | None) -> list[detections.Detections]:
    """Of all that can follow a source over time, only the ignored areas mean anything in a single picture."""
    if not inference.config.ignore:
        return inference.answer(frames, [query] * len(frames)) if query else inference.detect(frames)
    config = inference.config.for_stills()
    selection, rule = query or inference.query()
    found = inference.answer(frames, [Query(Scene.selection_for(config, selection), rule)] * len(frames))
    return list(map(Scene(config, selection).update, frames, found))


def _is_location(source: Any) -> bool:
    return isinstance(source, str | int | os.PathLike) and not isinstance(source, bool)


def _stream(inference: Inference, items: Iterator[Any], color: Color) -> Generator[tuple[Frame, Detections]]:
    first = list(islice(items, 1))
    if first and _is_location(first[0]):
        results = _from_locations(inference, [*first, *items])
    else:
        results = follow_frames(inference, _numbered_frames(chain(first, items), color, inference.config.every))
    with closing(results):
        for frame, found in results:
            yield BgrFrame(frame) if color == "bgr" else frame, for_callers(found)


def _from_locations(inference: Inference, locations: list[Any]) -> Generator[tuple[Frame, detections.Detections]]:
    if strange := [each for each in locations if not _is_location(each)]:
        raise Yolov3Error(f"stream takes paths or images but not both, and found a {type(strange[0]).__name__}")
    problems = []
    cameras = {name: camera.source for name, camera in inference.config.cameras.items()}
    sources = find_sources(locations, log.warning, cameras, with_stems=False)
    with closing(follow_sources(inference, sources, UNTIMED)) as events:
        for event in events:
            if isinstance(event, Result):
                event.frame.source = event.source.name
                yield event.frame, event.value
            elif isinstance(event, Finished) and event.problem:
                problems.append(f"{event.source.name}: {event.problem}")
    if problems:
        raise UnreadableSource(problems[0] if len(problems) == 1 else f"could not read:{listing(problems)}")


def _numbered_frames(images: Iterable[Picture], color: Color, every: int) -> Iterator[Frame]:
    for index, image in islice(enumerate(images), 0, None, every):
        frame = frame_of(image, color)
        frame.index = index
        yield frame
