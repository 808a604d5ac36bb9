"""A model on an engine, under one set of settings: what `Detector`, the jobs and the server all run."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from yolov3.base import nvidia
from yolov3.base.errors import Yolov3Error
from yolov3.base.extras import is_installed
from yolov3.base.threads import Background
from yolov3.base.timing import UNTIMED, Stopwatch
from yolov3.boxes.candidates import Candidates
from yolov3.boxes.detections import Detections
from yolov3.config import Config
from yolov3.config.arguments import CallArguments
from yolov3.engines.base import Engine
from yolov3.media.frame import Frame
from yolov3.media.sources import Source
from yolov3.model.kinds import Model
from yolov3.model.loading import load_model
from yolov3.postprocess import tiling, views
from yolov3.postprocess.origin import warn_of_foreign_rescorer
from yolov3.postprocess.selection import Selection, check_compiles, lowest_floor, select, select_all
from yolov3.runtime import create_runner
from yolov3.runtime.ensemble import Member
from yolov3.runtime.pipeline import Event, Pipeline
from yolov3.runtime.runner import Runner
from yolov3.suppress import Suppressor

QUERY_KEYS = tuple(CallArguments.__annotations__)


class Query(NamedTuple):
    """The settings that apply after the network, and so may differ from frame to frame."""

    selection: Selection
    rule: Suppressor


class Inference:
    """Safe to use from many threads. It knows nothing of a source's past, so it never tracks."""

    def __init__(self, config: Config, model: Model | None = None) -> None:
        """Give `model` if it is loaded already, which saves hashing its weights again."""
        self.config = config
        self.model = model or load_model(config)
        warn_of_foreign_rescorer(self.model, config)
        self.selection = Selection.of(config, self.model.names)
        self.runner = create_runner(self.model, config)
        self._members = [Member(settings, config, self.model) for settings in config.ensemble]
        self._has_one_view = not (config.tile or config.flip or config.ensemble)

    @property
    def engine(self) -> Engine:
        return self.runner.engine

    def describe(self) -> str:
        model, mirror = self.model, ", mirrored too" if self.config.flip else ""
        return f"{model.name} {model.size[0]}x{model.size[1]}{mirror}: {self.runner.describe(self.config.suppressor)}"

    def announcement(self) -> list[str]:
        """The first lines of a command's output: what runs where, and what was picked on the user's behalf."""
        of_members = [note for member in self._members for note in member.notes()]
        return [*self.idle_card(), self.describe(), *self.model.notes, *self.engine.notes, *of_members]

    def idle_card(self) -> list[str]:
        """A line to say so, if a card would have been chosen but for PyTorch."""
        if self.config.device != "auto" or is_installed("torch") or not nvidia.cards():
            return []
        return [
            "There is an NVIDIA card, but PyTorch (the extra [gpu]) is not installed, so the CPU does the work. "
            + nvidia.install_advice(nvidia.cards()[0])
        ]

    def resolved_config(self) -> Config:
        """The settings, with everything that was chosen automatically written out."""
        chosen = {"engine": self.engine.name, "device": self.engine.device, "precision": self.engine.precision}
        return self.model.resolve(self.config).changed(**chosen)

    def query(self, **changes: Any) -> Query:
        """The selection and the suppressor that result from changing any of `QUERY_KEYS`."""
        for key in changes:
            if key in Config.model_fields and key not in QUERY_KEYS:
                raise Yolov3Error(f"{key} is fixed when a detector is made; one call can set {', '.join(QUERY_KEYS)}")
        config = self.config.changed(**changes)
        return Query(Selection.of(config, self.model.names), config.suppressor)

    def detect(
        self,
        frames: list[Frame],
        selection: Selection | None = None,
        runner: Runner | None = None,
        clock: Stopwatch = UNTIMED,
    ) -> list[Detections]:
        """Each frame's detections, on the calling thread. On a card, each new selection captures a CUDA graph."""
        results = self._detect(runner or self.runner, frames, [selection or self.selection], clock)
        return [found for (found,) in results]

    def answer(
        self,
        frames: list[Frame],
        queries: Sequence[Query],
        runner: Runner | None = None,
        clock: Stopwatch = UNTIMED,
    ) -> list[Detections]:
        """The same with a query for each frame. Queries may differ from call to call at no cost."""
        runner = runner or self.runner
        floor = min(rule.candidate_floor(selection.conf) for selection, rule in queries)
        candidates = self._candidates(runner, frames, floor, clock)
        with clock("suppress"):
            return [
                select(each, rule, selection, runner.engine.device)
                for each, (selection, rule) in zip(candidates, queries, strict=True)
            ]

    def select_each(
        self, sources: Iterable[Source], selections: Sequence[Selection], clock: Stopwatch
    ) -> Generator[Event[list[Detections]]]:
        """The pipeline's events, with each frame's detections under each selection."""
        work = partial(self._detect, selections=selections, clock=clock)
        return Pipeline(work, self.runner, self.config, clock).run(sources)

    def candidates_of_each(
        self, sources: Iterable[Source], floor: float, clock: Stopwatch
    ) -> Generator[Event[Candidates]]:
        """The pipeline's events, with each frame's (anchor, class) pairs that score above `floor`."""
        work = partial(self._candidates, floor=floor, clock=clock)
        return Pipeline(work, self.runner, self.config, clock).run(sources)

    def warm_up(self, selections: Sequence[Selection], sources: Sequence[Source]) -> None:
        """Loads and compiles what a run needs, so that it fails before it starts and is timed without that.

        No selections means a run for candidates.
        """
        many = len(sources) > self.runner.batch or (sources[0].is_file and not sources[0].is_image)
        runner = self.runner.for_throughput[0] if many else self.runner
        runner.expect(sources)
        self.prepare(runner, selections, runner.batch if many or self.config.tile else len(sources))

    def prepare(self, runner: Runner, selections: Sequence[Selection], count: int) -> None:
        """Warms one runner up for batches of `count` frames."""
        rule = self.config.suppressor
        with closing(Background(1, ahead=1 + len(self._members))) as meanwhile:
            for each in (runner, *(member.runner(runner is not self.runner) for member in self._members)):
                meanwhile.submit(each.engine.load)
            runner.compile(rule, self.selection)
            if not self._has_one_view:
                check_compiles(rule, self.selection, runner.engine.device)
        if selections:
            runner.rehearse(partial(self._detect, runner, selections=selections, clock=UNTIMED), count)
        else:
            runner.rehearse(partial(self._candidates, runner, floor=1.0, clock=UNTIMED), count)

    def _detect(
        self, runner: Runner, frames: list[Frame], selections: Sequence[Selection], clock: Stopwatch
    ) -> list[list[Detections]]:
        rule = self.config.suppressor
        if self._has_one_view:
            return runner.detect(frames, rule, selections, clock)
        candidates = self._candidates(runner, frames, lowest_floor(rule, selections), clock)
        with clock("suppress"):
            return select_all(candidates, rule, selections, runner.engine.device)

    def _candidates(self, runner: Runner, frames: list[Frame], floor: float, clock: Stopwatch) -> list[Candidates]:
        if self._has_one_view:
            return runner.candidates(frames, floor, clock)
        find = partial(self._from_all_views, runner, floor=floor, clock=clock)
        if self.config.tile:
            return [tiling.candidates(frame, self.config.tile, self.config.tile_overlap, find) for frame in frames]
        return find(frames)

    def _from_all_views(self, runner: Runner, frames: list[Frame], floor: float, clock: Stopwatch) -> list[Candidates]:
        """Every model looks at every frame, and at its mirror image if `flip` is set."""
        with clock("resize"):
            mirrors = [views.mirrored(frame) for frame in frames] if self.config.flip else []
        by_model = [runner.candidates(frames + mirrors, floor, clock)]
        for member in self._members:
            by_model.append(member.candidates(frames + mirrors, floor, runner is not self.runner, clock))
        by_view = [found[: len(frames)] for found in by_model]
        if mirrors:
            by_view += [[views.unmirrored(each) for each in found[len(frames) :]] for found in by_model]
        return [views.joined(of_one_frame) for of_one_frame in zip(*by_view, strict=True)]
