"""The GPU path: resizing, the network, decoding and suppression stay on the card, and a few rows come back."""

import time
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from yolov3.base.hardware import device_memory, on_device
from yolov3.base.timing import Stopwatch
from yolov3.boxes.detections import Detections
from yolov3.engines.base import Engine
from yolov3.media import gpu_resize
from yolov3.media.frame import Frame
from yolov3.media.gpu_jpeg import FEWEST_JPEGS, jpeg_decoder
from yolov3.media.sources import Source
from yolov3.media.staging import Staging
from yolov3.model.kinds import Model
from yolov3.postprocess.selection import Selection
from yolov3.runtime.deliver import Delivered, deliver
from yolov3.runtime.gather import Gatherer
from yolov3.runtime.tensor_runner import NETWORK_ALONE, Tail, TensorRunner, clone_each
from yolov3.suppress import Greedy, Suppressor
from yolov3.suppress.gpu import suppress_pool
from yolov3.suppress.greedy import Recipe, is_fused

T = TypeVar("T")
Steps = Sequence[tuple[Selection, float]]
"""Each selection, with its candidates' floor."""

FIRST_CAPACITY = 1024


class _Plan(NamedTuple):
    """Nearly every call brings the same settings, and working this out again would be a large part of its time."""

    rule: Suppressor
    selections: list[Selection]
    capacity: int
    tail: Tail

    @classmethod
    def of(cls, rule: Greedy, selections: Sequence[Selection], capacity: int, device: str) -> "_Plan":
        steps = tuple((selection, rule.candidate_floor(selection.conf)) for selection in selections)
        recipe = rule.recipe()
        key = frozenset([(recipe, steps, capacity)])  # Unlike a tuple, it remembers its hash.
        tail = Tail("network and suppress", key, lambda model: Suppression(model, recipe, steps, capacity, device))
        return cls(rule, list(selections), capacity, tail)


class FusedRunner(TensorRunner):
    is_fused = True

    def __init__(self, engine: Engine, model: Model, batch: int | Literal["auto"]) -> None:
        super().__init__(engine, model, batch)
        self._capacity = FIRST_CAPACITY
        self._latest: _Plan | None = None
        self._idle: list[Staging] = []

    def _where_suppression_runs(self) -> str:
        return "in Triton"

    def expect(self, sources: Sequence[Source]) -> None:
        jpegs = sum(source.suffix in (".jpg", ".jpeg", ".jfif") for source in sources)
        if min(jpegs, self.batch) >= FEWEST_JPEGS and (decoder := jpeg_decoder(self.engine.device)):
            decoder.start()

    def decode_files(self, frames: Sequence[Frame]) -> None:
        if len(frames) >= FEWEST_JPEGS and (decoder := jpeg_decoder(self.engine.device)):
            decoder.decode(frames)
        super().decode_files(frames)

    def forget_graphs(self) -> None:
        self._idle.clear()
        super().forget_graphs()

    def _through_card(
        self,
        frames: list[Frame],
        model: Model,
        tail: Tail,
        copy: Callable[[list[Tensor]], T],
        staging: Staging,
        clock: Stopwatch,
    ) -> T:
        began = time.perf_counter()
        with on_device(self.engine.device):
            table, _pictures = gpu_resize.stage(frames, model, staging)
            clock.add("resize", time.perf_counter() - began)
            return self._launch(table, model, tail, copy, clock)

    def _take_staging(self) -> Staging:
        """It is given back only after a batch has ended well. After a failure the card may still be reading it."""
        try:
            return self._idle.pop()
        except IndexError:
            return Staging(self.engine.device)

    def _all_rows(self, frames: list[Frame], model: Model, clock: Stopwatch) -> Tensor:
        staging = self._take_staging()
        (rows,) = self._through_card(frames, model, NETWORK_ALONE, clone_each, staging, clock)
        self._idle.append(staging)
        return rows

    def _graph_input(self, size: int, model: Model) -> Tensor:
        return gpu_resize.empty_table(size, self.engine.device)

    def _network(self, model: Model) -> Callable[[Tensor], Tensor]:
        engine = self.engine
        return lambda table: engine(gpu_resize.network_input(table, model, engine.dtype))

    def resized(self, frames: list[Frame], model: Model) -> np.ndarray:
        """The network's input as the card makes it, for the self-check."""
        with device_memory(self.engine.device):
            table, _pictures = gpu_resize.stage(frames, model, Staging(self.engine.device))
            images = gpu_resize.network_input(table.to(self.engine.device), model, self.engine.dtype)
            return images.float().cpu().numpy()

    def compile(self, rule: Suppressor, selection: Selection) -> None:
        if not is_fused(rule):
            super().compile(rule, selection)

    def detect(
        self, frames: list[Frame], rule: Suppressor, selections: Sequence[Selection], clock: Stopwatch
    ) -> list[list[Detections]]:
        plan = self._latest
        if not (plan and plan.rule is rule and plan.selections == selections and plan.capacity == self._capacity):
            if not (isinstance(rule, Greedy) and is_fused(rule)):
                return super().detect(frames, rule, selections, clock)
            plan = self._latest = _Plan.of(rule, selections, self._capacity, self.engine.device)
        return self._in_batches(self._fused, frames, plan, clock)

    def _fused(self, frames: list[Frame], model: Model, plan: _Plan, clock: Stopwatch) -> list[list[Detections]]:
        staging = self._take_staging()
        outputs = self._through_card(frames, model, plan.tail, staging.fetch, staging, clock)
        results: list[list[Detections]] = [[] for _ in frames]
        for number, selection in enumerate(plan.selections):
            delivered = Delivered(outputs[number], selection.loop_max_det)
            for image, result in enumerate(results):
                count, has_nan = delivered.header(image)
                self._require_numbers(has_nan)
                if count > plan.capacity:
                    # Shapes in a graph are fixed, so more results than fit mean a larger graph and a second pass.
                    self._capacity = 2 * max(delivered.header(each)[0] for each in range(len(frames)))
                    return self.detect(frames, plan.rule, plan.selections, clock)
                result.append(selection.detections(*delivered.best(image, count)))
        self._idle.append(staging)
        return results

    def suppression(self, recipe: Recipe, steps: Steps, capacity: int) -> "Suppression":
        """What follows the network in the graph, at the model's own size."""
        return Suppression(self.model, recipe, steps, capacity, self.engine.device)


class Suppression:
    """What follows the network in the graph. It holds tables that the graph reads."""

    def __init__(self, model: Model, recipe: Recipe, steps: Steps, capacity: int, device: str) -> None:
        self._recipe, self._capacity = recipe, capacity
        self._steps = [(selection, Gatherer(model.decoder, selection, floor, device)) for selection, floor in steps]

    def __call__(self, rows: Tensor, table: Tensor) -> list[Tensor]:
        outputs = []
        for selection, gather in self._steps:
            pool, has_nan = gather(rows)
            limit = selection.loop_max_det
            room = min(limit or self._capacity, self._capacity)
            kept = suppress_pool(self._recipe, pool, selection.conf, limit, room)
            outputs.append(deliver(kept, has_nan, table, len(selection.names)))
        return outputs
