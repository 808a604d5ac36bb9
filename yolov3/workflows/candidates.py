"""Where `compare` and `tune` get their candidates: from a file, or from one pass of a network, kept on disk."""

import os
import time
from abc import ABC, abstractmethod
from contextlib import closing
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolov3.base.cache import cached_file, code_digest, digest, stamp
from yolov3.base.hardware import device_name
from yolov3.base.threads import usable_cores
from yolov3.base.timing import UNTIMED
from yolov3.boxes.candidates import Candidates
from yolov3.boxes.placement import Placement
from yolov3.config import Config
from yolov3.datasets.checks import require_whole
from yolov3.datasets.dataset import Dataset
from yolov3.datasets.results import read_candidates
from yolov3.engines import choose
from yolov3.engines.calibration import Calibration
from yolov3.jobs.monitor import QUIET, Monitor
from yolov3.jobs.predict import dataset_sources
from yolov3.media.sources import Source
from yolov3.model.kinds import Model
from yolov3.model.loading import load_model
from yolov3.postprocess.origin import more_views, origin_of, warn_of_foreign_rescorer
from yolov3.runtime.ensemble import ensemble_key
from yolov3.runtime.inference import Inference
from yolov3.runtime.pipeline import Finished, Result
from yolov3.suppress.rescorer import Origin
from yolov3.workflows.data import refuse_unused_with_candidates, training_notes

LIBRARIES = ("torch", "triton", "onnx", "opencv", "pillow", "numpy", "numba")
SOURCE_KEYS = (
    *("candidates", "model", "cfg", "names", "layout", "size", "resize", "flip", "ensemble", "tile", "tile_overlap"),
    *("engine", "device", "precision", "calibrate", "batch"),
)
"""The settings that decide the candidates."""


class NetworkPass(NamedTuple):
    candidates: list[Candidates]
    """For each image of the data set."""
    seconds: float | None
    """None if no network ran."""


class CandidateSource(ABC):
    path: Path
    name: str
    details: str
    """What tells it from another use of the same file."""
    key: object
    """Equal for two sources only if their candidates are."""
    names: tuple[str, ...]
    origin: Origin
    dataset: Dataset | None = None
    """The data set to score on, if the source has added to its categories or notes."""

    @abstractmethod
    def pass_over(self, dataset: Dataset, floor: float, monitor: Monitor) -> NetworkPass:
        """Every candidate that scores above `floor`, and perhaps others."""

    def resolve(self, config: Config) -> Config:
        """`config`, with what was picked for this source written out."""
        return config

    def notes(self, dataset: Dataset) -> list[str]:
        """What must be said about this source on this data set."""
        return []

    @abstractmethod
    def check_rescorer(self, config: Config) -> None:
        """Warns if it was fitted on other candidates."""


class Network(CandidateSource):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = model = load_model(config)
        self.path, self.name, self.names = model.path, model.name, model.names
        self.key, self.origin = network_key(model, config), origin_of(model, config)
        details = [f"{model.size[0]}x{model.size[1]} {model.resize}", *more_views(config)]
        details += [value for value in (config.engine, config.precision) if value != "auto"]
        self.details = ", ".join(details)

    def pass_over(self, dataset: Dataset, floor: float, monitor: Monitor) -> NetworkPass:
        return network_pass(self.model, self.config.changed(suppressor="nms"), dataset, floor, monitor)

    def resolve(self, config: Config) -> Config:
        return self.model.resolve(config)

    def notes(self, dataset: Dataset) -> list[str]:
        return training_notes(dataset, self.model)

    def check_rescorer(self, config: Config) -> None:
        warn_of_foreign_rescorer(self.model, config)


class CandidateFile(CandidateSource):
    def __init__(self, path: Path, config: Config, dataset: Dataset) -> None:
        refuse_unused_with_candidates(config)
        self.dataset, self._candidates, self.names = read_candidates(path, dataset, config.size)
        self.path, self.name, self.key = path, path.name, config.size
        self.details = f"scaled to {config.size[0]}x{config.size[1]}" if config.size else ""
        self.origin = Origin(model=path.name, input=self.details or "source pixels")

    def pass_over(self, dataset: Dataset, floor: float, monitor: Monitor) -> NetworkPass:
        return NetworkPass(self._candidates, None)

    def check_rescorer(self, config: Config) -> None:
        """A file does not say which detector wrote it."""


def open_source(config: Config, dataset: Dataset) -> CandidateSource:
    return CandidateFile(config.candidates, config, dataset) if config.candidates else Network(config)


def network_key(model: Model, config: Config) -> str:
    """Everything in the settings and the machine that affects an image's candidates, or the time they take."""
    engine, device, precision = choose(model, config)
    calibration = config.calibrate and Calibration(config.calibrate, model).key
    tiling = config.tile and (config.tile, config.tile_overlap)
    machine = (engine, device_name(device), usable_cores(), precision, config.batch)
    return digest(model.key, model.resize, tiling, config.flip, ensemble_key(config), calibration, machine)


def network_pass(model: Model, config: Config, dataset: Dataset, floor: float, monitor: Monitor = QUIET) -> NetworkPass:
    sources = dataset_sources(dataset)
    files = [(os.path.abspath(source.location), stamp(source.location)) for source in sources]
    libraries = sorted(
        f"{each.name} {each.version}" for each in distributions() if each.name.lower().startswith(LIBRARIES)
    )
    key = digest(network_key(model, config), floor, files, libraries, code_digest("**/*.py"))
    with np.load(
        cached_file("candidates", key, ".npz", partial(_run, model, config, sources, floor, monitor))
    ) as stored:
        columns = [np.split(stored[name], stored["ends"][:-1]) for name in Candidates._fields[:4]]
        placements = [Placement(*map(int, row[:4]), *row[4:]) for row in stored["placements"].tolist()]
        found = dict(zip((source.location for source in sources), map(Candidates, *columns, placements), strict=True))
        seconds = float(stored["seconds"])
    return NetworkPass([found[str(image.path)] for image in dataset.images], seconds)


def _run(model: Model, config: Config, sources: list[Source], floor: float, monitor: Monitor, path: Path) -> None:
    inference = Inference(config, model)
    monitor.note(*inference.announcement())
    inference.warm_up([], sources)
    found: list[Candidates] = []
    problems = []
    start = time.perf_counter()
    events = inference.candidates_of_each(sources, floor, UNTIMED)
    with monitor.frames(sources) as observe, closing(events):
        for event in events:
            if isinstance(event, Result):
                found.append(event.value)
            elif isinstance(event, Finished) and event.problem:
                problems.append(f"{event.source.name}: {event.problem}")
            observe(event)
    seconds = time.perf_counter() - start
    require_whole(problems)
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in found]) for name in Candidates._fields[:4]
    }
    ends, placements = np.cumsum([len(each.scores) for each in found]), [each.placement for each in found]
    np.savez(path, ends=ends, placements=placements, seconds=seconds, **columns)
