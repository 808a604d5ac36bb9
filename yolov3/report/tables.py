"""Results as tables of text, for the terminal and for the reports."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'s' * (how_many != 1)}"


def percent(value: float | None) -> str:
    return number(None if value is None else 100 * value)


def number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def gain(difference: dict[str, Any] | None) -> str:
    if not difference:
        return ""
    change, low, high = (f"{100 * difference[key]:+.2f}" for key in ("gain", "low", "high"))
    return f"{change} [{low}, {high}] {difference['verdict']}"


def _percentages(metrics: dict[str, Any], keys: str) -> Table:
    return Table(keys.split(), [[percent(metrics[key]) for key in keys.split()]])


def accuracy(metrics: dict[str, Any]) -> list[Table]:
    point = _percentages(metrics, "precision recall f1")
    counts = [f"{metrics[key]:,}" for key in ("tp", "fp", "fn")]
    best = [percent(metrics["best_f1"]), number(metrics["best_f1_conf"], 3)]
    conf = "by class" if isinstance(metrics["conf"], dict) else f"{metrics['conf']:g}"
    return [
        _percentages(metrics, "AP AP50 AP75 APs APm APl AR1 AR10 AR100 ARs ARm ARl voc_mAP"),
        Table(
            ["conf", *point.header, "TP", "FP", "FN", "best f1", "at conf"], [[conf, *point.rows[0], *counts, *best]]
        ),
    ]


def scope(metrics: dict[str, Any]) -> list[str]:
    """What the figures cover."""
    images = count(metrics["images"], "image")
    if metrics["images"] < metrics["images_in_set"]:
        images = f"only the first {metrics['images']:,} of {metrics['images_in_set']:,} images"
    lines = [
        f"In percent, on {images}, over {metrics['classes_in_mean']} of {metrics['classes_in_set']} classes. "
        f"AP takes up to {metrics['max_det']} detections an image; "
        f"P/R/F1 and voc_mAP match at IoU {metrics['match_iou']:g}."
    ]
    if metrics["classes_left_out"]:
        lines.append(f"Left out, as unmatched or excluded: {', '.join(metrics['classes_left_out'])}")
    if empty := [each["name"] for each in metrics["classes"] if not each["truths"]]:
        lines.append(f"No objects, so no AP: {', '.join(empty)}")
    return lines + metrics["notes"]


def stage_times(milliseconds: dict[str, float]) -> str:
    stages = ", ".join(f"{stage} {time:.2f}" for stage, time in milliseconds.items())
    return f"Milliseconds a frame (stages overlap): {stages}"


def speed(metrics: dict[str, Any]) -> list[str]:
    if not metrics["fps"]:
        return []
    about = metrics["speed"]
    line = f"{metrics['fps']:,.1f} FPS end to end"
    if "latency_ms" in about:
        line += f" at batch {about['batch']}; {about['latency_ms']:,.2f} ms for one image; "
        line += (
            f"{about['startup_seconds']:.1f} s to start; {about['engine']} {about['precision']} on {about['hardware']}"
        )
    return [line, stage_times(about["stages_ms"])]


def classes(metrics: dict[str, Any]) -> Table:
    shares = ("AP", "AP50", "AP75", "voc_AP", "precision", "recall", "f1")
    rows = [
        [
            each["name"],
            f"{each['truths']:,}",
            *(percent(each[key]) for key in shares),
            *(f"{each[key]:,}" for key in ("tp", "fp", "fn")),
            number(each["best_f1_conf"], 3),
        ]
        for each in sorted(metrics["classes"], key=lambda each: -each["truths"])
        if each["truths"] or each["fp"]
    ]
    return Table(["class", "objects", *shares, "TP", "FP", "FN", "best conf"], rows)


def by_network(result: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    networks: dict[str, list[dict[str, Any]]] = {}
    for row in result["rows"]:
        networks.setdefault(row["network"], []).append(row)
    return networks


def comparison(rows: list[dict[str, Any]]) -> Table:
    if "jitter_px" in rows[0]:
        return Table(
            ["suppressor", "detections", "jitter px", "smoothed", "flicker", "smoothed"],
            [
                [row["name"], f"{row['detections']:,}"]
                + [number(part[key]) for key in ("jitter_px", "flicker") for part in (row, row["smoothed"])]
                for row in rows
            ],
        )
    shares = ("AP", "AP50", "AP75", "APs", "AR100", "recall")
    return Table(
        ["suppressor", *shares, "ms", "AP against nms [95%]"],
        [
            [row["name"], *(percent(row[key]) for key in shares), number(row["suppress_ms"]), gain(row["against_nms"])]
            for row in rows
        ],
    )


def comparison_legend(result: dict[str, Any]) -> str:
    if "resamples" not in result:
        return (
            "Jitter is the frame-to-frame noise of a tracked box's sides, in pixels, apart from steady motion. "
            "Flicker is how often a lost object comes back, for each 100 detections."
        )
    return (
        f"In percent, on {result['images']:,} images. recall is at conf; ms is the CPU loop's time for one image "
        "at conf 0.001. A difference is noise if its paired bootstrap interval holds 0."
    )


def tuning(result: dict[str, Any]) -> Table:
    tuned, held = result["tuning"], result["held_out"]
    return Table(
        [result["metric"], "images", "baseline", "winner", "gain [95%]"],
        [
            [name, f"{part['images']:,}", percent(part["baseline"]), percent(part["winner"]), change]
            for name, part, change in (("tuned on", tuned, ""), ("held out", held, gain(held)))
        ],
    )


def tuning_verdict(result: dict[str, Any]) -> list[str]:
    winner = ", ".join(f"{key} {value}" for key, value in result["winner"].items() if value is not None)
    if result["kept_baseline"]:
        verdict = "Nothing beat the baseline on both parts of the images, so best.yaml keeps it."
    else:
        verdict = "best.yaml holds it."
    conf = "a conf for each class" if isinstance(result["conf"], dict) else f"conf {result['conf']:.3f}"
    return [f"The best of {result['trials']} trials: {winner}.", f"{verdict} The best F1 is at {conf}."]


def steps(account: dict[str, Any]) -> Table:
    """Every decay and removal, by box."""
    labels = {each["number"]: each["label"] for each in account["candidates"]}
    return Table(
        ["box", "by", "overlap", "before", "after", ""],
        [
            [f"#{step['box']} {labels[step['box']]}", f"#{step['by']}"]
            + [number(step[key], 3) for key in ("overlap", "before", "after")]
            + ["removed" if step["removed"] else "decayed"]
            for step in sorted(account["steps"] or (), key=lambda step: step["box"])
        ],
    )


def outcome(name: str, account: dict[str, Any]) -> str:
    kept = [f"#{each['number']}" for each in account["candidates"] if each["final_score"] is not None]
    line = f"{name} keeps {len(kept)} of {len(account['candidates'])}: {' '.join(kept)}"
    return line + (" (it replaces the whole call, so its steps are not known)" if account["steps"] is None else "")
