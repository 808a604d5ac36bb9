"""Measures the CPU time that the GPU path spends on the host:  python tests/host_share.py MODEL FOLDER_OF_JPEGS

The card is left out. A graph's replay does nothing and yields ten boxes an image, nvJPEG returns at once, and no call
reaches the driver. All the rest is the product's own code, including reading the files and copying the pixels.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import torch
import torchvision.io

from yolov3 import Detector, runtime
from yolov3.detector import inference_of
from yolov3.jobs.detect import Detect
from yolov3.jobs.job import Job
from yolov3.media import gpu_jpeg
from yolov3.media.sources import find_sources
from yolov3.runtime import fused_runner, replay

ROUNDS = 101


class Event:
    def __init__(self, enable_timing):
        pass

    def record(self):
        pass

    wait = synchronize = record

    def elapsed_time(self, end):
        return 0.0


def capture(graph, pool):
    rows = torch.zeros(len(graph.input), 1 + fused_runner.FIRST_CAPACITY, 8)
    rows[:, 1:11, :5] = torch.tensor([100, 120, 200, 220, 0.5])
    rows.view(torch.int32)[:, 0, 0] = 10
    graph._outputs = [rows]
    return SimpleNamespace(replay=lambda: None)


def leave_the_card_out():
    pixels = torch.zeros(3, 640, 640, dtype=torch.uint8)
    torch.set_num_threads(1)
    torch.cuda.Event, torch.cuda.graph_pool_handle = Event, object
    torchvision.io.decode_jpeg = lambda files, *_: [pixels] * len(files)
    gpu_jpeg.JpegDecoder.fault = lambda decoder: None
    runtime.checked = lambda runner, config: runner
    replay.has_graphs, replay.Replay._capture = lambda device: True, capture


def microseconds_each(work):
    """The median over the rounds, of all threads' CPU time. `work` returns how many frames it did."""
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        frames = work()
        times.append(1e6 * (time.process_time() - start) / frames)
    return np.median(times)


def detect_command(inference, folder):
    """What `yolov3 detect --no-render` does, once the model has been loaded."""
    with tempfile.TemporaryDirectory() as out:
        job = Job(Detect(render=False), find_sources([folder], print), inference.config, inference.model, Path(out))
        job.run_here(inference)
    return job.frames


def main(model, folder):
    leave_the_card_out()
    detector = Detector(model, engine="triton", device="cpu", precision="fp16", batch=32)
    frame, files = np.full((480, 640, 3), 100, np.uint8), sorted(Path(folder).glob("*.jpg"))
    assert len(detector(frame)) == 10
    single = microseconds_each(lambda: sum(1 for _ in range(300) if detector(frame)))
    print(f"a 640x480 array, from Python: {single:.0f} µs")
    print(f"a JPEG of a folder: {microseconds_each(lambda: sum(1 for _ in detector.stream(folder))):.0f} µs")
    written = microseconds_each(lambda: detect_command(inference_of(detector), folder))
    print(f"the same with its line in detections.jsonl and its entry for --resume: {written:.0f} µs")
    print(f"{len(files)} files of {np.mean([file.stat().st_size for file in files]) / 1000:.0f} kB on average")


if __name__ == "__main__":
    main(*sys.argv[1:])
