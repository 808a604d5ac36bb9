"""Writes ONNX graphs as Python expressions. A builder also serves as `xp`, so formulas can be traced into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8


@dataclass(frozen=True)
class Symbol:
    builder: "Builder"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Symbol":
        return self.builder.op(kind, self, *others, **attributes)

    def _reflected(self, kind: str, other: Any) -> "Symbol":
        return self.builder.op(kind, other, self)

    __array_ufunc__ = None  # Makes NumPy leave `array * symbol` to us.
    __add__ = __radd__ = partialmethod(op, "Add")
    __mul__ = __rmul__ = partialmethod(op, "Mul")
    __sub__ = partialmethod(op, "Sub")
    __rsub__ = partialmethod(_reflected, "Sub")

    def part(self, axis: int, start: int, end: int) -> "Symbol":
        return self.op("Slice", [start], [end], [axis])

    def reshape(self, *shape: int) -> "Symbol":
        """0 keeps a dimension as it is."""
        return self.op("Reshape", list(shape))

    def transpose(self, *order: int) -> "Symbol":
        return self.op("Transpose", perm=order)


class Builder:
    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "yolov3", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="yolov3",
        )
        self.graph = self.model.graph
        self.metadata: dict[str, str] = {}

    def save(self, path: Path) -> None:
        helper.set_model_props(self.model, self.metadata)
        path.write_bytes(self.model.SerializeToString())

    def with_outputs(self, outputs: dict[str, Symbol]) -> bytes:
        """The graph so far with these outputs, which it does not keep."""
        for name, value in outputs.items():
            self.output(name, value, None)
        serialised = self.model.SerializeToString()
        del self.graph.output[-len(outputs) :], self.graph.node[-len(outputs) :]
        return serialised

    def input(self, name: str, shape: Sequence[int | str]) -> Symbol:
        self.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return Symbol(self, name)

    def output(self, name: str, value: Symbol, shape: Sequence[int | str] | None) -> None:
        self.graph.node.append(helper.make_node("Identity", [value.name], [name], name))
        self.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Symbol:
        """Inputs that are not symbols become constants: Python's floats as float32, and its integers as int64."""
        name = f"{kind}_{len(self.graph.node)}"
        self.graph.node.append(
            helper.make_node(kind, [self._name(each) for each in inputs], [name], name, **attributes)
        )
        return Symbol(self, name)

    def _name(self, value: Any) -> str:
        if value is None or isinstance(value, Symbol):
            return value.name if value else ""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.graph.initializer.append(numpy_helper.from_array(array, name := f"constant_{len(self.graph.initializer)}"))
        return name

    def concat(self, parts: Sequence[Symbol], axis: int) -> Symbol:
        return self.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def descending_order(self, values: Symbol) -> Symbol:
        """The indices that sort a vector."""
        self.op("TopK", values, values.op("Shape"))
        node = self.graph.node[-1]
        node.output.append(f"{node.name}_indices")
        return Symbol(self, node.output[1])

    exp = partialmethod(op, "Exp")
    sigmoid = partialmethod(op, "Sigmoid")
