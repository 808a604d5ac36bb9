"""Where each layer's output lies in a program's arena. Memory is used again as soon as its last reader has run."""

from yolov3.base.memory import whole_lines
from yolov3.engines.numba.methods import Method, padded
from yolov3.engines.numba.packing import PackedWeights
from yolov3.engines.numba.step import Region, Tensor
from yolov3.engines.numba.vectors import LANES
from yolov3.engines.plan import Plan
from yolov3.model.activations import LEAK
from yolov3.model.graph import IMAGE, Conv, Graph, Layer, MaxPool, Route, Shortcut

SLOPES = {"linear": 1.0, "leaky": LEAK, "relu": 0.0}
"""The activations that convolutions apply themselves. Any other is a step of its own."""
FLOAT_BYTES = 4


class CpuPlan(Plan):
    def __init__(self, graph: Graph, weights: PackedWeights) -> None:
        self._weights = weights
        super().__init__(graph)

    def can_follow(self, index: int, follower: Layer) -> bool:
        layer, (_, height, width) = self.graph.layers[index], self.graph.shapes[index]
        if not isinstance(layer, Conv) or layer.activation not in SLOPES:
            return False
        method = self._weights.layers[index][0].piece.method
        if follower == MaxPool(follower.inputs, size=2, stride=2) and not (height % 2 or width % 2):
            return method in (Method.STEM, Method.WINOGRAD)
        return isinstance(follower, Shortcut) and method not in (Method.STEM, Method.DEPTHWISE)

    def can_slice(self, first: int, channels: int) -> bool:
        return first % LANES == 0 and channels % LANES == 0


def sliced(tensor: Tensor, first: int, channels: int) -> Tensor:
    return tensor._replace(at=tensor.at + FLOAT_BYTES * first, channels=channels)


class Layout:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._graph = plan, plan.graph
        self._last_use: dict[int, int] = {}
        for index, readers in self._graph.readers.items():
            owner = self._owner(index)[0]
            self._last_use[owner] = max(self._last_use.get(owner, index), index, *readers)
        self._starts: dict[int, int] = {}
        self._taken: list[tuple[int, int, int]] = []
        """Each buffer's start and end, and the last layer that needs it."""
        self._end = self._widest = 0
        self.layer = IMAGE
        """The layer that is being planned."""

    @property
    def size(self) -> int:
        """Kernels read up to three pixels past a buffer's end."""
        return whole_lines(self._end + 4 * FLOAT_BYTES * self._widest)

    def tensor(self, index: int) -> Tensor:
        owner, first = self._owner(index)
        channels, height, width = self._graph.shapes[owner]
        pitch = padded(channels)
        if owner not in self._starts:
            self._starts[owner] = self.reserve(FLOAT_BYTES * pitch * height * width, self._last_use[owner])
            self._widest = max(self._widest, pitch)
        return sliced(Tensor(self._starts[owner], pitch, channels, height, width), first, self._graph.shapes[index][0])

    def add_in_place(self, output: int, residual: int, source: int) -> None:
        """Gives a shortcut's output the memory of its residual, if nothing else needs that. The convolution before it
        reads `source`. Memory that has just been read is far quicker to write."""
        is_whole = all(self._owner(each)[0] == each for each in (output, residual))
        is_free = self._last_use.get(residual) == output and self._owner(source)[0] != residual
        if is_whole and is_free:
            start = self._starts[output] = self._starts[residual]
            self._taken = [
                (first, end, self._last_use[output] if Region.ARENA.at(first) == start else until)
                for first, end, until in self._taken
            ]

    def reserve(self, size: int, until: int) -> int:
        """The address of the first gap that is large enough."""
        self._taken = sorted(each for each in self._taken if each[2] >= self.layer)
        size, start = whole_lines(size), 0
        for other_start, other_end, _ in self._taken:
            if start + size <= other_start:
                break
            start = other_end
        self._taken.append((start, start + size, until))
        self._end = max(self._end, start + size)
        return Region.ARENA.at(start)

    def _owner(self, index: int) -> tuple[int, int]:
        """The layer whose buffer holds this one's output, and the first channel there."""
        first = 0
        while index != IMAGE:
            layer = self._graph.layers[index]
            if isinstance(layer, Route) and self._plan.is_view(index):
                index, offset = layer.inputs[0], layer.group_id * self._graph.shapes[index].channels
            elif index in self._plan.homes:
                index, offset = self._plan.homes[index]
            else:
                break
            first += offset
        return index, first
