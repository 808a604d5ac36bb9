"""The Numba engine: awkward graphs, extreme values, threads, other CPUs and its cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import random_graphs
from helpers import finish, launch, photo, records, save, spotted
from random_graphs import guarded_rows, in_float64, model_of, random_weights, with_head

from yolov3 import Detector, Yolov3Error, validate
from yolov3.engines.numba import cpu, schedule, winograd
from yolov3.engines.numba.engine import NumbaEngine
from yolov3.engines.numba.layout import CpuPlan
from yolov3.engines.numba.methods import Method
from yolov3.engines.numba.packing import PackedWeights
from yolov3.engines.numba.program import _Planner
from yolov3.engines.numba.step import KERNEL_ARGUMENTS
from yolov3.engines.numba.vectors import LONG, traced
from yolov3.model.graph import Conv
from yolov3.model.weights import ConvWeights

pytestmark = pytest.mark.skipif(not cpu.has_avx2(), reason="needs AVX2")
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}


def python(*arguments, **variables):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_winograds_transforms_compute_a_convolution():
    patch, taps = np.random.default_rng(0).normal(size=(6, 6)), np.arange(9.0).reshape(3, 3)
    planes = np.array(winograd.from_pixels(np.transpose(winograd.from_pixels(patch)))).T
    products = planes * (winograd.filter_transform() @ taps.ravel()).reshape(6, 6)
    expected = [[(patch[y : y + 3, x : x + 3] * taps).sum() for x in range(4)] for y in range(4)]
    np.testing.assert_allclose(np.transpose(winograd.to_pixels(np.transpose(winograd.to_pixels(products)))), expected)


def test_random_graphs_equal_float64_on_any_number_of_threads():
    reached = set()
    for seed in range(80):
        model = random_graphs.check(seed)
        weights = PackedWeights(model)
        plan = CpuPlan(model.graph, weights)
        for index, fusion in plan.fusions.items():
            method = weights.layers[index][0].piece.method
            reached |= {method, (method, type(fusion.follower).__name__), len(weights.layers[index]) > 1 and "pieces"}
        reached.add(bool(plan.homes) and "homes")
        steps = [each.step for each in _Planner(model.graph, weights, 1).work() if each.step.weights]
        reached |= {("in place", step.other.at == step.out.at) for step in steps if step.other.channels}
    fused = {(Method.WINOGRAD, "MaxPool"), (Method.STEM, "MaxPool")}
    fused |= {(method, "Shortcut") for method in (Method.WINOGRAD, Method.DIRECT, Method.THIN)}
    assert reached >= {*Method, *fused, "pieces", "homes", ("in place", True), ("in place", False)}


def test_the_kernels_for_the_other_width_of_vectors():
    """With AVX-512, Numba is held to AVX2. Without, the wide kernels run in halves."""
    lanes, variables = ("8", AVX2) if cpu.lanes() == 16 else ("16", {})
    python(random_graphs.__file__, lanes, "25", **variables)


@pytest.mark.parametrize(
    ("name", "features", "instruction"),
    [("znver4", "+avx512bw,+avx512vnni", r"vpdpwssd.*zmm"), ("skylake-avx512", "+avx512bw", r"vpmaddwd.*zmm")],
)
def test_wide_products_compile_to_their_instructions(name, features, instruction):
    script = f"""
import re
from numba import types
from yolov3.engines.numba import products as p
from yolov3.engines.numba.vectors import AddressType
floats, shorts, n = AddressType(types.float32), AddressType(types.int16), types.int64
fields = {{p.Left: (shorts, n, floats), p.Right: (floats, floats, n), p.Target: (floats, n, floats, n, floats, n)}}
coming = types.NamedTuple((floats, n), p.Coming)
p.bare_product.compile((*(types.NamedTuple(kinds, each) for each, kinds in fields.items()), n, n, coming))
(code,) = p.bare_product.inspect_asm().values()
print(len(re.findall({instruction!r}, code)))
"""
    assert int(python("-c", script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=f"+avx2,+fma,{features}")) >= 24


def integer_layers():
    sides = (3, 3, 1, 3)
    return with_head(
        [Conv((index - 1,), side, 1 + (index == 3), 64, side // 2) for index, side in enumerate(sides)], (12, 12)
    )


@pytest.mark.parametrize("factor", [1e-25, 1e-16, 1e12, 1e25])
@pytest.mark.parametrize("layer", [0, 1, 2])
def test_huge_and_tiny_values_lose_nothing(layer, factor):
    """One layer's output is scaled, and the next one's weights undo that."""
    graph, random = integer_layers(), np.random.default_rng(0)
    weights, images = random_weights(graph, random), random.random((1, 3, 12, 12), np.float32)
    expected = in_float64(model_of(graph, weights), images)
    weights[layer] = ConvWeights(*(each * np.float32(factor) for each in weights[layer]))
    weights[layer + 1] = weights[layer + 1]._replace(weight=weights[layer + 1].weight / np.float32(factor))
    np.testing.assert_allclose(guarded_rows(model_of(graph, weights), images, 1), expected, atol=0.005)


@pytest.mark.parametrize("value", [0, 1, -1])
def test_equal_values_make_the_largest_sums_and_zeros_the_smallest(value):
    graph, images = integer_layers(), np.ones((1, 3, 12, 12), np.float32)
    weights = {
        index: ConvWeights(np.full(shape, value / np.prod(shape[1:]), np.float32), np.zeros(shape[0], np.float32))
        for index, shape in graph.kernel_shapes().items()
    }
    model = model_of(graph, weights)
    np.testing.assert_allclose(guarded_rows(model, images, 1), in_float64(model, images), rtol=0.005)


def through_a_square_layer(inputs, filters):
    """What a 1x1 layer of integers makes of one pixel, and the right answer. The first layer gives `inputs`."""
    graph, images = with_head([Conv((-1,), 1, 1, 64, 0), Conv((0,), 1, 1, 64, 0)], (1, 1)), np.ones((1, 3, 1, 1))
    weights = random_weights(graph, np.random.default_rng(0))
    weights[0] = ConvWeights(np.zeros_like(weights[0].weight), np.float32(inputs))
    weights[1] = ConvWeights(np.float32(filters)[:, :, None, None], np.zeros(64, np.float32))
    model = model_of(graph, weights)
    return guarded_rows(model, np.float32(images), 1), in_float64(model, np.float32(images))


def test_no_value_or_sum_overflows_however_a_rows_length_is_spread():
    """Each row meets a filter that points the same way."""
    channel = np.arange(64)
    rows = [channel == 0, channel == 63, channel % 8 < 4, channel % 8 >= 4, channel < 32, channel >= 32, channel >= 0]
    rows.append((channel == 0) | (channel == 63))
    for row in rows:
        np.testing.assert_allclose(*through_a_square_layer(row, np.repeat(rows, 8, axis=0)), rtol=0.002, atol=0.005)


def test_a_nan_in_any_channel_reaches_the_output():
    for channel in range(16):
        ours, _ = through_a_square_layer(np.where(np.arange(64) == channel, np.nan, 1), np.eye(64))
        assert np.isnan(ours).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38])
def test_weights_that_are_no_numbers_or_overflow_are_an_error(tiny, data, value):
    values = np.fromfile(Path(os.environ["YOLOV3_WEIGHTS"], "yolov3-tiny.weights"), np.float32)
    values[5 + 16 * 4 : 5 + 16 * 4 + 27] = value
    values.tofile("m.weights")
    with pytest.raises(Yolov3Error, match="NaN"):
        Detector("m.weights", cfg=data / "cfg/yolov3-tiny.cfg", size=96, engine="numba")(photo())


def test_many_callers_and_a_forked_child_get_the_same_rows():
    graph, random = integer_layers(), np.random.default_rng(0)
    engine = NumbaEngine(model_of(graph, random_weights(graph, random)))
    engine.threads, images = 3, random.random((48, 1, 3, 12, 12), np.float32)
    expected = [engine(image) for image in images]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(engine, images)
        if not (child := os.fork()):
            os._exit(int(not np.array_equal(engine(images[0]), expected[0])))
        assert np.array_equal(list(results), expected)
    assert os.waitpid(child, 0)[1] == 0


def test_ap_is_that_of_fp32(data, coco):
    model = data / "models/yolo-fastest-1.1-xl.weights"
    int16, fp32 = (validate(None, *coco, model=model, precision=each, limit=100)["AP"] for each in ("int16", "fp32"))
    assert fp32 > 0.1 and int16 == pytest.approx(fp32, abs=0.0005)


def test_a_damaged_cache_or_another_cpus_is_made_again(spotter, tmp_path):
    def detect(out, **variables):
        variables = os.environ | {"YOLOV3_CACHE": str(tmp_path / "cache")} | variables
        outcome = finish(launch("detect", "--model", spotter, "--source", "a.png", "--out", out, env=variables))
        assert outcome.status == 0, outcome.err
        return outcome.out.splitlines()[0], records(out)

    save(spotted(), "a.png")
    first_line, expected = detect("first")
    files = [*tmp_path.glob("cache/kernels/*"), *tmp_path.glob("cache/packed/*")]
    assert "numba engine on cpu, int16" in first_line and expected[0]["detections"] and len(files) > 4
    for number, file in enumerate(files):
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2] if number % 2 else content[:-99] + bytes(range(99)))
    assert detect("second")[1] == expected

    kernels = set(tmp_path.glob("cache/kernels/*"))
    first_line, without_avx2 = detect("third", NUMBA_CPU_NAME="generic")
    assert "onnx engine on cpu, fp32" in first_line and without_avx2 == expected
    assert set(tmp_path.glob("cache/kernels/*")) > kernels


def test_inputs_of_many_sizes_share_one_workspace():
    graph, random = integer_layers(), np.random.default_rng(0)
    engine = NumbaEngine(model := model_of(graph, random_weights(graph, random)))
    for side in (40, 8, 64, 24):
        images = random.random((1, 3, side, 16), np.float32)
        np.testing.assert_allclose(engine(images), in_float64(model, images), atol=0.005)
    assert len(engine._workspaces._idle) == 1


def test_a_thread_goes_on_detecting_after_the_main_thread_has_ended(spotter):
    script = f"""
import threading
from yolov3 import Detector
def work():
    threading.main_thread().join()
    print(Detector({str(spotter)!r}, batch=2)(["a.png"] * 3)[2].labels)
threading.Thread(target=work).start()
"""
    save(spotted(), "a.png")
    assert python("-c", script, OMP_NUM_THREADS="2") == "['red']\n"


def test_a_kernels_stack_starts_at_the_top_of_a_page_wherever_it_is_called_from():
    @traced(numba.int64)
    def stack_address(anything):
        return anything.variable().convert("ptrtoint", LONG)

    @numba.cfunc(numba.void(*KERNEL_ARGUMENTS))
    def note_the_stack(words, regions, task):
        regions[0] = stack_address(task)

    def run(depth):
        """Each level goes through C, and so takes some of the machine's stack."""
        if depth:
            return next(map(run, [depth - 1]))
        schedule.run(np.array([[note_the_stack.address, 1, 0]]), regions := np.zeros((1, 1), np.int64), None)
        return regions.item()

    addresses = {run(depth) for depth in range(40)}
    assert len(addresses) > 1 and all(address % 4096 > 3800 for address in addresses)
