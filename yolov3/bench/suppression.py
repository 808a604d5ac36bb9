"""Each suppressor alone, at the settings of AP, on sparse and crowded scenes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from yolov3 import suppress
from yolov3.base.extras import is_installed
from yolov3.bench.calls import as_array, engine_call
from yolov3.bench.measure import OURS, Row, Timer
from yolov3.bench.peers.suppressors import opencv_soft_nms, torchvision_nms
from yolov3.bench.workload import Workload
from yolov3.boxes.candidates import Candidates
from yolov3.boxes.placement import Placement
from yolov3.jobs.predict import AP_CONF
from yolov3.postprocess.selection import Selection, keep
from yolov3.runtime import engine_fuses
from yolov3.runtime.inference import Inference
from yolov3.suppress.greedy import is_fused

SCENES = {"sparse": 1000, "crowded": 10_000}
"""Candidates an image."""
MAX_DET = 100
AS_PUBLISHED = "Soft-NMS as published"
PEERS = {AS_PUBLISHED: ("OpenCV", opencv_soft_nms)}
if is_installed("torchvision"):
    PEERS["nms"] = ("torchvision", torchvision_nms)


def _with_load(inference: Inference, rows: np.ndarray, count: int) -> tuple[np.ndarray, Candidates]:
    """One image's rows, with the objectness shifted until about `count` candidates pass."""
    model, low, high = inference.model, -30.0, 30.0
    for _ in range(16):
        shifted = rows.copy()
        shifted[:, 4] += (shift := (low + high) / 2)
        whole = Placement(*model.size, 0, 0, *model.size)
        candidates = Candidates.of(model.decoder(shifted, np.arange(len(rows))), AP_CONF, whole)
        low, high = (shift, high) if len(candidates.scores) < count else (low, shift)
    return shifted, candidates


def _our_call(
    inference: Inference, rule: suppress.Suppressor, selection: Selection, scenes: list[tuple[np.ndarray, Candidates]]
) -> Callable[[], Any]:
    """On a card, the time includes decoding and filtering, which the peers are spared."""
    runner, device = inference.runner, inference.runner.engine.device
    if not (engine_fuses(runner.engine) and is_fused(rule)):
        return lambda: [keep(candidates, rule, selection, device) for _, candidates in scenes]
    import torch

    from yolov3.media.gpu_resize import empty_table
    from yolov3.runtime.fused_runner import FusedRunner
    from yolov3.runtime.replay import Replay

    assert isinstance(runner, FusedRunner) and isinstance(rule, suppress.Greedy)
    suppression = runner.suppression(rule.recipe(), [(selection, AP_CONF)], MAX_DET)
    tail = partial(suppression, table=empty_table(len(scenes), device))
    return Replay(tail, torch.from_numpy(np.stack([rows for rows, _ in scenes])).to(device), capture=True)


def measure_suppressors(workload: Workload, batches: Sequence[int], timer: Timer, with_peers: bool) -> Iterator[Row]:
    inference = Inference(workload.config.changed(classes=None, agnostic=False), workload.model)
    selection = replace(inference.selection.at(AP_CONF), multi_label=True, max_det=MAX_DET)
    outputs = as_array(engine_call(inference.runner.engine, workload.batch(inference.model, 4))())
    rules = {name: suppress.create(name) for name in suppress.names()}
    rules[AS_PUBLISHED] = suppress.create("soft_gaussian", sigma=0.5**0.5, iou=0)
    timer = replace(timer, seconds=timer.seconds / 5)
    for scene, count in SCENES.items():
        distinct = [_with_load(inference, rows, count) for rows in outputs]
        for batch, (name, rule) in product(batches, rules.items()):
            scenes = [distinct[index % len(distinct)] for index in range(batch)]
            work, first = f"{name}, {scene}, batch {batch}", scenes[0][1]
            seconds = timer.median(_our_call(inference, rule, selection, scenes))
            yield Row("suppress", work, OURS, 1000 * seconds, "ms", details={"candidates": len(first.scores)})
            if with_peers and name in PEERS:
                who, prepare = PEERS[name]
                calls = [prepare(candidates, AP_CONF, timer.device) for _, candidates in scenes]
                seconds = timer.median(lambda calls=calls: [call() for call in calls])  # type: ignore[misc]
                same = first._replace(boxes=first.boxes.round()) if name == AS_PUBLISHED else first
                ours = keep(same, rule, selection, timer.device).indices.tolist()
                shared = len(set(ours) & set(calls[0]()[:MAX_DET].tolist()))
                yield Row("suppress", work, who, 1000 * seconds, "ms", agrees=shared >= 0.98 * len(ours))
