"""What users stored with a release opens in this one. Each folder in stored/ was written by that release."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cell_box, photo, records, save, spotted, write_spotter

from yolov3 import Detector, validate

WRITTEN_IN = "/tmp/stored"
SOURCES_MODIFIED_NS = 10**18


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


def copy_here(stored, target):
    """Stored files hold the paths of the place where they were written."""
    Path(target).write_text(stored.read_text().replace(WRITTEN_IN, Path.cwd().as_posix()))


def test_a_config(release):
    copy_here(release / "config.yaml", "config.yaml")
    detector = Detector.from_config("config.yaml", model=write_spotter(Path("model")))
    assert (detector.config.suppressor.name, detector.config.conf) == ("combo", {"red": 0.5})
    assert detector(spotted()).boxes.tolist() == [cell_box()]


def test_results(release, cli, spotter):
    assert validate(annotations=release / "labels.json", predictions=release / "predictions.json")["tp"] == 1
    cli("detect", "--model", spotter, "--source", save(spotted(), "a.png"), "--out", "out")
    assert records("out")[0]["detections"][0].keys() >= records(release)[0]["detections"][0].keys()


def test_an_exported_model_finds_what_it_found_then(release):
    then = json.loads((release / "random-detections.jsonl").read_text())["detections"]
    found = Detector(release / "random.onnx", conf=0.02, device="cpu")(photo())
    assert found.labels == [each["label"] for each in then] and set(found.labels) == {"cat", "dog"}
    np.testing.assert_allclose(found.scores, [each["score"] for each in then], atol=1e-4)
    # Cells in the padding tie, so their order is free.
    assert all(np.abs(found.boxes - each["box"]).max(axis=1).min() < 0.1 for each in then)


@pytest.mark.parametrize("settings", [["--model", "model/spotter.weights"], ["--config", "out/config.yaml"]], ids=str)
def test_a_run_is_resumed_in_the_precision_that_it_had(release, cli, settings):
    shutil.copytree(release / "resume", ".", dirs_exist_ok=True)
    for file in ("out/.yolov3/ledger", "out/config.yaml"):
        copy_here(release / "resume" / file, file)
    for source in Path("in").iterdir():  # Git does not keep the times of files.
        os.utime(source, ns=(SOURCES_MODIFIED_NS, SOURCES_MODIFIED_NS))
    write_spotter(Path("model"))
    save(spotted(cells=[(3, 2)]), "in/c.png")
    status, out, err = cli("detect", *settings, "--source", "in", "--no-render", "--out", "out", "--resume")
    assert status == 0, err
    assert "2 of 3 sources are finished" in out and "onnx engine on cpu, fp32" in out
    assert records("out")[:2] == records(release / "resume/out")
    assert [line["detections"][0]["box"] for line in records("out")] == [cell_box(cell=(n, 2)) for n in (1, 2, 3)]
