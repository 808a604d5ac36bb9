"""Feeds frames to an engine. This runner is for engines on NumPy arrays; its subclasses are for tensors."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, TypeVar, TypeVarTuple

import numpy as np

from yolov3.base.errors import OutOfMemory, Yolov3Error
from yolov3.base.hardware import is_out_of_memory
from yolov3.base.memory import Workspaces
from yolov3.base.timing import UNTIMED, Stopwatch
from yolov3.boxes.candidates import Candidates
from yolov3.boxes.detections import Detections
from yolov3.engines.base import Engine
from yolov3.media.frame import Frame
from yolov3.media.resize import input_bytes, input_size, network_input, place
from yolov3.media.sources import Source
from yolov3.model.kinds import Model, OnnxModel
from yolov3.postprocess.selection import Selection, check_compiles, lowest_floor, select_all
from yolov3.runtime.fork import keep_in_children
from yolov3.suppress import Suppressor
from yolov3.suppress.greedy import is_fused

log = logging.getLogger(__name__)
More = TypeVarTuple("More")
T = TypeVar("T")

GPU_BATCH_PIXELS = 32 * 416 * 416


def blank_frame() -> Frame:
    return Frame.of(np.zeros((32, 32, 3), np.uint8))


class Runner:
    """`detect`, `candidates`, `raw` and `rows` take any number of frames, and may be called from many threads.

    The methods for one batch are given the model at that batch's input size, which need not be `self.model`'s.
    """

    is_fused = False
    """Whether Triton's kernels resize and suppress, on the engine's device."""

    def __init__(self, engine: Engine, model: Model, batch: int | Literal["auto"]) -> None:
        if model.resize == "fit" and not engine.resizes:
            raise Yolov3Error(
                f"resize cannot be fit: the {engine.name} engine in {engine.precision} runs {model.name} "
                f"only at {model.size[0]}x{model.size[1]}. Use letterbox"
            )
        self.engine, self.model = engine, model
        self._inputs = Workspaces()
        keep_in_children(engine)
        self._is_batch_automatic = batch == "auto"
        self.batch = self._automatic_batch() if batch == "auto" else batch

    def _automatic_batch(self) -> int:
        if self.engine.device == "cpu":
            # A file with a fixed batch does the work of a whole one, however few pictures it is given.
            return (self.model.batch or 1) if isinstance(self.model, OnnxModel) else 1
        fitting = 2 ** round(np.log2(GPU_BATCH_PIXELS / (self.model.size[0] * self.model.size[1])))
        return int(np.clip(fitting, 1, 32))

    @property
    def for_throughput(self) -> tuple["Runner", int]:
        """The runner for a stream of batches, and how many to keep under way."""
        sibling, workers = self._sibling
        return sibling or self, workers

    @cached_property
    def _sibling(self) -> tuple["Runner | None", int]:
        """None stands for this runner: holding itself would keep a deleted detector's memory."""
        engine, workers = self.engine.for_throughput()
        return (None if engine is self.engine else type(self)(engine, self.model, self.batch)), workers

    def describe(self, rule: Suppressor) -> str:
        engine = self.engine
        where = self._where_suppression_runs() if is_fused(rule) else "by its own code"
        block = rule.as_block()
        name = f"{block['name']} with a rescorer" if block.get("rescorer") else block["name"]
        return f"{engine.name} engine on {engine.device}, {engine.precision}, batch {self.batch}; {name} {where}"

    def _where_suppression_runs(self) -> str:
        return "in the CPU loop"

    def compile(self, rule: Suppressor, selection: Selection) -> None:
        """Compiles what `detect` needs besides the engine, which may be loading meanwhile."""
        check_compiles(rule, selection, self.engine.device)
        network_input([blank_frame()], self.model)

    def rehearse(self, work: Callable[[list[Frame]], object], count: int) -> None:
        """Does `work` on `count` blank frames, if the first batch of a size is slower than those after it."""

    def forget_graphs(self) -> None:
        """Frees the device memory that earlier batches have left in use."""

    def expect(self, sources: Sequence[Source]) -> None:
        """Starts or compiles what only some kinds of source need."""
        if not all(source.is_image for source in sources):
            from yolov3.media.yuv import blank_video_frame

            network_input([blank_video_frame()], self.model)

    def decode_files(self, frames: Sequence[Frame]) -> None:
        """Decodes those image files that the device can."""

    def detect(
        self, frames: list[Frame], rule: Suppressor, selections: Sequence[Selection], clock: Stopwatch
    ) -> list[list[Detections]]:
        """For each frame, its detections under each selection."""
        candidates = self.candidates(frames, lowest_floor(rule, selections), clock)
        with clock("suppress"):
            return select_all(candidates, rule, selections, self.engine.device)

    def candidates(self, frames: list[Frame], floor: float, clock: Stopwatch) -> list[Candidates]:
        """For each frame, the (anchor, class) pairs that score above `floor`."""
        return self._in_batches(self._candidates, frames, floor, clock)

    def raw(self, frames: list[Frame]) -> list[np.ndarray]:
        """For each frame, every decoded row, with its box in source pixels."""
        return self._in_batches(self._raw, frames)

    def rows(self, frames: list[Frame]) -> list[np.ndarray]:
        """For each frame, the network's output as it is, undecoded."""
        return [rows for rows, _ in self._in_batches(self._rows, frames, None, UNTIMED)]

    def _candidates(self, frames: list[Frame], model: Model, floor: float, clock: Stopwatch) -> list[Candidates]:
        picked = self._rows(frames, model, model.decoder.objectness_floor(floor), clock)
        with clock("suppress"):
            return [
                Candidates.of(model.decoder(rows, anchors), floor, place(frame, model))
                for frame, (rows, anchors) in zip(frames, picked, strict=True)
            ]

    def _raw(self, frames: list[Frame], model: Model) -> list[np.ndarray]:
        tables = [model.decoder(rows, anchors) for rows, anchors in self._rows(frames, model, None, UNTIMED)]
        for frame, table in zip(frames, tables, strict=True):
            table[:, :4] = place(frame, model).to_source(table[:, :4])
        return tables

    def _rows(
        self, frames: list[Frame], model: Model, bound: float | None, clock: Stopwatch
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each frame, the undecoded rows whose objectness is above `bound` (all for None), and their indices."""
        with self._inputs.borrowed(input_bytes(frames, model)) as memory:
            with clock("resize"):
                images = network_input(frames, model, memory)
            with clock("network"):
                outputs = self.engine(images)
        self._require_numbers(np.isnan(outputs[..., 4]).any())
        picked = [np.arange(len(rows)) if bound is None else np.flatnonzero(rows[:, 4] > bound) for rows in outputs]
        return [(rows[anchors], anchors) for rows, anchors in zip(outputs, picked, strict=True)]

    def _require_numbers(self, has_nan: object) -> None:
        """An overflow would otherwise look like an image without objects."""
        if has_nan:
            advice = "; try the precision bf16 or fp32" if self.engine.precision in ("fp16", "fp8") else ""
            raise Yolov3Error(f"the network's output holds NaN: its values overflow {self.engine.precision}{advice}")

    def _in_batches(
        self, step: Callable[[list[Frame], Model, *More], list[T]], frames: list[Frame], *arguments: *More
    ) -> list[T]:
        """Applies `step` to batches of frames that share an input size. The results are in the order of `frames`."""
        if self.model.resize != "fit":
            return self._at_one_size(step, frames, self.model, arguments)
        positions_by_size = defaultdict(list)
        for position, frame in enumerate(frames):
            positions_by_size[input_size(frame, self.model)].append(position)
        results: dict[int, T] = {}
        for size, positions in positions_by_size.items():
            alike = [frames[position] for position in positions]
            done = self._at_one_size(step, alike, self.model.sized(size), arguments)
            results.update(zip(positions, done, strict=True))
        return [results[position] for position in range(len(frames))]

    def _at_one_size(
        self,
        step: Callable[[list[Frame], Model, *More], list[T]],
        frames: list[Frame],
        model: Model,
        arguments: tuple[*More],
    ) -> list[T]:
        """Applies `step` to one batch at a time, and makes the batch smaller when memory runs out."""
        results: list[T] = []
        while (done := len(results)) < len(frames):
            size = self.batch
            try:
                results += step(frames[done : done + size], model, *arguments)
                continue
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1 or not self._is_batch_automatic:
                    advice = "a smaller size" if size == 1 else "a smaller batch, or leave it automatic"
                    raise OutOfMemory(f"out of memory on {self.engine.device} at batch {size}; try {advice}") from None
            # Outside the handler, whose traceback holds the failed batch's memory.
            self._lower_batch(size // 2)
        return results

    def _lower_batch(self, size: int) -> None:
        if size < self.batch:
            self.batch = size
            log.warning("Out of memory on %s: going on with batch %d", self.engine.device, size)
