"""The greedy loop as the docs state it, in float64, sharing no code with the product."""

import numpy as np

DEFAULTS = {
    "nms": {},
    "soft_linear": {"decay": "linear", "iou": 0.35},
    "soft_gaussian": {"decay": "gaussian", "iou": 0.35},
    "diou": {"overlap": "diou"},
    "adaptive": {"iou_small": 0.35},
    "combo": {"overlap": "diou", "decay": "gaussian", "iou_small": 0.30, "sigma": 0.45},
    "vote": {"vote": 0.5},
}
COMMON = {"overlap": "iou", "decay": "hard", "iou": 0.45, "iou_small": None, "sigma": 0.5, "beta": 1, "vote": None}


def iou(box, others):
    sides = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0)
    shared = sides.prod(axis=1)
    union = np.prod(box[2:] - box[:2]) + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.divide(shared, union, out=np.zeros(len(others)), where=shared > 0)


def diou(box, others, beta):
    distance = (((box[:2] + box[2:]) / 2 - (others[:, :2] + others[:, 2:]) / 2) ** 2).sum(axis=1)
    diagonal = ((np.maximum(box[2:], others[:, 2:]) - np.minimum(box[:2], others[:, :2])) ** 2).sum(axis=1)
    return (iou(box, others) - (distance / np.maximum(diagonal, 1e-300)) ** beta).clip(0)


def suppress(name, boxes, scores, groups, conf, max_det=None, **settings):
    """Returns boxes, scores and indices."""
    rule = COMMON | DEFAULTS[name] | settings
    boxes, scores, conf = np.asarray(boxes, np.float64), np.asarray(scores, np.float64), float(np.float32(conf))
    usable = np.isfinite(boxes).all(axis=1) & np.isfinite(scores) & (scores > min(np.float32(0.001), conf))
    kept = []
    for group in np.unique(groups):
        members = np.flatnonzero(usable & (groups == group))
        own, live = boxes[members], scores[members].copy()
        for _ in range(max_det or len(members)):
            if not live.max(initial=0) > conf:
                break
            best = live.argmax()
            box, score, live[best] = own[best], live[best], 0
            overlap = iou(box, own) if rule["overlap"] == "iou" else diou(box, own, rule["beta"])
            gate = rule["iou"]
            if rule["iou_small"] is not None:
                side = np.sqrt(max(np.prod(box[2:] - box[:2]), 0))
                gate -= (gate - rule["iou_small"]) * 2 * (1 - 1 / (1 + np.exp(-side / rule.get("size_scale", 100))))
            decay = {"hard": 0, "linear": 1 - overlap, "gaussian": np.exp(-(overlap**2) / rule["sigma"] ** 2)}
            live = np.where(overlap > gate, live * decay[rule["decay"]], live)
            if (
                rule["vote"] is not None
                and (weights := scores[members] * iou(box, own) * (iou(box, own) > rule["vote"])).any()
            ):
                box = weights @ own / weights.sum()
            kept.append((box, score, members[best]))
    kept = sorted(kept, key=lambda each: (-each[1], each[2]))[:max_det]
    return tuple(np.array([each[part] for each in kept]).reshape(shape) for part, shape in enumerate([(-1, 4), -1, -1]))
