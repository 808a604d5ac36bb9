"""The settings for what follows a source over time: tracks, ignored areas, lines, zones and named cameras."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer

from yolov3.base.errors import Yolov3Error, located
from yolov3.base.settings import Count, Positive, Settings
from yolov3.boxes.followed import Point
from yolov3.media.urls import is_url, scrubbed, without_secrets

DEFAULT_MEMORY = 1.25
DEFAULT_CONFIRM = 3
WEAK_SHARE = 0.4
"""Boxes that score down to this share of `conf` can carry a track on."""

Points = list[Point]


def _points(value: Any) -> Points:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    try:
        points = [(float(x), float(y)) for x, y in (_listed(point) for point in _listed(value))]
    except (TypeError, ValueError, OverflowError):
        raise Yolov3Error("expected a list of points in pixels, such as [[100, 300], [500, 300]]") from None
    if not all(math.isfinite(x) and math.isfinite(y) for x, y in points):
        raise Yolov3Error("a point is not a finite number")
    return points


def _listed(value: Any) -> Any:
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError
    return value


def _line(value: Any) -> Points:
    points = _points(value)
    if len(points) != 2:
        raise Yolov3Error(f"a line needs two points, but this has {len(points)}")
    if points[0] == points[1]:
        raise Yolov3Error("its two points are the same")
    return points


def _polygon(value: Any) -> Points:
    points = _points(value)
    if len(points) < 3:
        raise Yolov3Error(f"a polygon needs at least three points, but this has {len(points)}")
    if np.linalg.matrix_rank(np.subtract(points, points[0])) < 2:
        raise Yolov3Error("its points lie on one line, so it encloses nothing")
    for one, other in combinations(pairwise([*points, points[0]]), 2):
        if _separates(one, other) and _separates(other, one):
            raise Yolov3Error("its edges cross each other; list the points in their order around the outline")
    return points


def _separates(edge: Sequence[Point], ends: Sequence[Point]) -> bool:
    """Whether the two ends lie on opposite sides of the line through the edge."""
    (x1, y1), (x2, y2) = edge
    return math.prod((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in ends) < 0


def _camera(value: Any) -> "Camera":
    if isinstance(value, Camera):
        return value
    values = dict(value) if isinstance(value, Mapping) else {"source": value}
    source = values.get("source")
    # The usual message would quote the value, and with it a password.
    if isinstance(source, bool) or not isinstance(source, str | int) or source == "":
        raise Yolov3Error("source must be one URL, path or camera index")
    return Camera.checked(values | {"source": str(source)})


def _by_name(kind: str, check: Any) -> BeforeValidator:
    """Checks a mapping from names to lines, zones or cameras, and names the one that is wrong."""

    def check_each(given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise Yolov3Error(f"each {kind} needs a name: write `{kind}s: {{name: ...}}`")
        checked = {}
        for key, value in given.items():
            if not (name := str(key)).strip():
                raise Yolov3Error(f"a {kind} has an empty name")
            with located(f"{kind} {name!r}"):
                if name in checked:
                    raise Yolov3Error("it is named twice")
                checked[name] = check(value)
        return checked

    return BeforeValidator(check_each)


def _ignored_areas(given: Any) -> list[Points]:
    if not isinstance(given, list | tuple | np.ndarray):
        raise Yolov3Error("ignore must be a list of polygons, such as [[[0, 0], [300, 0], [300, 90]]]")
    areas = []
    for number, value in enumerate(given, 1):
        with located(f"ignore, polygon {number}"):
            areas.append(_polygon(value))
    return areas


Areas = Annotated[list[Points], BeforeValidator(_ignored_areas)]
Lines = Annotated[dict[str, Points], _by_name("line", _line)]
Zones = Annotated[dict[str, Points], _by_name("zone", _polygon)]


def _stored_source(source: str) -> str:
    """A mistyped URL is not known as one, and holds its password all the same."""
    return without_secrets(source) if is_url(source) else scrubbed(source)


class Camera(Settings):
    """A named source. Each of its three keys that is set replaces the general one."""

    source: Annotated[str, Field(repr=False), PlainSerializer(_stored_source, when_used="json")]
    ignore: Areas | None = None
    lines: Lines | None = None
    zones: Zones | None = None


class SceneSettings(Settings):
    track: bool = False
    smooth: bool = False
    track_memory: Positive = DEFAULT_MEMORY
    track_confirm: Count = DEFAULT_CONFIRM
    anchor: Literal["bottom", "centre", "center"] = "bottom"
    ignore: Areas = Field(default_factory=list)
    lines: Lines = Field(default_factory=dict)
    zones: Zones = Field(default_factory=dict)
    cameras: Annotated[dict[str, Camera], _by_name("camera", _camera)] = Field(default_factory=dict)

    @property
    def has_lines_or_zones(self) -> bool:
        of_a_camera = self.cameras and any(camera.lines or camera.zones for camera in self.cameras.values())
        return bool(self.lines or self.zones or of_a_camera)

    @property
    def tracks(self) -> bool:
        """Whether detections are given ids. Lines and zones need them."""
        return self.track or self.smooth or self.has_lines_or_zones

    @property
    def has_scene(self) -> bool:
        """Whether each source's detections must pass through a `Scene`."""
        return self.tracks or bool(self.ignore) or any(camera.ignore for camera in self.cameras.values())

    def for_stills(self) -> Self:
        """Of all that can follow a source over time, only the ignored areas mean anything in a single picture."""
        return self.changed(track=False, smooth=False, lines={}, zones={}, cameras={})
