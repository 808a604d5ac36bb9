"""Timing, and the rows of the result."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS = "yolov3"


@dataclass
class Row:
    section: str
    work: str
    who: str
    value: float | None
    """None for a peer that could not run."""
    unit: str
    agrees: bool | None = None
    """For a peer: whether its output is ours."""
    note: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    ratio: float | None = None
    """For a peer that agrees: how many times as fast we are."""


def with_ratios(rows: list[Row]) -> list[Row]:
    ours = {(row.section, row.work): row.value for row in rows if row.who.startswith(OURS) and row.agrees is None}
    for row in rows:
        if row.agrees and row.value and (own := ours.get((row.section, row.work))):
            row.ratio = own / row.value if row.unit == "FPS" else row.value / own
    return rows


@dataclass(frozen=True)
class Timer:
    device: str
    seconds: float
    """How long to go on repeating each measurement."""

    def wait(self) -> None:
        if self.device != "cpu":
            import torch

            (torch.mps if self.device == "mps" else torch.cuda).synchronize()

    def samples(self, function: Callable[[], object], fewest: int = 3, group: int = 1) -> np.ndarray:
        """Seconds for each call, after one that is not counted. The device is awaited after each `group` of calls."""
        function()
        self.wait()
        times: list[float] = []
        deadline = time.perf_counter() + self.seconds
        while len(times) < fewest or time.perf_counter() < deadline:
            start = time.perf_counter()
            for _ in range(group):
                function()
            self.wait()
            times.append((time.perf_counter() - start) / group)
        return np.array(times)

    def median(self, function: Callable[[], object]) -> float:
        """On a card, calls are grouped so that the wait itself does not count."""
        return float(np.median(self.samples(function, group=1 if self.device == "cpu" else 10)))
