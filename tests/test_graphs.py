"""Threads, batches, CUDA graphs and running out of memory, without a card. cuda_stand_ins.py says what that shows."""

import gc
import logging
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import cell_box, photo, save, spotted

pytest.importorskip("triton")

import torchvision.io
from cuda_stand_ins import Event, StandInCard

from yolov3 import Detector, Yolov3Error
from yolov3.base import hardware
from yolov3.base.errors import OutOfMemory
from yolov3.detector import inference_of
from yolov3.engines.torch_engine import TorchEngine
from yolov3.engines.triton.engine import TritonEngine
from yolov3.media import gpu_jpeg, gpu_resize
from yolov3.media.images import EncodedImage, open_image
from yolov3.media.sources import find_sources
from yolov3.media.staging import Staging
from yolov3.runtime import replay

pytestmark = pytest.mark.skipif(hardware.cards_by_driver() > 0, reason="test_gpu.py does this on the card itself")


@pytest.fixture
def card(monkeypatch, triton_device):
    yield (card := StandInCard(monkeypatch))
    assert card.faults == []


@pytest.fixture
def make(spotter, card):
    return lambda engine="torch", **more: Detector(spotter, engine=engine, device="cpu", precision="fp32", **more)


def check(detector, count, first=0):
    """Each picture has its own red cell, so a result from another frame or batch shows."""
    cells = [divmod((first + index) % 64, 8) for index in range(count)]
    results = detector([spotted(cells=[cell]) for cell in cells])
    assert [found.boxes.tolist() for found in results] == [[cell_box(cell=cell)] for cell in cells]


@pytest.mark.parametrize("engine", ["torch", "triton"])
def test_replayed_graphs_give_each_frame_its_own_result(make, card, engine):
    detector = make(engine, batch=4)
    for first, count in enumerate([1, 4, 3, 6, 1]):
        check(detector, count, 7 * first)
    assert card.replayed == [0, 1, 1, 1, 1, 0]


def test_results_outlast_the_buffers_that_they_came_through(make):
    detector = make("triton")
    with torch.inference_mode():
        first = detector(spotted(cells=[(1, 2)]))
    check(detector, 1, first=30)
    assert first.boxes.tolist() == [cell_box(cell=(1, 2))]
    assert all(array.flags.owndata for array in (first.boxes, first.scores, first.class_ids))


def test_buffers_are_used_again_only_after_a_batch_has_ended_well(make, card, monkeypatch):
    used, stage, detector = [], gpu_resize.stage, make("triton")
    monkeypatch.setattr(gpu_resize, "stage", lambda *given: used.append(given[-1]) or stage(*given))

    def interrupt():
        card.before_waiting = lambda: None
        raise KeyboardInterrupt

    check(detector, 1)
    card.before_waiting = interrupt
    with pytest.raises(KeyboardInterrupt):
        check(detector, 1)
    check(detector, 1, first=5)
    assert used[0] is used[1] is not used[2]


def test_one_pictures_buffer_is_kept_however_large_the_batch(make, monkeypatch):
    staged, buffer = [], Staging.buffer

    def watched(staging, use, shape, dtype):
        tensor, array = buffer(staging, use, shape, dtype)
        staged.extend([weakref.ref(array)] * (dtype == torch.uint8))
        return tensor, array

    detector = make("triton", batch=4)
    monkeypatch.setattr(Staging, "buffer", watched)
    check(detector, 4)
    assert [each() is not None for each in staged] == [True, False, False, False]


def test_a_short_batch_borrows_a_graph_until_it_recurs(make, card):
    detector = make(batch=8)
    for count in (9, 1, 1, 1, 3, 5):
        check(detector, count)
    assert card.replayed == [0, 0, 0, 1, 1, 0, 0]


def test_a_rehearsal_never_borrows(make, card):
    inference = inference_of(make(batch=8))
    for count in (8, 1):
        inference.prepare(inference.runner, [inference.selection], count)
    assert card.captures == 2


def test_the_graphs_are_bounded_and_not_churned(make, card, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", 2)
    monkeypatch.setattr(replay, "CALLS_TO_REPLACE", 3)
    detector = make(resize="fit")

    def rows_at(height):
        assert len(detector.raw(spotted(64, height))) == height

    for height in (8, 16, 24, 32) * 3:
        rows_at(height)
    assert card.captures == 2
    for height in (8, 24, 8, 24):
        rows_at(height)
    assert card.captures == 3 and len(card.graphs) == 2 and card.replayed[-4:] == [0, 2, 0, 2]


def overtaken(card, detector):
    """A second thread, on a stream of its own, launches a batch while the first waits for the card."""

    def second():
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode():
            check(detector, 1, first=9)

    def overtake():
        card.before_waiting = lambda: None
        with ThreadPoolExecutor(1) as pool:
            pool.submit(second).result()

    check(detector, 1)
    card.before_waiting = overtake
    check(detector, 1, first=3)


@pytest.mark.parametrize("engine", ["torch", "triton"])
def test_a_batch_on_another_stream_waits_and_leaves_the_first_ones_results(make, card, engine):
    overtaken(card, make(engine))


def test_the_stand_ins_notice_a_missing_wait(make, card, monkeypatch):
    monkeypatch.setattr(Event, "wait", lambda event: None)
    detector = make()
    with pytest.raises(AssertionError, match="may overlap"):
        overtaken(card, detector)
    card.current_stream().synchronize()


def test_many_threads_on_two_detectors(make, card):
    detectors = make(batch=4), make(batch=2)

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            check(detectors[number % 2], 1 + number % 5, number)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    assert card.captures <= 5


def limit_memory(monkeypatch, card, most, error, only_in_capture=False):
    call = TorchEngine.__call__

    def limited(engine, images):
        if len(images) > most and (card.is_capturing or not only_in_capture):
            raise error[0](error[1])
        return call(engine, images)

    monkeypatch.setattr(TorchEngine, "__call__", limited)


CUDA_IS_FULL = torch.OutOfMemoryError, "CUDA out of memory. Tried to allocate 2.00 GiB"
MPS_IS_FULL = RuntimeError, "MPS backend out of memory (MPS allocated: 9.0 GB, max allowed: 9.07 GB)"
CUDNN_IS_FULL = RuntimeError, "cuDNN error: CUDNN_STATUS_ALLOC_FAILED"


@pytest.mark.parametrize("error", [CUDA_IS_FULL, MPS_IS_FULL, CUDNN_IS_FULL])
@pytest.mark.parametrize("only_in_capture", [False, True])
def test_out_of_memory_lowers_an_automatic_batch_and_loses_nothing(make, card, monkeypatch, error, only_in_capture):
    limit_memory(monkeypatch, card, 2, error, only_in_capture)
    runner = inference_of(detector := make()).runner
    runner.batch = 8
    check(detector, 1)
    check(detector, 11)
    assert runner.batch == 2 and len(card.graphs) == 1


def test_out_of_memory_at_a_given_batch_is_an_error_that_the_detector_survives(make, card, monkeypatch):
    limit_memory(monkeypatch, card, 2, CUDA_IS_FULL, only_in_capture=True)
    detector = make(batch=8)
    with pytest.raises(OutOfMemory, match="at batch 8; try a smaller batch"):
        check(detector, 8)
    check(detector, 2)


@pytest.mark.parametrize("error", [CUDA_IS_FULL, MPS_IS_FULL])
def test_out_of_memory_while_the_weights_are_uploaded(make, monkeypatch, error):
    def upload(*_):
        raise error[0](error[1])

    monkeypatch.setattr("yolov3.model.network.to_parameters", upload)
    with pytest.raises(Yolov3Error, match="out of memory on cpu while loading the weights"):
        make()


@pytest.mark.parametrize("engine", ["torch", "triton"])
def test_a_deleted_detector_frees_its_graphs_without_the_garbage_collector(make, card, engine):
    check(detector := make(engine), 1)
    assert inference_of(detector).runner.for_throughput
    runner = weakref.ref(inference_of(detector).runner)
    gc.disable()
    try:
        del detector
        assert runner() is None and not card.graphs
    finally:
        gc.enable()


def test_a_long_compilation_is_announced(make, monkeypatch, caplog):
    monkeypatch.setattr(replay, "QUIET_SECONDS", 0)
    announced, call = threading.Event(), TritonEngine.__call__
    monkeypatch.setattr(replay.log, "info", lambda message, batch: announced.set())
    monkeypatch.setattr(TritonEngine, "__call__", lambda *given: announced.wait(60) and call(*given))
    check(make("triton"), 1)
    assert announced.is_set()


def test_apples_gpu_gets_one_thread_at_a_time(spotter, monkeypatch):
    """The CPU plays it. Two detectors are used, since each has a lock of its own besides."""
    on_device, call, inside, most = hardware.on_device, TorchEngine.__call__, [], []
    monkeypatch.setattr(hardware, "on_device", lambda device: on_device("mps"))

    def watched(engine, images):
        inside.append(None)
        time.sleep(0.005)
        most.append(len(inside))
        inside.pop()
        return call(engine, images)

    monkeypatch.setattr(TorchEngine, "__call__", watched)
    detectors = [Detector(spotter, engine="torch", device="cpu") for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: check(detectors[number % 2], 1, number), range(16)))
    assert most == [1] * 16


@pytest.fixture
def jpegs():
    gpu_jpeg.jpeg_decoder.cache_clear()
    paths = [save(photo()[:64, index : index + 96], f"in/{index}.jpg") for index in range(4)]
    yield lambda: [open_image(str(path)) for path in paths]
    gpu_jpeg.jpeg_decoder.cache_clear()


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("yolov3"), "propagate", True)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("capability", "on_card"),
    [
        ((7, 5), False),
        ((8, 0), True),
        ((8, 6), False),
        ((8, 9), False),
        ((9, 0), True),
        ((10, 3), True),
        ((12, 0), False),
    ],
)
def test_only_cards_with_a_jpeg_circuit_decode(make, jpegs, monkeypatch, capability, on_card):
    runner = inference_of(make("triton")).runner
    monkeypatch.setattr(hardware, "capability", lambda device: capability)
    threads, convert = set(), EncodedImage.convert
    monkeypatch.setattr(EncodedImage, "convert", lambda frame: threads.add(threading.get_ident()) or convert(frame))
    runner.decode_files(frames := jpegs())
    assert [frame.tensor is not None for frame in frames] == [on_card] * 4
    assert on_card or (threads and threading.get_ident() not in threads and all(f._image is not None for f in frames))


def test_the_jpeg_decoder_starts_before_the_run_and_only_for_jpegs(make, jpegs, monkeypatch):
    calls, decode = [], torchvision.io.decode_jpeg
    monkeypatch.setattr(
        torchvision.io, "decode_jpeg", lambda *given: calls.append(hardware.no_capture.locked()) or decode(*given)
    )
    inference = inference_of(make("triton", batch=4))
    pngs = [save(spotted(), f"png/{index}.png") for index in range(4)]
    inference.warm_up([inference.selection], find_sources(["png"], print))
    inference.runner.decode_files([open_image(str(path)) for path in pngs])
    assert calls == []
    inference.warm_up([inference.selection], find_sources(["in"], print))
    assert calls == [True], "it must run once, and never beside a capture"


@pytest.mark.parametrize("fault", ["wrong pixels", "always raises", "breaks later", "one bad batch"])
def test_a_failing_jpeg_decoder_leaves_the_files_to_the_cpu(make, jpegs, monkeypatch, warnings, fault):
    calls, decode = [], torchvision.io.decode_jpeg

    def faulty(*given):
        calls.append(None)
        if {"always raises": True, "breaks later": len(calls) > 1, "one bad batch": len(calls) == 2}.get(fault):
            raise RuntimeError("nvjpegDecodeBatched failed: 6")
        return [each.flip(0) if fault == "wrong pixels" else each for each in decode(*given)]

    monkeypatch.setattr(torchvision.io, "decode_jpeg", faulty)
    runner, batches = inference_of(make("triton")).runner, [jpegs() for _ in range(3)]
    for frames in batches:
        runner.decode_files(frames)
    recovers = fault == "one bad batch"
    assert [frames[0].tensor is not None for frames in batches] == [False, recovers, recovers]
    assert len(calls) == {"breaks later": 3, "one bad batch": 5}.get(fault, 1)
    assert sum("failed its self-check" in line for line in warnings()) == (not recovers)
