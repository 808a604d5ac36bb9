"""Retells what a suppressor did to one image: which box removed or decayed which."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolov3.base.errors import UnreadableSource, Yolov3Error
from yolov3.base.files import write_json, write_whole
from yolov3.base.timing import UNTIMED
from yolov3.boxes.candidates import Candidates
from yolov3.boxes.detections import Detections
from yolov3.jobs.folder import Written, check_out, make_out
from yolov3.jobs.monitor import QUIET, Monitor
from yolov3.media.sources import SAMPLE, find_sources
from yolov3.postprocess.selection import Selection, admit, keep
from yolov3.report.explanation import write_explanation
from yolov3.runtime.inference import Inference
from yolov3.runtime.pipeline import Finished, Result
from yolov3.suppress import Greedy, Suppressor, cpu
from yolov3.suppress.greedy import is_fused
from yolov3.workflows.candidates import Network
from yolov3.workflows.contestants import Contestant, in_heats, numbered

log = logging.getLogger(__name__)


def explain(
    contestants: Sequence[Contestant], image: str | None = None, out: Path | None = None, monitor: Monitor = QUIET
) -> Written:
    """Does what `yolov3 explain` does. The result holds each contestant's account."""
    check_out(out)
    sources = find_sources([image or SAMPLE], log.warning)
    if len(sources) > 1 or not sources[0].is_image:
        raise Yolov3Error(f"explain takes one image, and {image} is not one")
    (_, source, _), *others = in_heats(contestants, Network)
    if others:
        raise Yolov3Error("explain shows one model at one size; run it once for each")
    model = source.model
    inference = Inference(contestants[0][1], model)
    for _, config in contestants[1:]:
        source.check_rescorer(config)
    monitor.note(*inference.announcement())
    labels, configs = zip(*contestants, strict=True)
    rules = {
        label: (config.suppressor, Selection.of(config, model.names))
        for label, config in zip(numbered(labels), configs, strict=True)
    }
    floor = min(rule.candidate_floor(selection.conf) for rule, selection in rules.values())
    event, *_ = inference.candidates_of_each(sources, floor, UNTIMED)
    if isinstance(event, Finished):
        raise UnreadableSource(f"{event.source.name}: {event.problem}")
    assert isinstance(event, Result)
    retold = {label: retell(event.value, *rule) for label, rule in rules.items()}
    accounts = {label: account for label, (_, _, account) in retold.items()}

    folder = make_out(out, "explain")
    write_whole(folder / "config.yaml", inference.resolved_config().to_yaml())
    write_json(folder / "explain.json", accounts)
    raw = max((candidates for candidates, _, _ in retold.values()), key=len)
    subject = f"{source.name} {source.details} on {event.source.name}"
    write_explanation(folder, subject, event.frame.image, raw, {label: each[1:] for label, each in retold.items()})
    return Written(folder, accounts)


def retell(
    candidates: Candidates, rule: Suppressor, selection: Selection
) -> tuple[Detections, Detections, dict[str, Any]]:
    """The candidates that could be reported, the result, and the account, which numbers them best first, from 1."""
    admitted = admit(candidates, rule, selection)
    kept = keep(admitted, rule, selection)
    placement = admitted.placement
    result = selection.report(kept.boxes, kept.scores, admitted.class_ids[kept.indices], placement)

    recipe = rule.recipe() if isinstance(rule, Greedy) and is_fused(rule) else None
    lowest = np.float32(recipe.loop_conf(selection.conf) if recipe else selection.conf)
    order = np.argsort(-admitted.scores, kind="stable")
    order = order[admitted.scores[order] > lowest]
    number = {row: position for position, row in enumerate(order.tolist(), 1)}
    shown = admitted.where(order)
    raw = selection.at(0).report(shown.boxes, shown.scores, shown.class_ids, placement)
    passes = kept.scores > np.array(selection.confs, np.float32)[admitted.class_ids[kept.indices]]
    final = dict(zip(kept.indices[passes].tolist()[: len(result)], result.scores.tolist(), strict=True))
    boxes, scores = raw.rounded()
    listed = [
        {"number": number[row], "label": label, "box": box, "score": score, "final_score": final.get(row)}
        for row, label, box, score in zip(order.tolist(), raw.labels, boxes.tolist(), scores.tolist(), strict=True)
    ]
    steps = None
    if recipe:
        groups = selection.group_of[admitted.class_ids]
        steps = [
            {
                "box": number[step.row],
                "by": number[step.by],
                "overlap": step.overlap,
                "before": step.before,
                "after": step.after,
                "removed": bool(step.after <= lowest),
            }
            for step in cpu.steps(recipe, admitted.boxes, admitted.scores, groups, float(lowest))
        ]
    return raw, result, {"suppressor": rule.as_block(), "candidates": listed, "steps": steps}
