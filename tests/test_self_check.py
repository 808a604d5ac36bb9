"""The self-check catches kernels that are made wrong, passes sound ones, and runs once. Also `yolov3 check`."""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_detections, cell_box, photo, random_model, spotted, vocabulary_cfg

from yolov3 import Detector, Yolov3Error, engines, runtime
from yolov3.base import hardware
from yolov3.config import Config
from yolov3.detector import inference_of
from yolov3.engines import Choice
from yolov3.engines.numba import cpu
from yolov3.engines.plain import plain_rows
from yolov3.formula import xp
from yolov3.media.frame import Frame
from yolov3.media.resize import network_input
from yolov3.model.loading import load_model
from yolov3.model.network import Network
from yolov3.runtime import self_check, trials
from yolov3.workflows.trial_model import write_trial_model

needs_avx2 = pytest.mark.skipif(not cpu.has_avx2(), reason="needs the numba engine")


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    """No pass is remembered from another test, though compiled kernels are."""
    monkeypatch.setattr(self_check, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(hardware, "_failed_triton", set())
    return lambda: list(tmp_path.glob("checks/*"))


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("yolov3"), "propagate", True)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_trial_model(tmp_path_factory.mktemp("trial"))


@pytest.fixture
def numba_first(monkeypatch):
    monkeypatch.setattr(engines, "_by_speed", lambda kind, precision: ["numba", "onnx"])


def test_the_plain_network_equals_pytorchs(tmp_path):
    model = load_model(Config.load(model=random_model(tmp_path, vocabulary_cfg())))
    images = network_input([Frame.of(photo())], model)
    expected = Network(*model.darknet())(torch.from_numpy(images))[0]
    np.testing.assert_allclose(plain_rows(model, images[0]), expected, atol=1e-3)


def spoil_numba(monkeypatch, fault):
    from yolov3.engines.numba import engine, program

    run = program.Program.run

    def spoilt(self, image, out, *more):
        run(self, image, out, *more)
        if fault == "raises":
            raise RuntimeError("LLVM ERROR: cannot select")
        rows = out.reshape(-1, 85)
        if fault == "one value":
            rows[-1, 4] += 2
        if fault == "5% too large":
            rows *= 1.05
        if fault == "NaN":
            rows[7, 30] = np.nan

    monkeypatch.setattr(program.Program, "run", spoilt)
    if fault == "does not start":
        monkeypatch.setattr(engine, "PackedWeights", lambda model: 1 / 0)


@needs_avx2
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("one value", "output is off"),
        ("5% too large", "output is off"),
        ("NaN", "output is off by nan"),
        ("raises", "RuntimeError: LLVM ERROR"),
        ("does not start", "ZeroDivisionError"),
    ],
)
def test_auto_warns_and_moves_on_and_a_named_engine_is_an_error(
    small, numba_first, monkeypatch, warnings, records, fault, cause
):
    spoil_numba(monkeypatch, fault)
    settings = {"device": "cpu", "size": 96, "conf": 0.6}
    detector = Detector(small, **settings)
    (warning,) = warnings()
    assert "slower onnx engine" in warning and "numba engine failed its self-check" in warning and cause in warning
    found = detector(photo())
    assert "onnx engine" in repr(detector) and len(found)
    assert_same_detections(found, Detector(small, precision="fp32", **settings)(photo()))
    with pytest.raises(Yolov3Error, match=f"numba engine failed its self-check on cpu in int16: .*{cause}"):
        Detector(small, engine="numba", **settings)
    assert not records()


def test_a_wrong_openvino_is_caught(small, monkeypatch):
    from yolov3.engines.openvino.engine import OpenVinoEngine

    Detector(small, engine="openvino", precision="fp32", size=96)
    call = OpenVinoEngine.__call__
    monkeypatch.setattr(OpenVinoEngine, "__call__", lambda engine, images: call(engine, images[::-1]))
    with pytest.raises(Yolov3Error, match="openvino engine failed"):
        Detector(small, engine="openvino", precision="fp32", size=96, batch=2)


@needs_avx2
def test_a_pass_is_remembered_until_something_changes(spotter, small, monkeypatch):
    import numba

    checks, findings = [], trials.findings
    monkeypatch.setattr(trials, "findings", lambda *given: checks.append(None) or findings(*given))

    def is_checked(model=spotter, **settings):
        checks.clear()
        detector = Detector(model, engine="numba", **settings)
        detector([spotted(160, 40), spotted(40, 160)])
        return len(checks)

    assert [is_checked(), is_checked(), is_checked(conf=0.5, suppressor="vote")] == [1, 0, 0]
    assert [is_checked(resize="fit"), is_checked(resize="fit"), is_checked(small, size=64)] == [1, 0, 1]
    monkeypatch.setattr(numba, "__version__", "99.0")
    assert is_checked() == 1
    monkeypatch.setattr(self_check, "_device", lambda device: "another CPU")
    assert [is_checked(), is_checked()] == [1, 0]


@needs_avx2
def test_no_false_alarm_on_the_real_models(tiny, v4_tiny, data, records):
    models = [tiny, v4_tiny, *(data / "models").glob("*.weights")]
    for model in models:
        Detector(model, engine="numba")
    assert len(records()) == len(models) == 4


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.half), ("bf16", torch.bfloat16)])
def test_no_false_alarm_where_a_network_magnifies_rounding(tmp_path, monkeypatch, precision, dtype):
    """PyTorch, rounding after each layer, plays the engine. The usual tolerance is made far too small for it."""
    config = Config.load(model=random_model(tmp_path, vocabulary_cfg()), engine="torch", device="cpu")
    runner = inference_of(Detector(config)).runner
    layer = Network.layer
    monkeypatch.setattr(Network, "layer", lambda *given: layer(*given).to(dtype).float())
    monkeypatch.setitem(trials.TOLERANCES, precision, trials.TOLERANCES[precision]._replace(usual=1e-5))

    def passes(claimed):
        runner.engine.precision = claimed
        monkeypatch.setattr(type(runner.engine), "dtype", torch.float)
        return all(finding.passed for finding in trials.findings(runner, config, config.suppressor))

    assert passes(precision) and not passes("fp32")


def half_a_pixel_off(index, length, source_length):
    return xp.minimum(xp.maximum(index * source_length / length, 0.0), source_length - 1)


def unscaled(values, start, scale):
    return values - start


def spoil_triton(monkeypatch, part):
    from yolov3.engines.triton import launch
    from yolov3.formula.triton_xp import compiled
    from yolov3.media import gpu_resize
    from yolov3.runtime import deliver, fused_runner

    def changed(kernel, change):
        run = kernel.run
        monkeypatch.setattr(kernel, "run", lambda *given, **named: run(*given, **change(named)))

    def no_code(named):
        raise RuntimeError("Triton Error [CUDA]: no kernel image is available")

    if part == "convolution":
        changed(launch.kernels.conv, lambda named: named | {"bias": named["bias"].roll(1)})
    if part == "a full batch":
        changed(launch.kernels.conv, lambda named: named | {"pixels": min(named["pixels"], 64)})
    if part == "launch":
        changed(launch.kernels.conv, no_code)
    if part == "resizing":
        monkeypatch.setattr(gpu_resize, "source_position", compiled(half_a_pixel_off))
    if part == "suppression":
        pool = fused_runner.suppress_pool
        monkeypatch.setattr(fused_runner, "suppress_pool", lambda *given: pool(*given).roll(1, 0))
    if part == "the way back":
        monkeypatch.setattr(deliver, "moved", compiled(unscaled))
    if part == "replay":
        import cuda_stand_ins

        monkeypatch.setattr(cuda_stand_ins.Graph, "replay", lambda graph: [each.zero_() for each in graph.memory])


@pytest.fixture
def with_graphs(triton_device, monkeypatch):
    if triton_device == "cpu":
        from cuda_stand_ins import StandInCard

        StandInCard(monkeypatch)
        monkeypatch.setattr(trials, "DETECTIONS", 4)  # The interpreter takes long over each.
    return {"device": triton_device, "precision": "fp32", "batch": 2}


def test_sound_triton_kernels_pass_once(spotter, with_graphs, records):
    for _ in range(2):
        assert Detector(spotter, engine="triton", **with_graphs)(spotted()).boxes.tolist() == [cell_box()]
    assert len(records()) == 1


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("convolution", "the network"),
        ("a full batch", "the network"),
        ("launch", "no kernel image"),
        ("resizing", "resizing differs"),
        ("suppression", "suppression agrees with the CPU's on [0-9] of"),
        ("the way back", "suppression agrees with the CPU's on [0-9] of"),
        ("replay", "the network"),
    ],
)
def test_each_wrong_part_of_the_gpu_path_is_caught(spotter, with_graphs, monkeypatch, part, cause):
    if part == "replay" and with_graphs["device"] != "cpu":
        pytest.skip("only a stand-in graph can be spoilt")
    spoil_triton(monkeypatch, part)
    with pytest.raises(Yolov3Error, match=f"triton engine failed its self-check.*{cause}"):
        Detector(spotter, engine="triton", **with_graphs)


@pytest.mark.parametrize(
    ("first", "part", "where", "warned"),
    [
        ("torch", None, "in Triton", []),
        ("triton", "convolution", "in Triton", ["Using the slower torch engine"]),
        ("torch", "resizing", "in the CPU loop", ["The CPU resizes and suppresses"]),
    ],
)
def test_what_is_sound_stays_on_the_card(spotter, with_graphs, monkeypatch, warnings, first, part, where, warned):
    """Where the first engine is torch, this is a T4."""
    device = with_graphs["device"]
    allowed = [Choice(engine, device, "fp32") for engine in dict.fromkeys([first, "torch"])]
    monkeypatch.setattr(runtime, "choices", lambda model, config: allowed)
    monkeypatch.setattr(hardware, "_starts_triton", lambda device: True)
    spoil_triton(monkeypatch, part)
    detector = Detector(spotter, **with_graphs)
    assert "torch engine" in repr(detector) and where in repr(detector)
    assert hardware.runs_triton(device) == (where == "in Triton")
    assert len(warnings()) == len(warned) and all(map(str.startswith, warnings(), warned))
    assert detector(spotted()).boxes.tolist() == [cell_box()]


@needs_avx2
def test_check_reports_every_engine_and_downloads_nothing(cli, monkeypatch):
    monkeypatch.setattr("yolov3.model.loading.fetch_weights", lambda name: pytest.fail("it must need no network"))
    monkeypatch.delitem(os.environ, "TRITON_INTERPRET", raising=False)
    monkeypatch.setitem(sys.modules, "openvino", None)
    status, out, _ = cli("check", "--device", "cpu", "--size", 96)
    assert status == 0 and f"numpy {np.__version__}" in out and "AVX2" in out
    assert "numba, int16 (the default): passed" in out and "onnx, fp32: passed" in out and "torch, fp32: passed" in out
    assert 'pip install "yolov3[openvino]"' in out and "triton: not available" in out
    assert not any(Path().iterdir())


@needs_avx2
def test_check_ignores_a_remembered_pass_and_exits_1(cli, small, monkeypatch):
    Detector(small, engine="numba", size=96)
    spoil_numba(monkeypatch, "one value")
    status, out, _ = cli("check", "--model", small, "--size", 96, "--engine", "numba", "--device", "cpu")
    assert status == 1 and "numba, int16: FAILED" in out and "Model: trial, at 96x96" in out
