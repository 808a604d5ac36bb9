"""How much boxes jitter and flicker in a video. It needs no labels."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from yolov3.analytics.tracker import Tracker
from yolov3.base.errors import UnreadableSource, Yolov3Error
from yolov3.base.timing import UNTIMED
from yolov3.boxes.detections import Detections
from yolov3.boxes.followed import NO_TRACK
from yolov3.jobs.monitor import Monitor
from yolov3.media.sources import Source
from yolov3.postprocess.selection import Selection, select
from yolov3.runtime.inference import Inference
from yolov3.runtime.pipeline import Finished, Opened, Result
from yolov3.workflows.candidates import Network
from yolov3.workflows.contestants import Contestant, in_heats

MEMORY = 300
"""A track that has been missing for more frames than this is forgotten."""


class Steadiness:
    """Jitter is the second difference of each tracked box's sides, which steady motion does not enter. It is scaled so
    that independent noise of s pixels on each side measures s. Flicker is how often an object that was missing for
    some frames comes back, for each 100 detections."""

    def __init__(self) -> None:
        self._recent: dict[int, tuple[int, list[np.ndarray]]] = {}
        self._frames = self._detections = self._returns = self._samples = 0
        self._squares = 0.0

    def add(self, found: Detections) -> None:
        assert found.track_ids is not None
        self._frames += 1
        self._detections += len(found)
        for track_id, box in zip(found.track_ids.tolist(), found.boxes.astype(np.float64), strict=True):
            if track_id == NO_TRACK:
                continue
            last_seen, run = self._recent.get(track_id, (self._frames - 1, []))
            if last_seen < self._frames - 1:
                self._returns, run = self._returns + 1, []
            if len(run := [*run[-2:], box]) == 3:
                self._squares += float(np.mean((run[0] - 2 * run[1] + run[2]) ** 2)) / 6
                self._samples += 1
            self._recent[track_id] = (self._frames, run)
        self._recent = {key: track for key, track in self._recent.items() if self._frames - track[0] <= MEMORY + 1}

    def end_source(self) -> None:
        self._recent.clear()

    def figures(self) -> dict[str, Any]:
        return {
            "frames": self._frames,
            "detections": self._detections,
            "jitter_px": (self._squares / self._samples) ** 0.5 if self._samples else None,
            "flicker": 100 * self._returns / self._detections if self._detections else None,
        }


def compare_steadiness(contestants: Sequence[Contestant], sources: list[Source], monitor: Monitor) -> dict[str, Any]:
    """The content of compare.json, for videos."""
    if still := next((source for source in sources if source.is_image), None):
        raise Yolov3Error(f"{still.name} is an image; steadiness is measured on videos, and `explain` is for one image")
    rows = []
    for network, source, members in in_heats(contestants, Network):
        model = source.model
        inference = Inference(members[0][1], model)
        for _, config in members:
            source.check_rescorer(config)
        monitor.note(*inference.announcement())
        rules = [(config.suppressor, Selection.of(config, model.names)) for _, config in members]
        floor = min(rule.candidate_floor(selection.conf) for rule, selection in rules)
        measures = [{smooth: Steadiness() for smooth in (False, True)} for _ in members]
        events = inference.candidates_of_each(sources, floor, UNTIMED)
        with monitor.frames(sources, inference.config.every) as observe, closing(events):
            for event in events:
                if isinstance(event, Opened):
                    trackers = {
                        measure: Tracker(selection.confs, smooth=smooth, confirm=1)
                        for (_, selection), pair in zip(rules, measures, strict=True)
                        for smooth, measure in pair.items()
                    }
                elif isinstance(event, Result):
                    for (rule, selection), pair in zip(rules, measures, strict=True):
                        found = select(event.value, rule, selection)
                        for measure in pair.values():
                            measure.add(trackers[measure].update(found, event.frame.time))
                elif isinstance(event, Finished) and event.problem:
                    raise UnreadableSource(f"{event.source.name}: {event.problem}")
                else:
                    for measure in trackers:
                        measure.end_source()
                observe(event)
        for (label, config), pair in zip(members, measures, strict=True):
            row = {"network": network, "name": label, "suppressor": config.suppressor.as_block()}
            rows.append(row | pair[False].figures() | {"smoothed": pair[True].figures()})
    return {"data": ", ".join(source.name for source in sources), "rows": rows}
