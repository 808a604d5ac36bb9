"""YOLO text labels: for each image a file with lines of class, centre x, centre y, width and height, as fractions."""

import os
from collections.abc import Iterator
from pathlib import Path

from yolov3.errors import Yolov3Error, listing, located
from yolov3.evaluate.datasets.names import find_label_names
from yolov3.evaluate.tables import Category, Dataset, ImageInfo, Truth
from yolov3.files import read_text
from yolov3.media.images import open_image
from yolov3.media.sources import find_images, walk
from yolov3.model.names import darknet_path, data_entry, read_names

LABEL_BYTES = 2**26
MOST_CLASSES = 100_000


def read_yolo(folder: Path, labels: Path | None) -> Dataset:
    images = [Path(file) for file in find_images(folder)]
    roots = _label_folders(folder, labels)
    files = [
        _first([root / image.relative_to(folder) for root in roots] + _usual_places(image) * (not labels))
        for image in images
    ]
    used = {file for file in files if file}
    for root in dict.fromkeys(root for root in roots if any(file.is_relative_to(root.absolute()) for file in used)):
        _refuse_orphans(root, used)
    above = [place for root in (*roots, folder) for place in (root, *list(root.absolute().parents)[:2])]
    names = find_label_names(sorted(dict.fromkeys(above), key=lambda place: -len(place.absolute().parts)))
    return _dataset(str(labels or folder), folder, images, files, names)


def read_darknet_data(data_file: Path) -> Dataset:
    image_list = data_entry(data_file, "valid")
    lines = [line.strip() for line in read_text(image_list, limit=None).splitlines() if line.strip()]
    found = {line: darknet_path(line, image_list) for line in lines}
    if missing := [line for line, path in found.items() if not path]:
        raise Yolov3Error(f"{image_list} lists images that do not exist:{listing(missing)}")
    images = sorted({path.absolute() for path in found.values() if path})
    folder = Path(os.path.commonpath([image.parent for image in images] or [image_list.parent]))
    return _dataset(
        str(data_file), folder, images, [_first(_usual_places(image)) for image in images], read_names(data_file)
    )


def _label_folders(folder: Path, labels: Path | None) -> list[Path]:
    """`--annotations labels` goes with `--images images/val` too."""
    if labels:
        return [next((inner for inner in (labels / folder.name, labels / "labels") if inner.is_dir()), labels)]
    return [place for place in (*_usual_folders(folder.absolute()), folder) if place.is_dir()]


def _usual_folders(folder: Path) -> list[Path]:
    parts = folder.parts
    swapped = [
        Path(*parts[:i], "labels", *parts[i + 1 :]) for i, part in enumerate(parts) if part in ("images", "JPEGImages")
    ]
    return [*swapped[-1:], folder / "labels"]


def _usual_places(image: Path) -> list[Path]:
    return [image, *(folder / image.name for folder in _usual_folders(image.absolute().parent))]


def _first(places: list[Path]) -> Path | None:
    files = (place.with_suffix(suffix) for place in places for suffix in (".txt", ".TXT"))
    return next((file.absolute() for file in files if file.is_file()), None)


def _refuse_orphans(root: Path, used: set[Path]) -> None:
    """Labels whose image is missing would silently shrink the set."""
    orphans = []
    for file in map(Path, walk(str(root))):
        if file.suffix.lower() == ".txt" and file.absolute() not in used:
            words = read_text(file, limit=None, errors="replace").split(maxsplit=5)
            orphans += [str(file)] * (
                len(words) >= 5 and all(word.replace(".", "").isdecimal() for word in words[:5]) and "." in words[1]
            )
    if orphans:
        raise Yolov3Error(f"these label files have no image:{listing(orphans)}")


def parse_labels(text: str, classes: int) -> Iterator[tuple[int, float, float, float, float]]:
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, x, y, width, height = map(float, line.split())
        except ValueError:
            raise Yolov3Error(f"line {number}: expected `class x y width height`, not {line.strip()[:60]!r}") from None
        if not (label.is_integer() and 0 <= label < classes):
            raise Yolov3Error(f"line {number}: the class {label:g} is not one of 0 to {classes - 1}")
        if not (all(-0.5 <= value <= 1.5 for value in (x, y)) and all(0 <= value <= 2 for value in (width, height))):
            raise Yolov3Error(f"line {number}: the box must be in fractions of the image, not {line.strip()[:60]!r}")
        yield int(label), x, y, width, height


def _dataset(
    origin: str, folder: Path, images: list[Path], files: list[Path | None], names: tuple[str, ...] | None
) -> Dataset:
    if not any(files):
        raise Yolov3Error(f"{origin} holds no label file for any of the {len(images):,} images")
    described, rows, problems = [], [], []
    for position, (image, file) in enumerate(zip(images, files, strict=True)):
        try:
            with located(image):
                frame = open_image(str(image))
            text = read_text(file, LABEL_BYTES) if file else ""
            with located(file):
                for label, x, y, width, height in parse_labels(text, len(names) if names else MOST_CLASSES):
                    width, height = width * frame.width, height * frame.height
                    box = x * frame.width - width / 2, y * frame.height - height / 2, width, height
                    rows.append((position, label, *box, width * height, 0, 0))
            described.append(ImageInfo(image.relative_to(folder).as_posix(), str(image), (frame.width, frame.height)))
        except Yolov3Error as error:
            problems.append(str(error))
    if problems:
        raise Yolov3Error(f"the data set cannot be read whole:{listing(problems)}")
    count = len(names) if names else 1 + max((row[1] for row in rows), default=0)
    categories = [Category(index, names[index] if names else str(index)) for index in range(count)]
    return Dataset(origin, described, categories, Truth.of(rows), has_names=bool(names))
