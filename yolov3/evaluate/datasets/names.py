"""Finds the class names that lie beside a folder of labels."""

from collections.abc import Iterable
from pathlib import Path

from yolov3.errors import Yolov3Error
from yolov3.files import read_yaml
from yolov3.model.names import read_names

NAME_FILES = ("classes.txt", "*.names", "*.data", "data.yaml", "data.yml", "dataset.yaml")


def find_label_names(folders: Iterable[Path]) -> tuple[str, ...] | None:
    """From the first of `folders` that has any."""
    for folder in folders:
        found = {file: _read(file) for pattern in NAME_FILES for file in sorted(folder.glob(pattern)) if file.is_file()}
        if len(set(found.values())) > 1:
            raise Yolov3Error(f"{', '.join(map(str, found))} give different class names; keep only the right one")
        if found:
            return next(iter(found.values()))
    return None


def _read(file: Path) -> tuple[str, ...]:
    if file.suffix not in (".yaml", ".yml"):
        return read_names(file)
    names = read_yaml(file).get("names")
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[index] for index in range(len(names))]
    if not isinstance(names, list) or not all(type(name) in (str, int) for name in names):
        raise Yolov3Error(
            f"{file}: `names` must be a list of names, or a map from 0, 1, 2, ...; quote any such as `no`"
        )
    return tuple(map(str, names))
