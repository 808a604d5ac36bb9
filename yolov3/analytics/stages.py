"""Gives each source a stage of its own, which sees that source's frames in order."""

import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from yolov3.analytics.scene import Scene
from yolov3.analytics.tracker import Tracker
from yolov3.base.errors import Yolov3Error
from yolov3.base.timing import Stopwatch
from yolov3.boxes.detections import Detections
from yolov3.boxes.followed import Counts
from yolov3.media.frame import Frame
from yolov3.media.sources import Source
from yolov3.postprocess.selection import Selection
from yolov3.runtime.inference import Inference
from yolov3.runtime.pipeline import Event, Finished, Reading, Result
from yolov3.runtime.together import detect_together

log = logging.getLogger(__name__)

STILLS_STAND_ALONE = "each still picture stands alone, so nothing in it is tracked or counted; that needs a video"


class Carried(NamedTuple):
    """What a resumed camera goes on from."""

    counts: Counts | None = None
    first_id: int = 1


def create_stage(inference: Inference, camera: str | None = None, carried: Carried | None = None) -> Scene:
    """A new stage for one source. It must be given what `stage_selection` selects."""
    counts, first_id = carried or Carried()
    return Scene(inference.config, inference.selection, camera, counts, first_id)


def stage_selection(inference: Inference) -> Selection:
    """Selects the detections that a stage is given."""
    return Scene.selection_for(inference.config, inference.selection)


def follow_sources(
    inference: Inference,
    sources: Sequence[Source],
    clock: Stopwatch,
    reading: Reading | None = None,
    carried: Callable[[Source], Carried] = lambda source: Carried(),
) -> Generator[Event[Detections]]:
    """Every source's events, with each frame's detections as its source's stage reports them.

    Tracks end with their source, and the last frame bears those events. So a frame that could be such a one is held
    until the source's next event, unless the source is live, where that would be a delay.
    """
    reading, stages = reading or Reading(), dict[Source, Scene]()
    held: dict[Source, Result[Detections]] = {}
    has_warned = False
    if inference.config.tracks and not all(source.is_file for source in sources):
        _compile_tracker(inference.model.names)
    with closing(detect_together(inference, sources, stage_selection(inference), clock, reading)) as events:
        if not inference.config.has_scene:
            yield from events
            return
        for event in events:
            source = event.source
            if isinstance(event, Finished):
                if (stage := stages.pop(source, None)) and (last := held.pop(source, None)):
                    yield Result(source, last.frame, stage.finish(last.value))
            elif isinstance(event, Result):
                if inference.config.tracks and event.frame.time is None and not has_warned:
                    has_warned = True
                    log.warning("%s: %s", source.name, STILLS_STAND_ALONE)
                if source not in stages:
                    stages[source] = create_stage(inference, source.camera, carried(source))
                stage = stages[source]
                try:
                    with clock("track"):
                        event = Result(source, event.frame, stage.update(event.frame, event.value))
                except Yolov3Error as error:  # Such as a zone that does not fit this source's frame.
                    reading.given_up[source] = str(error)
                    continue
                if source in held:
                    yield held.pop(source)
                if stage.has_open_events and event.frame.wall_time is None:
                    held[source] = event
                    continue
            yield event


def _compile_tracker(names: Sequence[str]) -> None:
    """Before the cameras are connected, whose frames would be skipped meanwhile."""
    corners = np.arange(8, dtype=np.float32)[:, None] * 50 + np.array([0, 0, 20, 40], np.float32)
    found = Detections(corners, np.full(8, 0.9, np.float32), np.zeros(8, np.int64), names)
    tracker = Tracker()
    for index in range(5):
        tracker.update(found, index / 25)


def follow_frames(inference: Inference, frames: Iterable[Frame]) -> Generator[tuple[Frame, Detections]]:
    """The same for the frames of one source that are in memory."""
    stage = create_stage(inference) if inference.config.has_scene else None
    selection = stage_selection(inference)
    for frame in frames:
        (found,) = inference.detect([frame], selection)
        yield frame, stage.update(frame, found) if stage else found
