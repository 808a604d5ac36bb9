"""A data set, and boxes as columns: one row for each box of every image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from yolov3.detections import Detections
from yolov3.errors import Yolov3Error

DEFAULT_MAX_DET = 100
CROWDED = 70


@dataclass(frozen=True)
class Rows:
    image: np.ndarray
    """Positions in the data set's images."""
    category: np.ndarray
    """Positions in its categories."""
    boxes: np.ndarray
    """(N, 4) float64: x, y, width, height."""

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(*(getattr(self, column.name)[chosen] for column in fields(self)))

    @property
    def corners(self) -> np.ndarray:
        return np.hstack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])


@dataclass(frozen=True)
class Truth(Rows):
    area: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]]) -> Self:
        """Each row is image, category, x, y, width, height, area, crowd, difficult."""
        table = np.array(rows, np.float64).reshape(-1, 9)
        image, category = table[:, :2].astype(np.int64).T
        return cls(image, category, table[:, 2:6], table[:, 6], table[:, 7] > 0, table[:, 8] > 0)

    @property
    def counts(self) -> np.ndarray:
        """Whether each box is one to be found."""
        return ~(self.crowd | self.difficult)


@dataclass(frozen=True)
class Predictions(Rows):
    score: np.ndarray

    @classmethod
    def of(cls, found: Sequence[Detections], category_of: np.ndarray) -> Self:
        """From each image's detections. `category_of` gives each class's category, or -1 to leave it out."""
        boxes, scores, class_ids = (
            np.concatenate([getattr(each, name) for each in found]) for name in ("boxes", "scores", "class_ids")
        )
        boxes, scores = Detections(boxes, scores, class_ids, names=()).rounded()
        boxes[:, 2:] = (boxes[:, 2:] - boxes[:, :2]).round(2)
        image = np.repeat(np.arange(len(found)), [len(each) for each in found])
        category = category_of[class_ids]
        return cls(image, category, boxes, scores)[category >= 0]


class ImageInfo(NamedTuple):
    id: int | str
    path: str | None
    """None where only labels were given."""
    size: tuple[int, int] | None
    """As the annotation states it."""


class Category(NamedTuple):
    id: int | str
    name: str


@dataclass(frozen=True)
class Dataset:
    origin: str
    images: list[ImageInfo]
    categories: list[Category]
    truth: Truth
    has_names: bool = True
    has_labels: bool = True
    """False for a list of images without annotations, such as COCO's test-dev."""
    notes: tuple[str, ...] = ()
    """What was assumed in reading it."""
    whole: "Dataset | None" = None
    """The data set that this is a subset of."""

    @cached_property
    def max_det(self) -> int:
        """How many detections an image count towards AP."""
        most = int(np.bincount((self.whole or self).truth.image, minlength=1).max())
        return 3 * most if most > CROWDED else DEFAULT_MAX_DET

    def with_categories(self, ids: Iterable[int]) -> "Dataset":
        """Adds the ids that are not listed yet."""
        known = {each.id for each in self.categories}
        added = [Category(each, str(each)) for each in sorted(ids) if each not in known]
        return replace(self, categories=self.categories + added)

    def subset(self, positions: Sequence[int]) -> "Dataset":
        new_position = np.full(len(self.images), -1)
        new_position[list(positions)] = np.arange(len(positions))
        truth = replace(self.truth, image=new_position[self.truth.image])
        images = [self.images[position] for position in positions]
        return replace(self, images=images, truth=truth[truth.image >= 0], whole=self.whole or self)

    def first(self, limit: int | None) -> "Dataset":
        if limit is not None and limit < 1:
            raise Yolov3Error(f"--limit is {limit}: it should be at least 1")
        return self.subset(range(limit)) if limit and limit < len(self.images) else self
