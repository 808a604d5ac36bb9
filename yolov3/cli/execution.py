"""Starts a task for `detect` or `val`, in this process or on Ray, with a progress bar."""

from collections.abc import Sequence
from pathlib import Path

from yolov3.cli import terminal
from yolov3.cli.options import Scale
from yolov3.cli.progress import Bar, FrameBar
from yolov3.config import Config
from yolov3.detector import Detector
from yolov3.jobs.folder import make_out
from yolov3.jobs.job import Job, Observer, Task
from yolov3.media.sources import Source
from yolov3.model.loading import Model


class Execution:
    """`detector` is None on Ray, where each worker has its own."""

    def __init__(self, config: Config, scale: Scale, plugins: Sequence[Path], notes: Sequence[str] = ()) -> None:
        self.scale, self.detector, self.cluster = scale, None, None
        self.model: Model
        if scale.workers is None and scale.ray is None:
            self.detector = Detector(config)
            self.model, self.config = self.detector.model, self.detector.resolved_config()
            terminal.announce(self.detector, notes)
            return
        from yolov3.jobs.cluster import Cluster

        self.cluster = Cluster(config, scale.workers, scale.ray, plugins)
        self.model, self.config = self.cluster.model, self.cluster.model.resolve(config)
        for line in (repr(self.cluster), *self.model.notes, *notes):
            terminal.say(line)

    def prepare(self, task: Task, sources: list[Source], command: str) -> Job:
        if self.detector:
            self.detector.warm_up(task.selections(self.detector), sources)
        folder = make_out(self.scale.out, command)
        job = Job(task, sources, self.config, self.model, folder)
        if finished := len(sources) - len(job.remaining):
            terminal.say(f"Resuming: {finished:,} of {len(sources):,} sources are finished")
        return job

    def run(self, job: Job, *observers: Observer) -> None:
        if self.detector:
            with FrameBar(job.remaining, self.config.every) as bar:
                job.run_here(self.detector, bar, *observers)
        elif self.cluster:
            with Bar(total=1) as whole:
                self.cluster.run(job, whole.advance)
