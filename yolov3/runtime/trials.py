"""The self-check's trials: a runner's results on the bundled photo, against plain code on the CPU."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from yolov3.base.errors import OutOfMemory, Yolov3Error
from yolov3.base.hardware import summary
from yolov3.base.timing import UNTIMED
from yolov3.boxes.detections import Detections
from yolov3.config import Config
from yolov3.engines.calibration import Calibration
from yolov3.engines.plain import plain_rows
from yolov3.media.frame import Frame
from yolov3.media.images import read_image
from yolov3.media.resize import input_size, network_input
from yolov3.media.sources import SAMPLE
from yolov3.model.kinds import DarknetModel
from yolov3.postprocess.selection import Selection, select
from yolov3.runtime.runner import Runner
from yolov3.suppress import Greedy


class Tolerance(NamedTuple):
    usual: float
    """For the root-mean-square error of the rows, as a share of their spread. Unrelated rows differ by 1.4."""
    bits: int
    """Of a significand that rounds as much as this precision does."""


TOLERANCES = {
    "fp32": Tolerance(0.001, 18),
    "int16": Tolerance(0.02, 10),
    "fp16": Tolerance(0.02, 11),
    "bf16": Tolerance(0.15, 8),
    "int8": Tolerance(0.8, 4),
    "fp8": Tolerance(0.8, 4),
}
LARGEST_ERROR = 0.8
OUTLIER = 15
"""How many times the tolerance a single value may be off."""
ROUNDING_MARGIN = 3
PIXEL_TOLERANCE = 0.01
CANDIDATES, DETECTIONS = 300, 100


class Finding(NamedTuple):
    passed: bool
    text: str

    def __str__(self) -> str:
        return self.text


def findings(runner: Runner, config: Config, rule: Greedy) -> Iterator[Finding]:
    """Each trial's outcome, in the order in which a frame meets the parts."""
    trials = _Trials(runner, config, rule)
    parts: dict[str, Callable[[], Finding]] = {"the network": trials.network}
    if runner.is_fused:
        parts = {"resizing": trials.resizing, **parts, "suppression": trials.suppression}
    for part, trial in parts.items():
        try:
            yield trial()
        except (OutOfMemory, MemoryError):
            raise
        except Exception as error:  # A compiler or a driver that does not suit the machine can raise anything.
            yield Finding(False, f"{part} raised {summary(error)}")
    runner.forget_graphs()


class _Trials:
    def __init__(self, runner: Runner, config: Config, rule: Greedy) -> None:
        self.runner, self.config, self.rule = runner, config, rule
        # Eight bits are scaled for the user's kind of picture, and may rightly overflow on another.
        photo = read_image(Calibration(config.calibrate, runner.model).files[0] if config.calibrate else str(SAMPLE))
        self.model = runner.model.sized(input_size(photo, runner.model))
        # The CPU's engines take a batch image by image.
        count = runner.batch if runner.engine.takes_tensors else min(runner.batch, 2)
        # Two pictures, so that mixing up the images of a batch shows.
        self.pictures = [photo, Frame.of(photo.image[::-1, ::-1])][:count]
        self.batches = [[int(index % 3 == 1) for index in range(size)] for size in sorted({1, count})]
        """Which picture each frame is. A single frame and a full batch run through different kernels."""
        self.images = network_input(self.pictures, self.model)
        self.exact = None
        if isinstance(self.model, DarknetModel):
            self.exact = [plain_rows(self.model, image) for image in self.images]
            if not np.isfinite(self.exact).all():
                raise Yolov3Error(f"{self.model.path} gives NaN or infinity even in fp32: its weights are damaged")

    def _frames(self, batch: list[int]) -> list[Frame]:
        return [self.pictures[which] for which in batch]

    def resizing(self) -> Finding:
        import av

        from yolov3.media import yuv
        from yolov3.runtime.fused_runner import FusedRunner

        assert isinstance(self.runner, FusedRunner)
        video = av.VideoFrame.from_ndarray(self.pictures[0].image, "rgb24").reformat(format="yuv420p")
        frames = [*self.pictures, yuv.VideoFrame(video, yuv.Orientation(flip_rows=True, transpose=True), 1.0, 0, 0.0)]
        difference = np.abs(self.runner.resized(frames, self.model) - network_input(frames, self.model)).max()
        text = f"resizing differs from the CPU's by up to {255 * difference:.2f} of 255"
        return Finding(bool(difference <= PIXEL_TOLERANCE), text)

    def network(self) -> Finding:
        results = [rows for batch in self.batches for rows in self.runner.rows(self._frames(batch))]
        if self.exact is None:
            return Finding(True, "the network runs; an ONNX file has no plain form to compare it with")
        errors = [_errors(rows, self.exact[which]) for rows, which in zip(results, chain(*self.batches), strict=True)]
        typical, worst = measured = np.max(errors, axis=0)
        usual = TOLERANCES[self.runner.engine.precision].usual
        passed = (measured <= [usual, OUTLIER * usual]).all() or (measured <= self._limits_for_this_model).all()
        text = f"the network's output is off by {typical:.2g} of its spread, and by {worst:.2g} at worst"
        return Finding(bool(passed), text)

    @cached_property
    def _limits_for_this_model(self) -> np.ndarray:
        """Some networks magnify rounding. The plain one, made to round as the engine does, shows how much."""
        assert isinstance(self.model, DarknetModel) and self.exact
        usual, bits = TOLERANCES[self.runner.engine.precision]
        rounded = [plain_rows(self.model, image, partial(_rounded, bits=bits)) for image in self.images]
        errors = ROUNDING_MARGIN * np.max(list(map(_errors, rounded, self.exact)), axis=0)
        return np.clip(errors, [usual, OUTLIER * usual], [LARGEST_ERROR, np.inf])

    def suppression(self) -> Finding:
        """Both suppressors get the engine's own rows, since rounding in the network would change what is kept."""
        (rows,) = self.runner.raw(self.pictures[:1])
        best_scores = np.sort(rows[:, 4] * rows[:, 5:].max(axis=1))
        conf = float(np.clip(0.99 * best_scores[-CANDIDATES:][0], 1e-30, 0.5))
        selection = Selection.of(self.config.changed(conf=conf, classes=None, max_det=DETECTIONS), self.model.names)
        pairs = []
        for frames in map(self._frames, self.batches):
            candidates = self.runner.candidates(frames, self.rule.candidate_floor(conf), UNTIMED)
            fused = self.runner.detect(frames, self.rule, [selection], UNTIMED)
            for (found,), each in zip(fused, candidates, strict=True):
                expected = select(each, self.rule, selection, "cpu")
                pairs.append((_shared(found, expected), max(len(found), len(expected))))
        # Scores that differ in the last place can change a few decisions.
        shared, total = min(pairs, key=lambda pair: pair[0] - 0.9 * pair[1])
        return Finding(shared >= 0.9 * total, f"suppression agrees with the CPU's on {shared} of {total} boxes")


def _rounded(values: np.ndarray, bits: int) -> np.ndarray:
    significands, exponents = np.frexp(values)
    return np.ldexp(np.rint(significands * 2**bits), exponents - bits)


def _errors(rows: np.ndarray, exact: np.ndarray) -> tuple[Any, Any]:
    """The root-mean-square error and the largest, as shares of how much the exact values vary from row to row."""
    spread = max(float(np.sqrt(exact.var(axis=0, dtype=np.float64).mean())), 0.1)
    errors = np.abs(rows - exact) / spread
    return np.sqrt(np.square(errors, dtype=np.float64).mean()), errors.max()


def _shared(found: Detections, expected: Detections) -> int:
    is_same = (
        (found.class_ids[:, None] == expected.class_ids)
        & np.isclose(found.scores[:, None], expected.scores, rtol=2e-3, atol=0)
        & np.isclose(found.boxes[:, None], expected.boxes, rtol=0, atol=0.5).all(axis=2)
    )
    return int(min(is_same.any(axis=0).sum(), is_same.any(axis=1).sum()))
