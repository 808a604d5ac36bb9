"""A graph at one input size, as a list of steps for the kernels."""

from collections.abc import Callable, Iterator
from functools import cache
from math import prod
from typing import Any

import numpy as np

from yolov3.base.jit import cached_callback
from yolov3.base.memory import Workspaces, whole_lines
from yolov3.engines.numba import direct, floats, pointwise, schedule, winograd
from yolov3.engines.numba.convolutions import Work, convolution
from yolov3.engines.numba.layout import FLOAT_BYTES, SLOPES, CpuPlan, Layout, sliced
from yolov3.engines.numba.methods import Method, padded, pieces
from yolov3.engines.numba.packing import PackedWeights
from yolov3.engines.numba.step import KERNEL_ARGUMENTS, Region, Step, Tensor, Window, as_words
from yolov3.engines.numba.vectors import LANES
from yolov3.model import graph as layers
from yolov3.model.graph import IMAGE, Graph, Shape


@cache
def _compiled(kernel: Callable[..., Any]) -> Any:
    return cached_callback(kernel, KERNEL_ARGUMENTS, key=(kernel.__module__, LANES))


def compile_main_kernels(graph: Graph) -> None:
    """Those that take longest, which need not wait for the weights."""
    kernels = {Method.STEM: floats.stem, Method.DIRECT: direct.kernel, Method.WINOGRAD: winograd.kernel}
    for method in {piece.method for index in graph.kernel_shapes() for piece in pieces(graph, index)} & set(kernels):
        _compiled(kernels[method])


class Program:
    """Any number of threads may run it at once."""

    def __init__(self, graph: Graph, weights: PackedWeights, threads: int) -> None:
        planner = _Planner(graph, weights, threads)
        work = list(planner.work())
        self._threads = threads
        self._pointed_to = weights, work
        self._arena_bytes = planner.layout.size
        self._scratch_bytes = whole_lines(max(each.scratch_bytes for each in work))
        steps = [each.step if each.table is None else each.step._replace(table=each.table.ctypes.data) for each in work]
        kernels = [_compiled(each.kernel).address for each in work]
        ends = np.cumsum([step.tasks for step in steps])
        self._table = np.column_stack([kernels, ends, [list(as_words(step)) for step in steps]]).astype(np.int64)
        schedule.run(self._table[:1] * 0, np.zeros((1, len(Region)), np.int64), None)  # Compiles it, with no task.

    def run(self, images: np.ndarray, outputs: np.ndarray, workspaces: Workspaces) -> None:
        """From each image, contiguous float32 (channels, height, width), to its heads' inputs, one after the other."""
        with workspaces.borrowed(self._arena_bytes + self._threads * self._scratch_bytes) as memory:
            arena = memory.ctypes.data
            scratches = [arena + self._arena_bytes + thread * self._scratch_bytes for thread in range(self._threads)]
            for image, output in zip(images, outputs, strict=True):
                shared = [0, arena, image.ctypes.data, output.ctypes.data]
                regions = np.array([[*shared, scratch] for scratch in scratches], np.int64)
                schedule.run(self._table, regions, (self, memory, image, output))


class _Planner:
    def __init__(self, graph: Graph, weights: PackedWeights, threads: int) -> None:
        self.graph, self.weights, self.threads = graph, weights, threads
        self.plan = CpuPlan(graph, weights)
        self.layout = Layout(self.plan)
        self.outputs = 0
        """How many values the heads so far have."""
        self.image = Tensor(Region.IMAGE.at(0), 1, *graph.shapes[IMAGE])

    def work(self) -> Iterator[Work]:
        if any(index not in self.plan.fusions for index in self.graph.readers[IMAGE]):
            shape = self.graph.shapes[IMAGE]
            yield self._gather(self.image, self.layout.tensor(IMAGE), np.arange(prod(shape)).reshape(shape))
        for index, layer in enumerate(self.graph.layers):
            self.layout.layer = index
            if isinstance(layer, layers.Conv):
                yield from self._convolution(index, layer)
            elif isinstance(layer, layers.Head):
                x = self.layout.tensor(layer.inputs[0])
                yield self._step(
                    pointwise.place, x, x._replace(at=Region.ROWS.at(FLOAT_BYTES * self.outputs), pitch=x.channels)
                )
                self.outputs += x.channels * x.height * x.width
            elif index not in self.plan.absorbed and not self.plan.is_view(index):
                yield from self._without_weights(index, layer)

    def _convolution(self, index: int, layer: layers.Conv) -> Iterator[Work]:
        fusion, other = self.plan.fusions[index], Tensor()
        if fusion.residual is not None:
            other = self.layout.tensor(fusion.residual)
            self.layout.add_in_place(fusion.output, fusion.residual, layer.inputs[0])
        out = self.layout.tensor(fusion.output)
        for piece, weights, scales, bias in self.weights.layers[index]:
            x = self.image if piece.method is Method.STEM else self.layout.tensor(layer.inputs[0])
            step = Step(
                x=sliced(x, piece.channels.start, len(piece.channels)),
                out=sliced(out, piece.filters.start, len(piece.filters)),
                rows=out.height * out.width,
                block=0,
                other=sliced(other, piece.filters.start, other.channels),
                window=Window(layer.size, layer.stride, layer.padding, layer.dilation),
                weights=weights,
                weight_scales=scales,
                bias=bias,
                slope=SLOPES.get(layer.activation, 1.0),
            )
            pools = isinstance(fusion.follower, layers.MaxPool)
            yield from convolution(piece.method, step, pools, self.threads, self.layout)
        if layer.activation not in SLOPES:
            yield self._step(pointwise.combine(layer.activation), out, out)

    def _without_weights(self, index: int, layer: layers.Layer) -> Iterator[Work]:
        (x, *others), out = map(self.layout.tensor, layer.inputs), self.layout.tensor(index)
        match layer:
            case layers.Pool():
                mode = pointwise.LARGEST if isinstance(layer, layers.MaxPool) else pointwise.MEAN
                yield self._step(
                    pointwise.pool, x, out, window=Window(layer.size, layer.stride, layer.pads[0]), mode=mode
                )
            case layers.AvgPool():
                yield self._step(pointwise.pool, x, out, window=Window(max(x.height, x.width)), mode=pointwise.MEAN)
            case layers.Shortcut():
                for number, other in enumerate(others, 1):
                    kernel = pointwise.combine(layer.activation if number == len(others) else "linear")
                    yield self._step(kernel, x if number == 1 else out, out, other=other, mode=pointwise.ADDS)
            case layers.ScaleChannels() | layers.Sam():
                other = others[0] if isinstance(layer, layers.Sam) else others[0]._replace(pitch=0)
                yield self._step(pointwise.combine(layer.activation), x, out, other=other, mode=pointwise.MULTIPLIES)
            case layers.Upsample():
                whole = sliced(out, 0, padded(out.channels))
                yield self._step(pointwise.place, x, whole, window=Window(stride=layer.factor))
            case layers.Route():
                first = 0
                for source, whole in zip(layer.inputs, [x, *others], strict=True):
                    part = sliced(whole, layer.part(whole.channels).start, whole.channels // layer.groups)
                    is_last = first + part.channels == out.channels
                    if self.plan.homes.get(source) != (index, first):
                        channels = padded(out.channels) - first if is_last else part.channels
                        yield self._step(pointwise.place, part, sliced(out, first, channels))
                    first += part.channels
            case layers.Reorg():
                channel, down, across = np.ogrid[: x.channels, : x.height, : x.width]
                places, side = (down * x.width + across) * x.pitch + channel, layer.stride
                channels, height, width = layer.read_as(Shape(*places.shape))
                places = places.reshape(channels, height // side, side, width // side, side).transpose(2, 4, 0, 1, 3)
                yield self._gather(x, out, places.reshape(self.graph.shapes[index]))
            case _:
                raise TypeError(f"no Numba form of {layer}")

    def _step(self, kernel: Callable[..., Any], x: Tensor, out: Tensor, **more: Any) -> Work:
        pixels = out.height * out.width
        return Work(kernel, Step(x, out, pixels, -(-pixels // self.threads), **more))

    def _gather(self, x: Tensor, out: Tensor, places: np.ndarray) -> Work:
        """`places` says, by channel, row and column, where in `x` each value of `out` lies."""
        table = np.full((out.height, out.width, padded(out.channels)), -1, np.int64)
        table[..., : out.channels] = places.transpose(1, 2, 0)
        return self._step(pointwise.gather, x, sliced(out, 0, table.shape[2]))._replace(table=table)
