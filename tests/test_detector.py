import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import reference
import torch
from helpers import assert_same_detections, cell_box, moving_spot, photo, save, spotted, threads_left_since, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from yolov3 import Detector, Yolov3Error, suppress
from yolov3.base.cache import code_digest
from yolov3.config import Config
from yolov3.config.arguments import Overrides
from yolov3.config.evaluation import EvaluationSettings
from yolov3.config.server import ServerSettings
from yolov3.detector import inference_of
from yolov3.media.frame import Frame
from yolov3.media.resize import network_input, place
from yolov3.model.loading import load_model


def test_the_dog_photo(tiny, tiny_detector, data):
    found = Detector(tiny, device="cpu", precision="fp32")(data / "images/dog.jpg")
    assert found.labels == ["car", "bicycle", "dog", "truck"]
    assert [round(score, 2) for score in found.scores.tolist()] == [0.65, 0.60, 0.57, 0.55]
    assert_same_detections(tiny_detector(data / "images/dog.jpg"), found, score=2e-3, box=0.5)


def test_people_are_followed_through_the_video(tiny, data):
    stream = Detector(tiny, classes="person", every=8).stream(data / "video/one-by-one-person-detection.mp4")
    people = [len(found) for _, found in stream]
    assert people[0] == 0 and 0.5 < np.mean(np.array(people) > 0) < 0.95 and np.mean(np.array(people) > 1) < 0.15


def test_every_kind_of_input_gives_one_result(tiny_detector):
    image = photo()
    expected, tensor = tiny_detector(image), torch.tensor(image).permute(2, 0, 1)
    assert expected.labels[0] == "cup"
    path = save(image, "a.png")
    for given_as in (
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        tensor,
        tensor / 255,
        np.asfortranarray(image),
    ):
        assert_same_detections(tiny_detector(given_as), expected)
    assert_same_detections(tiny_detector(cv2.imread("a.png"), color="bgr"), expected)
    for many in ([path, image], np.stack([image, image]), torch.stack([tensor, tensor])):
        assert [found.labels for found in tiny_detector(many)] == [expected.labels] * 2
    assert tiny_detector([]) == []


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "cv2.imread"),
        (np.zeros((8, 8, 3)), "uint8"),
        (np.zeros((3, 8, 8), np.uint8), r"\(height, width, 3\)"),
        (np.zeros((0, 8, 3), np.uint8), "empty"),
        (torch.full((3, 8, 8), 255.0), "from 0 to 1"),
        (torch.zeros(8, 8, 3), r"\(3, height, width\)"),
        ("absent.jpg", "absent.jpg: No such file"),
    ],
)
def test_input_that_would_be_misread_is_refused(spotter, image, message):
    with pytest.raises(Yolov3Error, match=message):
        Detector(spotter)(image)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"multi_label": True},
        {"agnostic": True},
        {"agnostic": [["car", "truck", "bus"]]},
        {"classes": "dog,7"},
        {"max_det": 2},
    ],
    ids=str,
)
def test_detections_are_the_raw_boxes_suppressed_then_clipped(tiny, tiny_detector, data, settings):
    raw = tiny_detector.raw(data / "images/dog.jpg")
    assert raw.shape == (2535, 85)
    scores = raw[:, 4:5] * raw[:, 5:]
    wanted = (scores > 0.02) & (settings.get("multi_label") or scores == scores.max(axis=1, keepdims=True))
    anchors, classes = np.nonzero(wanted & (np.isin(np.arange(80), [16, 7]) if "classes" in settings else True))
    groups = classes * (settings.get("agnostic") is not True)
    groups = np.where(np.isin(classes, [5, 7]), 2, groups) if isinstance(settings.get("agnostic"), list) else groups
    boxes, _, kept = reference.suppress(
        "nms", raw[anchors, :4], scores[anchors, classes], groups, 0.02, settings.get("max_det")
    )
    found = Detector(tiny, device="cpu", conf=0.02, **settings)(data / "images/dog.jpg")
    assert found.class_ids.tolist() == classes[kept].tolist()
    np.testing.assert_allclose(found.boxes, boxes.clip(0, [768, 576] * 2), atol=0.01)


def test_conf_by_class(tiny, data):
    found = Detector(tiny, conf={"car": 0.9, "truck": 0.5, "default": 0.58}, max_det=2)(data / "images/dog.jpg")
    assert found.labels == ["bicycle", "truck"]


@given(width=st.integers(1, 300), height=st.integers(1, 300))
def test_letterbox_is_opencvs_bilinear_resize_with_floored_pads(spotter, width, height):
    model = load_model(Config.load(model=spotter, resize="letterbox", size="96x64"))
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    size = (96, max(height * 96 // width, 1)) if width * 64 > height * 96 else (max(width * 64 // height, 1), 64)
    left, top = (96 - size[0]) // 2, (64 - size[1]) // 2
    expected = np.full((64, 96, 3), 0.5)
    expected[top : top + size[1], left : left + size[0]] = cv2.resize(image / 255, size)
    np.testing.assert_allclose(network_input([Frame.of(image)], model)[0].transpose(1, 2, 0), expected, atol=1e-4)
    corners = np.float32([[left, top, left + size[0], top + size[1]]])
    np.testing.assert_allclose(place(Frame.of(image), model).to_source(corners), [[0, 0, width, height]], atol=1e-3)


def test_odd_padding_on_a_large_image(spotter):
    image = np.full((1571, 3775, 3), 100, np.uint8)
    # The picture fills 1280 x 532 from row 374; this is the cell at column 100, row 100.
    box = np.array([800, 800 - 374, 808, 808 - 374]) * ([3775 / 1280, 1571 / 532] * 2)
    image[round(box[1]) : round(box[3]), round(box[0]) : round(box[2])] = (255, 0, 0)
    np.testing.assert_allclose(Detector(spotter, size=1280, resize="letterbox")(image).boxes, [box], atol=0.01)


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_threads_share_a_detector_and_results_never_change(spotter, engine):
    detector = Detector(spotter, engine=engine, device="cpu" if engine == "onnx" else "auto")
    cells = [(index % 8, index // 8) for index in range(64)] * 3
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda cell: detector(spotted(cells=[cell])), cells))
    assert [found.boxes.tolist() for found in results] == [[cell_box(cell=cell)] for cell in cells]


def test_stream_converts_lazily_and_frees_its_threads_when_left(spotter):
    video, before = write_video("a.mp4", moving_spot(300)), set(threading.enumerate())
    for frame, found in Detector(spotter, batch=4).stream(video):
        assert found.boxes.tolist() == [cell_box(cell=(frame.index % 8, 2))] and frame.time == frame.index / 25
        if frame.index == 9:
            assert frame.image.shape == (96, 160, 3) and set(threading.enumerate()) > before
            break
    assert threads_left_since(before) == []


def test_stream_takes_iterables_of_paths_or_images_but_not_one_image(spotter):
    write_video("a.mp4", moving_spot(3))
    detector = Detector(spotter, size=np.int64(64), classes=np.array([0]))
    assert len(list(detector.stream(Path().glob("*.mp4")))) == len(list(detector.stream(moving_spot(3)))) == 3
    with pytest.raises(Yolov3Error, match="call the detector itself"):
        next(detector.stream(spotted()))


def test_stream_yields_the_rest_before_it_reports_a_bad_file(spotter):
    save(spotted(), "in/b.png")
    Path("in/a.png").write_text("no")
    seen = []
    with pytest.raises(Yolov3Error, match=r"a\.png: not an image"):
        seen.extend(frame.source for frame, _ in Detector(spotter).stream("in"))
    assert seen == [str(Path("in/b.png"))]


@pytest.mark.parametrize("batch", ["auto", 8])
def test_out_of_memory_lowers_an_automatic_batch_and_loses_no_frame(spotter, batch):
    detector = Detector(spotter, engine="torch", batch=batch)
    inference_of(detector).runner.batch, network = 8, inference_of(detector).runner.engine._network

    def short_of_memory(images):
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return network(images)

    inference_of(detector).runner.engine._network = short_of_memory
    stream = detector.stream(write_video("a.mp4", moving_spot(30)))
    if batch == "auto":
        assert [found.boxes[0, 0] for _, found in stream] == [20 * (index % 8) for index in range(30)]
        assert inference_of(detector).runner.batch == 2
    else:
        with pytest.raises(Yolov3Error, match="at batch 8"):
            list(stream)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["detect", "--help"], {"numpy", "pydantic", "torch"}),
        (["detect", "--device=cpu"], {"torch", "ray", "matplotlib"}),
    ],
)
def test_slow_imports_wait_until_they_are_needed(spotter, arguments, unwanted):
    code = "import sys; from yolov3.cli import run; assert not run(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, *arguments, f"--model={spotter}"], text=True)
    assert not unwanted & set(modules.splitlines()[-1].split())


def test_a_detector_shows_only_what_the_docs_describe(spotter):
    public = {name for name in dir(Detector(spotter)) if not name.startswith("_")}
    assert public == {"config", "from_config", "names", "raw", "stream"}


def test_every_setting_of_a_detector_is_a_typed_argument():
    others = {*EvaluationSettings.model_fields, *ServerSettings.model_fields}
    assert set(Overrides.__annotations__) == set(Config.model_fields) - others


def test_settings_for_one_call(tiny, tiny_detector):
    usual = tiny_detector(photo())
    for settings in ({"conf": 0.02, "classes": ["dining table"]}, {"conf": 0.01, "suppressor": "vote", "max_det": 3}):
        expected = Detector(tiny, device="cpu", **settings)(photo())
        assert len(expected) and expected.labels != usual.labels
        assert_same_detections(tiny_detector(photo(), **settings), expected)
    assert_same_detections(tiny_detector(photo()), usual)
    for settings, message in [({"size": 320}, "size is fixed"), ({"cnof": 1}, "'conf'"), ({"conf": 2}, "conf is 2")]:
        with pytest.raises(Yolov3Error, match=message):
            tiny_detector(photo(), **settings)


def test_stream_gives_frames_in_the_colour_order_that_was_asked_for(spotter):
    detector = Detector(spotter)
    for source in (write_video("a.mp4", moving_spot(1)), [spotted(cells=[(0, 2)])[..., ::-1]]):
        ((frame, found),) = detector.stream(source, color="bgr")
        np.testing.assert_allclose(frame.image[30, 10], [0, 0, 255], atol=4)
        assert found.boxes.tolist() == detector(frame).boxes.tolist() == [cell_box(cell=(0, 2))]


@pytest.mark.parametrize("source", [None, 1.5, True, b"bytes", ["a.png", None], [None]], ids=str)
def test_what_cannot_be_streamed_is_refused(spotter, source):
    with pytest.raises(Yolov3Error, match=r"stream takes|expected a path"):
        list(Detector(spotter).stream(source))


def test_a_call_gives_no_false_ids_and_points_to_the_tracker(spotter):
    detector = Detector(spotter, track=True)
    with pytest.warns(UserWarning, match=r"yolov3\.Tracker"):
        assert detector(spotted()).track_ids is None
    *_, (_, last) = detector.stream([spotted()] * 5)
    assert last.track_ids.tolist() == [1] and last.draw(spotted()).shape == (96, 160, 3)


def test_a_call_leaves_out_ignored_areas(spotter):
    detector = Detector(spotter, ignore=[[[0, 0], [80, 0], [80, 96], [0, 96]]])
    assert detector(spotted(cells=[(1, 2), (6, 2)])).boxes.tolist() == [cell_box(cell=(6, 2))]


def test_a_cache_that_cannot_be_written_is_named(spotter, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("YOLOV3_CACHE", "file/cache")  # Permissions would not stop root.
    with pytest.raises(Yolov3Error, match=r"cannot use the cache file.cache.*Not a directory.*YOLOV3_CACHE"):
        Detector(spotter, engine="onnx", device="cpu")(spotted())


def test_a_pattern_for_code_that_has_moved_is_a_fault():
    with pytest.raises(LookupError, match="moved"):
        code_digest("detector.py", "moved/*.py")


def test_a_pickled_detector_works_from_any_folder(spotter, monkeypatch):
    detector = Detector(os.path.relpath(spotter), conf={"red": 0.5}, suppressor="vote")
    found = detector(spotted())
    stored = pickle.dumps((detector, found))
    monkeypatch.chdir("/")
    copy, found_copy = pickle.loads(stored)
    assert len(stored) < 4000 and repr(copy) == repr(detector)
    assert copy(spotted()).to_dicts() == found.to_dicts() == found_copy.to_dicts() != []


FORKING = """
import os, signal, sys
from yolov3 import Detector

detectors = [Detector(sys.argv[1], engine=engine, device="cpu", size=256) for engine in sys.argv[2:]]
expected = [each("a.png").to_dicts() for each in detectors]
for uses_them in (False, True):
    if not (child := os.fork()):
        signal.alarm(100)
        sys.exit(uses_them and [each("a.png").to_dicts() for each in detectors] != expected)
    assert os.waitpid(child, 0)[1] == 0, uses_them
assert all(expected) and [each("a.png").to_dicts() for each in detectors] == expected
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_a_detector_and_exits(spotter):
    save(spotted(), "a.png")
    command = [sys.executable, "-c", FORKING, spotter, "auto", "onnx", "openvino", "torch"]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True)


def test_mistakes_in_making_things_are_errors_of_ours(spotter):
    for mistake, message in [
        (lambda: suppress.Greedy(iou=7), "iou is 7"),
        (lambda: Detector.from_config(None, model=spotter), "path of a YAML file"),
        (lambda: Detector(spotter, path="a.yaml"), "unknown key 'path'"),
        (lambda: Detector(spotter, names=["a", "b"]), "a file's path"),
        (lambda: Detector(spotter)(spotted(), iou=0.3), "belongs to the suppressor"),
    ]:
        with pytest.raises(Yolov3Error, match=message):
            mistake()
    assert len(Detector(spotter, classes=[np.int64(0)])(spotted())) == 1


def test_an_array_past_the_limit_is_refused_before_it_is_copied(spotter):
    with pytest.raises(Yolov3Error, match="passes the limit"):
        Detector(spotter)(np.broadcast_to(np.uint8(0), (10**7, 10**7, 3)))
