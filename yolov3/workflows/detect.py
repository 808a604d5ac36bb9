"""Finds objects in images, video and live streams, and writes them to a folder or hands on their lines."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from yolov3.analytics.stages import follow_sources, stage_selection
from yolov3.base.errors import Interrupted, UnreadableSource, Yolov3Error, listing
from yolov3.base.timing import UNTIMED
from yolov3.config import Config
from yolov3.jobs.detect import Detect, blurred_classes
from yolov3.jobs.execution import Execution, RunOptions
from yolov3.jobs.folder import check_out
from yolov3.jobs.job import Job, Totals
from yolov3.jobs.monitor import QUIET, Monitor, Observer
from yolov3.jobs.records import json_line
from yolov3.media.sources import SAMPLE, Source, find_sources
from yolov3.runtime.fit_advice import FitAdvice
from yolov3.runtime.inference import Inference
from yolov3.runtime.pipeline import Event, Finished, Result

log = logging.getLogger(__name__)

Given = Sequence[str | int | os.PathLike[str]]


class Detected(NamedTuple):
    job: Job
    totals: Totals
    advice: list[str]


def detect(
    config: Config,
    given: Given,
    task: Detect,
    options: RunOptions,
    monitor: Monitor = QUIET,
    observers: Sequence[Observer] = (),
) -> Detected:
    """Does what `yolov3 detect` does. Ctrl-C raises `Interrupted`, which holds the outcome so far."""
    check_out(options.out, options.resume)
    sources, notes = _sources(config, given)
    if options.is_on_ray and any(source.camera for source in sources):
        raise Yolov3Error("named cameras cannot be shared among workers; run them in one process")
    execution = Execution(config, options, monitor)
    blurred_classes(config, execution.model.names)
    monitor.note(*notes)
    job = execution.prepare(task, sources, "detect")
    advice = FitAdvice(job.model, job.config)
    try:
        execution.run(job, partial(_warn_of_losses, len(sources)), advice, *observers)
    except KeyboardInterrupt:
        raise Interrupted(_conclude(job, advice)) from None
    return _conclude(job, advice)


def detect_lines(
    config: Config,
    given: Given,
    write: Callable[[bytes], object],
    monitor: Monitor = QUIET,
    observers: Sequence[Observer] = (),
) -> list[str]:
    """Hands each line of detections.jsonl to `write` as it comes, writes no file, and returns the problems."""
    sources, notes = _sources(config, given)
    inference = Inference(config)
    blurred_classes(config, inference.model.names)
    monitor.note(*inference.announcement(), *notes)
    inference.warm_up([stage_selection(inference)], sources)
    problems, has_frames = [], False
    events = follow_sources(inference, sources, UNTIMED)
    with monitor.frames(sources, config.every) as show_progress, closing(events):
        watchers: list[Observer] = [show_progress, partial(_warn_of_losses, len(sources)), *observers]
        for event in events:
            if isinstance(event, Result):
                write(json_line(event.source.name, event.frame, event.value) + b"\n")
                has_frames = True
            elif isinstance(event, Finished) and event.problem:
                problems.append(f"{event.source.name}: {event.problem}")
            for observe in watchers:
                observe(event)
    if not has_frames and len(problems) == len(sources):
        raise _nothing_read(problems)
    return problems


def _sources(config: Config, given: Given) -> tuple[list[Source], list[str]]:
    """With what is to be said about them. Without any that are given, they are the named cameras."""
    notes = []
    if not (given := given or list(config.cameras)):
        notes.append("No source was given: using the sample photo (by Rachel Michetti, CC0)")
    cameras = {name: camera.source for name, camera in config.cameras.items()}
    sources = find_sources(given or [SAMPLE], notes.append, cameras)
    if unused := [name for name in cameras if name not in given]:
        notes.append(f"Left out, since other sources were given: the cameras {', '.join(unused)}")
    return sources, notes


def _warn_of_losses(sources: int, event: Event[Any]) -> None:
    """A camera that is lost for good is named at once, since the others may run on for weeks."""
    if not isinstance(event, Finished):
        return
    source = event.source
    if event.skipped:
        log.warning("%s: skipped %s frames to keep up", source.name, f"{event.skipped:,}")
    if event.problem and sources > 1 and (source.camera or not (source.is_file or source.is_image)):
        log.warning("%s has stopped: %s", source.name, event.problem)


def _conclude(job: Job, advice: FitAdvice) -> Detected:
    totals = job.totals()
    if job.is_new and not totals.frames and len(totals.problems) == len(job.sources):
        job.discard()
        raise _nothing_read(totals.problems)
    return Detected(job, totals, advice.lines())


def _nothing_read(problems: list[str]) -> UnreadableSource:
    return UnreadableSource(problems[0] if len(problems) == 1 else f"no source could be read:{listing(problems)}")
