"""Runs a Darknet model as a program of compiled kernels."""

from functools import partial
from math import prod

import numpy as np

from yolov3.base.memory import Workspaces
from yolov3.engines.base import ThreadedEngine
from yolov3.engines.numba.helpers import meanwhile
from yolov3.engines.numba.packing import PackedWeights
from yolov3.engines.numba.program import Program, compile_main_kernels
from yolov3.model.decode import without_uncertainty
from yolov3.model.graph import GaussianHead, Graph, Size
from yolov3.model.kinds import DarknetModel, Model


class NumbaEngine(ThreadedEngine):
    name = "numba"
    most_side_by_side = 16

    def __init__(self, model: Model) -> None:
        super().__init__("cpu", "int16")
        assert isinstance(model, DarknetModel)
        self._model = model
        weights = meanwhile(partial(PackedWeights, model))
        compile_main_kernels(model.graph)
        self._weights = weights.result()
        self._workspaces = Workspaces()
        self._programs: dict[tuple[Size, int], Program] = {}

    def load(self) -> None:
        self._program(self._model.graph, self.threads)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        # The kernels trust their addresses, so the input's form is settled here.
        images = np.ascontiguousarray(images, np.float32)
        graph = self._model.sized((images.shape[3], images.shape[2])).graph
        if images.shape[1] != graph.channels:
            raise ValueError(f"the network takes {graph.channels} channels, not {images.shape[1]}")
        values = sum(prod(graph.shapes[head.inputs[0]]) for head in graph.heads.values())
        outputs, threads = np.empty((len(images), values), np.float32), self.threads
        # As many images as come out even get a core each. The rest share all the cores.
        even = len(images) - len(images) % threads if threads > 1 else 0
        if even:
            run = partial(self._program(graph, 1).run, workspaces=self._workspaces)
            own, *shares = (slice(thread, even, threads) for thread in range(threads))
            others = [meanwhile(partial(run, images[share], outputs[share])) for share in shares]
            run(images[own], outputs[own])
            for other in others:
                other.result()
        if even < len(images):
            self._program(graph, threads).run(images[even:], outputs[even:], self._workspaces)
        return _as_rows(graph, outputs)

    def _program(self, graph: Graph, threads: int) -> Program:
        key = graph.size, threads
        return self._programs.get(key) or self._programs.setdefault(key, Program(graph, self._weights, threads))


def _as_rows(graph: Graph, outputs: np.ndarray) -> np.ndarray:
    """`outputs` holds each head's input, pixel by pixel."""
    head = next(iter(graph.heads.values()))
    rows = outputs.reshape(len(outputs), outputs.shape[1] // head.inputs_an_anchor, head.inputs_an_anchor)
    return without_uncertainty(rows) if isinstance(head, GaussianHead) else rows
