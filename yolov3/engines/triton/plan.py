"""Decides, once for a graph, what is fused, where each output is written, and what is held in FP8."""

from typing import NamedTuple

from yolov3.model.graph import IMAGE, Conv, Graph, Head, MaxPool, Route, Shortcut, Upsample

WIDE, NARROW = "wide", "narrow"
"""The two forms of a layer's output: the engine's 16 or 32 bits, and FP8."""
FP8_DEPTH = 32


class Fusion(NamedTuple):
    """One launch of the convolution kernel."""

    output: int
    """The last layer that it computes."""
    residual: int | None = None
    upsample: int = 1


class Plan:
    def __init__(self, graph: Graph, fp8: bool) -> None:
        self.graph = graph
        self.fusions = {
            index: self._fuse(index)
            for index, layer in enumerate(graph.layers)
            if isinstance(layer, Conv) and layer.groups == 1
        }
        self.absorbed = {fusion.output for index, fusion in self.fusions.items() if fusion.output != index}
        self.narrow_convs = {index for index in self.fusions if fp8 and self._takes_fp8(index)}
        self.forms = self._forms()
        """The forms in which each layer's output is needed."""
        self.homes = self._homes()
        """For outputs written straight into a route's buffer: the route, and the first channel there."""

    def _fuse(self, index: int) -> Fusion:
        if self.graph.readers[index] != [index + 1]:
            return Fusion(index)
        match self.graph.layers[index + 1]:
            case Shortcut(inputs=(_, other), activation="linear") if (
                self.graph.shapes[other] == self.graph.shapes[index]
            ):
                return Fusion(index + 1, residual=other)
            case Upsample(factor=2):
                return Fusion(index + 1, upsample=2)
            case Head():
                return Fusion(index + 1)
        return Fusion(index)

    def _takes_fp8(self, index: int) -> bool:
        """The stem has too few channels, and the heads' errors would go straight into the boxes."""
        feeds_head = any(reader in self.graph.heads for reader in self.graph.readers[index])
        return self.graph.shapes[self.graph.layers[index].inputs[0]].channels % FP8_DEPTH == 0 and not feeds_head

    def passes_values_on(self, index: int) -> bool:
        """Such a layer works in either form, and shares its FP8 scale with its inputs."""
        return isinstance(self.graph.layers[index], Route | MaxPool)

    def _forms(self) -> dict[int, set[str]]:
        forms: dict[int, set[str]] = {index: set() for index in self.graph.readers}
        for index, layer in reversed(list(enumerate(self.graph.layers))):
            needed = forms[index] if self.passes_values_on(index) else {NARROW if index in self.narrow_convs else WIDE}
            for source in layer.inputs:
                forms[source] |= needed
        return forms

    def _homes(self) -> dict[int, tuple[int, int]]:
        homes: dict[int, tuple[int, int]] = {}
        for index, layer in enumerate(self.graph.layers):
            if isinstance(layer, Route) and len(layer.inputs) > 1 and layer.groups == 1:
                first = 0
                for source in layer.inputs:
                    if source != IMAGE and not self.is_view(source):
                        homes.setdefault(source, (index, first))
                    first += self.graph.shapes[source].channels
        return homes

    def is_view(self, index: int) -> bool:
        layer = self.graph.layers[index]
        return isinstance(layer, Route) and len(layer.inputs) == 1
