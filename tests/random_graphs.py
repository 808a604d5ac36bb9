"""Random graphs of awkward shapes, run by the Numba engine and by PyTorch in float64.

As a script it checks some in a process of its own, whose kernels are compiled for another CPU.
"""

import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from yolov3.base.cache import digest
from yolov3.model import graph as layers
from yolov3.model.graph import IMAGE, Graph, output_shape
from yolov3.model.kinds import DarknetModel
from yolov3.model.network import Network
from yolov3.model.weights import ConvWeights

CHANNELS = (1, 3, 8, 16, 21, 32, 48, 64, 77, 144)
GUARD = 4096


class AnySize(Graph):
    stride = 1


@dataclass(frozen=True, kw_only=True)
class InMemory(DarknetModel):
    weights: dict = field(default_factory=dict)

    def darknet(self):
        return self.graph, dict(self.weights)


def model_of(graph, weights):
    checksum = digest([array.tobytes() for each in weights.values() for array in each])
    about = {"names": ("a",), "size": graph.size, "channels": graph.channels, "resize": "stretch"}
    return InMemory(path=Path("random"), sha256=checksum, graph=graph, weights=weights, **about)


def random_weights(graph, random):
    return {
        index: ConvWeights(
            np.float32(random.normal(size=shape) * 1.3 / np.prod(shape[1:]) ** 0.5),
            np.float32(random.normal(size=shape[0]) * 0.3),
        )
        for index, shape in graph.kernel_shapes().items()
    }


def with_head(built, size, channels=3):
    last = len(built) - 1
    head = [layers.Conv((last,), 1, 1, 18, 0, activation="linear"), layers.Head((last + 1,), ((4, 4),) * 3, 1)]
    return AnySize((*built, *head), size, channels)


def random_graph(random):
    def pick(*options):
        return options[random.integers(len(options))]

    size, channels = (int(random.integers(5, 42)), int(random.integers(5, 42))), pick(1, 3, 3)
    built, shapes = [], {IMAGE: layers.Shape(channels, *size[::-1])}

    def add(layer):
        shapes[len(built)] = output_shape(layer, shapes)
        built.append(layer)

    if random.random() < 0.4:
        add(layers.Conv((IMAGE,), 3, 1, pick(*CHANNELS), 1))
        add(layers.MaxPool((0,), 2, 2))
    while len(built) < 12:
        last = len(built) - 1
        count, height, width = shapes[last]
        alike = [index for index, shape in shapes.items() if shape[1:] == (height, width)]
        activation, stride = pick("leaky", "leaky", "linear", "relu", "logistic"), pick(1, 1, 1, 1, 2)
        conv = partial(layers.Conv, (last,), activation=activation)
        match pick(*["3x3"] * 3, "1x1", "1x1", "odd", "depthwise", "groups", "residual", "pool", "route", "other"):
            case "3x3":
                add(conv(3, 1, pick(*CHANNELS), 1))
                if random.random() < 0.3:
                    add(layers.MaxPool((last + 1,), 2, 2))
            case "1x1":
                add(conv(1, stride, pick(*CHANNELS), 0))
            case "odd" if min(height, width) > 4:
                add(conv(pick(2, 3), pick(1, 2, 3), pick(*CHANNELS), pick(0, 1, 2), dilation=pick(1, 2)))
            case "depthwise":
                add(conv(3, stride, count, 1, groups=count))
            case "groups":
                groups = pick(*(each for each in (1, 2, 3, 4, 7) if count % each == 0))
                add(conv(side := pick(1, 3), 1, groups * pick(3, 16, 32), side // 2, groups=groups))
            case "residual":
                if random.random() < 0.6:
                    add(conv(1, 1, pick(*CHANNELS), 0))
                add(layers.Conv((len(built) - 1,), side := pick(1, 3), 1, count, side // 2, activation=activation))
                if random.random() < 0.5:
                    add(layers.Route((len(built) - 1,)))
                add(layers.Shortcut((len(built) - 1, last)))
            case "pool":
                add(pick(layers.MaxPool, layers.LocalAvgPool)((last,), pick(2, 3, 5), stride))
            case "route" if count < 200:
                add(layers.Route((last, *(pick(*alike) for _ in range(pick(1, 2))))))
            case "other":
                options = [layers.Shortcut((last, pick(*alike), pick(*alike)), "logistic"), layers.Sam((last, last))]
                options += [layers.Upsample((last,), pick(2, 3))] if height * width < 200 else []
                options += [layers.Route((last,), 2, pick(0, 1))] * 2 if count % 2 == 0 else []
                options += [layers.Reorg((last,), 2, False)] if not (height % 2 or width % 2) and count < 50 else []
                add(pick(*options))
    return with_head(built, size, channels)


def in_float64(model, images):
    return Network(*model.darknet(), "cpu", torch.float64)(torch.from_numpy(images).double()).numpy()


def guarded_rows(model, images, threads):
    """Runs the engine in memory that holds NaN at first, and fails if it writes beyond that memory."""
    from yolov3.base.memory import aligned_bytes
    from yolov3.engines.numba.engine import NumbaEngine

    whole = []

    def poisoned(size):
        memory = aligned_bytes(size + 2 * GUARD)
        memory[:] = 0xFF
        whole.append(memory)
        return memory[GUARD:-GUARD]

    engine = NumbaEngine(model)
    engine.threads = threads
    with mock.patch("yolov3.base.memory.aligned_bytes", poisoned):
        rows = engine(images)
    assert whole and all((memory[:GUARD] == 0xFF).all() and (memory[-GUARD:] == 0xFF).all() for memory in whole)
    return rows


def check(seed):
    """Returns the model."""
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    model = model_of(graph, random_weights(graph, random))
    images = random.random((3, *graph.shapes[IMAGE]), np.float32)
    rows, expected = guarded_rows(model, images, threads=1), in_float64(model, images)
    np.testing.assert_allclose(rows, expected, atol=0.004 * np.abs(expected).max(), err_msg=f"seed {seed}: {graph}")
    assert np.array_equal(guarded_rows(model, images, threads=2 + seed % 4), rows), f"seed {seed}"
    return model


def pretend_to_have_16_lanes():
    """LLVM splits wide vectors by itself, but for the one instruction that we name."""
    from llvmlite import ir

    from yolov3.engines.numba import cpu

    cpu.lanes = lambda: 16
    from yolov3.engines.numba import vectors

    def in_halves(a, b):
        halves = (range(16), range(16, 32))
        eight = ir.VectorType(vectors.INT, 8)
        low, high = (a.shuffle(half).call("llvm.x86.avx2.pmadd.wd", eight, b.shuffle(half)) for half in halves)
        return low.shuffle(range(16), high)

    vectors.pair_products = in_halves


if __name__ == "__main__":
    if sys.argv[1] == "16":
        pretend_to_have_16_lanes()
    from yolov3.engines.numba.vectors import LANES

    assert int(sys.argv[1]) == LANES
    for seed in range(int(sys.argv[2])):
        check(seed)
