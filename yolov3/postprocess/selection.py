"""From a network's rows to detections: candidates, the rules that select among them, and the way back to the source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from yolov3.base.errors import Yolov3Error, located
from yolov3.base.extras import require
from yolov3.base.hardware import on_device, runs_triton
from yolov3.boxes.candidates import Candidates
from yolov3.boxes.detections import Detections
from yolov3.boxes.names import class_indices
from yolov3.boxes.placement import Placement
from yolov3.config import DEFAULT_CONF, Config
from yolov3.suppress import Kept, Suppressor
from yolov3.suppress.greedy import is_fused

EXCLUDED = -1


@dataclass(frozen=True)
class Selection:
    """The settings around a suppressor, with every class resolved. `val` applies two to one pass of the network."""

    names: tuple[str, ...]
    confs: tuple[float, ...]
    """For each class."""
    groups: tuple[int, ...]
    """For each class: those in one group suppress each other. `EXCLUDED` leaves a class out."""
    multi_label: bool
    max_det: int | None

    @classmethod
    def of(cls, config: Config, names: tuple[str, ...]) -> "Selection":
        return cls(names, _confs(config, names), _groups(config, names), bool(config.multi_label), config.max_det)

    def at(self, conf: float) -> "Selection":
        return replace(self, confs=(conf,) * len(self.names))

    @cached_property
    def conf(self) -> float:
        """Where the greedy loop stops."""
        return min(conf for conf, group in zip(self.confs, self.groups, strict=True) if group != EXCLUDED)

    @cached_property
    def is_uniform(self) -> bool:
        return len(set(self.confs)) == 1

    @cached_property
    def loop_max_det(self) -> int | None:
        """With a conf for each class, the best `max_det` can be chosen only after those have been applied."""
        return self.max_det if self.is_uniform else None

    @cached_property
    def group_of(self) -> np.ndarray:
        return np.array(self.groups)

    def passing(self, found: Detections) -> Detections:
        return found[found.scores > np.array(self.confs, np.float32)[found.class_ids]][: self.max_det]

    def report(self, boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray, placement: Placement) -> Detections:
        """Kept boxes in network pixels, as detections in the source."""
        return self.detections(placement.clip(placement.to_source(boxes)), scores, class_ids.astype(np.int64))

    def detections(self, boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray) -> Detections:
        """The same for boxes that are in the source already."""
        found = Detections(boxes, scores, class_ids, self.names)
        return found if self.is_uniform else self.passing(found)


def _confs(config: Config, names: Sequence[str]) -> tuple[float, ...]:
    if not isinstance(config.conf, dict):
        return (config.conf,) * len(names)
    confs = [config.conf.get("default", DEFAULT_CONF)] * len(names)
    with located("conf"):
        for name, conf in config.conf.items():
            for index in class_indices([name], names) if name != "default" else ():
                confs[index] = conf
    return tuple(confs)


def _groups(config: Config, names: Sequence[str]) -> tuple[int, ...]:
    groups = np.zeros(len(names), int) if config.agnostic is True else np.arange(len(names))
    grouped: set[int] = set()
    for members in config.agnostic if isinstance(config.agnostic, list) else ():
        with located("agnostic"):
            indices = class_indices(members, names)
            if twice := grouped.intersection(indices):
                raise Yolov3Error(f"{names[min(twice)]!r} is in two groups")
        grouped.update(indices)
        groups[indices] = indices[0]
    with located("classes"):
        wanted = class_indices(config.classes, names) if config.classes else list(range(len(names)))
    numbered = np.full(len(names), EXCLUDED)
    numbered[wanted] = np.unique(groups[wanted], return_inverse=True)[1]
    return tuple(numbered.tolist())


def admit(candidates: Candidates, rule: Suppressor, selection: Selection) -> Candidates:
    """Those that reach the suppressor."""
    chosen = candidates.scores > np.float32(rule.candidate_floor(selection.conf))
    if EXCLUDED in selection.groups:
        chosen &= selection.group_of[candidates.class_ids] != EXCLUDED
    if not selection.multi_label:
        chosen &= candidates.is_best
    return candidates if chosen.all() else candidates.where(chosen)


def keep(admitted: Candidates, rule: Suppressor, selection: Selection, device: str = "cpu") -> Kept:
    """Runs the suppressor, and returns NumPy arrays."""
    arrays = (admitted.boxes, admitted.scores, selection.group_of[admitted.class_ids])
    if is_fused(rule) and not runs_triton(device):
        return rule(*arrays, selection.conf, selection.loop_max_det)
    require("torch", "a suppressor that replaces the whole call, and so is given tensors,")
    with on_device(device):
        return _keep_on_tensors(arrays, rule, selection, device)


def _keep_on_tensors(arrays: Sequence[np.ndarray], rule: Suppressor, selection: Selection, device: str) -> Kept:
    import torch

    boxes, scores, groups = (torch.tensor(array, device=device) for array in arrays)
    if is_fused(rule):
        return Kept(
            *(part.cpu().numpy() for part in rule(boxes, scores, groups, selection.conf, selection.loop_max_det))
        )
    try:
        answer = rule(boxes, scores, groups, selection.conf, selection.loop_max_det)
        kept = Kept(*(torch.as_tensor(part).detach().cpu().numpy() for part in answer))
        # A user's own call need not sort, or heed conf and max_det.
        order = np.argsort(-kept.scores, kind="stable")
        order = order[kept.scores[order] > np.float32(selection.conf)][: selection.loop_max_det]
        indices = np.arange(len(scores))[kept.indices[order]]
        return Kept(kept.boxes[order].astype(np.float32), kept.scores[order].astype(np.float32), indices)
    except Exception as error:
        raise Yolov3Error(f"the suppressor {type(rule).__name__} failed: {type(error).__name__}: {error}") from error


def select(candidates: Candidates, rule: Suppressor, selection: Selection, device: str = "cpu") -> Detections:
    admitted = admit(candidates, rule, selection)
    kept = keep(admitted, rule, selection, device)
    return selection.report(kept.boxes, kept.scores, admitted.class_ids[kept.indices], candidates.placement)


def select_all(
    candidates: Iterable[Candidates], rule: Suppressor, selections: Sequence[Selection], device: str = "cpu"
) -> list[list[Detections]]:
    """For each image, its detections under each selection."""
    return [[select(each, rule, selection, device) for selection in selections] for each in candidates]


def lowest_floor(rule: Suppressor, selections: Iterable[Selection]) -> float:
    """Candidates at or below this play no part under any of the selections."""
    return min(rule.candidate_floor(selection.conf) for selection in selections)


def check_compiles(rule: Suppressor, selection: Selection, device: str = "cpu") -> None:
    """Runs the suppressor on one box, so that a bad plug-in fails before any work and compiling is never timed."""
    decoded = np.ones((1, 5 + len(selection.names)), np.float32)
    decoded[0, :2] = 0
    select(Candidates.of(decoded, 0, Placement(1, 1, 0, 0, 1, 1)), rule, replace(selection, multi_label=True), device)
