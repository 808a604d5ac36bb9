"""Builds one HTML file with everything inside. All text is escaped, and pictures are images that run nothing."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from yolov3.report.tables import Table

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser sets the text, in any script.
    "text.parse_math": False,
    "font.size": 10,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Page:
    def __init__(self, title: str, subtitle: str) -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[tuple[str, Any]] = []

    def heading(self, text: str) -> None:
        self._blocks.append(("heading", text))

    def text(self, *paragraphs: str) -> None:
        self._blocks += [("text", paragraph) for paragraph in paragraphs]

    def table(self, table: Table) -> None:
        self._blocks.append(("table", table))

    def heat_map(self, rows: Sequence[str], columns: Sequence[str], counts: np.ndarray) -> None:
        shades = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)) ** 0.5
        cells = [list(zip(*pair, strict=True)) for pair in zip(counts.tolist(), shades.round(2).tolist(), strict=True)]
        self._blocks.append(("heat", (columns, list(zip(rows, cells, strict=True)))))

    def _figure(self, kind: str, data: bytes, caption: str, wide: bool = False) -> None:
        if not self._blocks or self._blocks[-1][0] != "figures":
            self._blocks.append(("figures", []))
        self._blocks[-1][1].append((f"data:image/{kind};base64,{base64.b64encode(data).decode()}", caption, wide))

    def photo(self, image: np.ndarray, caption: str, wide: bool = False) -> None:
        Image.fromarray(image).save(encoded := io.BytesIO(), "JPEG", quality=85)
        self._figure("jpeg", encoded.getvalue(), caption, wide)

    @contextmanager
    def plot(self, caption: str, x: str, y: str) -> Iterator[Any]:
        """Yields the axes. Lines with labels get a legend."""
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure((5.4, 3.9))
            axes = figure.add_axes((0.13, 0.13, 0.84, 0.84), xlabel=x, ylabel=y)
            yield axes
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize=8)
            figure.savefig(encoded := io.BytesIO(), format="svg")
        self._figure("svg+xml", encoded.getvalue(), caption)

    def render(self) -> bytes:
        environment = jinja2.Environment(loader=jinja2.PackageLoader("yolov3", "report"), autoescape=True)
        html = environment.get_template("page.html").render(
            title=self._title, subtitle=self._subtitle, blocks=self._blocks
        )
        return html.encode(errors="backslashreplace")
