"""Every example in the docs runs, every link leads somewhere, and what a release stored still opens."""

import json
import re
import shlex
import shutil
from pathlib import Path

import onnx
import pytest
from helpers import REPOSITORY, cell_box, photo, records, save, spotted, write_spotter, write_video

from yolov3 import Detector, validate
from yolov3.config import Config
from yolov3.suppress import registry

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
STORED = Path(__file__).with_name("stored")
# These take minutes or a cluster; test_bench.py and test_ray.py run the same flags.
SLOW = ("bench", "--workers", "--ray")


@pytest.fixture
def a_users_folder(tiny, tiny_detector, monkeypatch):
    monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    shutil.copytree(REPOSITORY / "configs", "configs")
    views = [photo()[4 * index :] for index in range(20)]
    for name in ("street.jpg", "photo.jpg", "more/a/b.png"):
        save(photo(), name)
    images = [{"id": index, "file_name": save(view, f"photos/{index}.jpg").name} for index, view in enumerate(views)]
    cups = [{"image_id": index, "category_id": 1, "bbox": [170, 20, 240, 280]} for index in range(20)]
    Path("labels.json").write_text(
        json.dumps({"images": images, "annotations": cups, "categories": [{"id": 1, "name": "cup"}]})
    )
    write_video("video.mp4", [photo()] * 4)
    for path in write_spotter(Path("backup"), ["cup", "other"]).parent.iterdir():
        shutil.copy(path, f"my{path.suffix}")
    Path("backup/spotter.weights").rename("backup/my-model_best.weights")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, a_users_folder, cli):
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            Detector.from_config("example.yaml")
        for words in (shlex.split(line, comments=True) for line in code.splitlines() if language == "sh"):
            if words[:1] == ["yolov3"] and not set(words) & set(SLOW):
                # The full model's weights are too large for a test.
                model = (
                    [] if {"--model", "tuned/best.yaml"} & set(words) else ["--model", "yolov3-tiny", "--size", "96"]
                )
                status, _, err = cli(*words[1:], *model, *["--trials", "8"] * (words[1] == "tune"))
                assert status == 0, (words, err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (path or page.name)).read_text("utf-8"))
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_setting_is_documented():
    assert [key for key in Config.model_fields if f"`{key}`" not in (REPOSITORY / "docs/settings.md").read_text()] == []


@pytest.mark.parametrize("release", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_what_a_release_stored_still_opens(release, cli, spotter):
    cli("export", "--model", spotter, "--out", "model.onnx")
    onnx.helper.set_model_props(
        exported := onnx.load("model.onnx"), json.loads((release / "onnx-metadata.json").read_text())
    )
    onnx.save(exported, "model.onnx")
    detector = Detector.from_config(release / "config.yaml", model="model.onnx")
    assert (detector.config.suppressor.name, detector.config.conf, detector.names) == (
        "combo",
        {"red": 0.5},
        ("red", "other"),
    )
    assert detector(spotted()).boxes.tolist() == [cell_box()]
    assert validate(annotations=release / "labels.json", predictions=release / "predictions.json")["tp"] == 1
    cli("detect", "--model", "model.onnx", "--source", save(spotted(), "a.png"), "--out", "out")
    assert records("out")[0]["detections"][0].keys() >= records(release)[0]["detections"][0].keys()
