"""Vector registers and raw addresses, which Numba has no types for.

A function marked `traced` runs once, at compile time, on `Value`s whose operators emit instructions. Its Python loops
and lists vanish, and what remains is inlined in the Numba function that calls it.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from yolov3.engines.numba import cpu

LANES = cpu.lanes()
CACHE_LINE = 16
"""In float32 values, or pairs of int16."""
FLOAT, SHORT, INT, LONG = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
FLOATS, INTS, PAIRS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES), ir.VectorType(SHORT, 2 * LANES)

Vector: TypeAlias = Any
Address: TypeAlias = Any
"""In Numba code, a register of float32 values and a typed pointer. In traced code, both are `Value`s."""
Integer: TypeAlias = Any
"""A plain number in Numba code, and a `Value` in traced code."""

_NOT_FOR_PYTHON: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
helper: Any = numba.njit(error_model="numpy", **_NOT_FOR_PYTHON)
inlined = numba.njit(inline="always")
"""For a part of one kernel, which would otherwise be optimised twice."""


class VectorType(types.Type):
    pass


class AddressType(types.CPointer):
    pass


vector = VectorType("vector")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(AddressType)(models.PointerModel)


class Value:
    """An integer, a float, a vector or an address."""

    def __init__(self, builder: ir.IRBuilder, raw: Any) -> None:
        self.builder, self.raw = builder, raw
        self._factors: tuple[Value, Value] | None = None

    def like(self, other: Any) -> Any:
        """`other` as an operand of this value's type."""
        kind = self.raw.type
        if not isinstance(other, Value):
            return kind([other] * kind.count) if isinstance(kind, ir.VectorType) else kind(other)
        if isinstance(kind, ir.VectorType) and not isinstance(other.raw.type, ir.VectorType):
            return other.spread().raw
        return other.raw

    def _new(self, raw: Any) -> "Value":
        return Value(self.builder, raw)

    @property
    def _is_float(self) -> bool:
        return getattr(self.raw.type, "element", self.raw.type) == FLOAT

    def _apply(self, name: str, left: Any, right: Any) -> "Value":
        """A sum with a product is fused here, and not by the compiler, so that every copy of some code rounds alike."""
        a, b = self._new(self.like(left)), self._new(self.like(right))
        if self.raw.type == FLOATS and name in ("add", "sub"):
            if factors := getattr(right, "_factors", None):
                return multiply_add(factors[0] if name == "add" else -factors[0], factors[1], a)
            if factors := getattr(left, "_factors", None):
                return multiply_add(factors[0], factors[1], b if name == "add" else -b)
        result = self._new(getattr(self.builder, f"f{name}" if self._is_float else name)(a.raw, b.raw))
        result._factors = (a, b) if name == "mul" else None
        return result

    def _compare(self, relation: str, other: Any) -> "Value":
        compare = self.builder.fcmp_ordered if self._is_float else self.builder.icmp_signed
        return self._new(compare(relation, self.raw, self.like(other)))

    def __add__(self, other: Any) -> "Value":
        if isinstance(self.raw.type, ir.PointerType):
            return self._new(self.builder.gep(self.raw, [other.raw if isinstance(other, Value) else LONG(other)]))
        return self._apply("add", self, other)

    def __radd__(self, other: Any) -> "Value":
        return self._apply("add", other, self)

    def __sub__(self, other: Any) -> "Value":
        return self._apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self._apply("sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self._apply("mul", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Value":
        return self._apply("div", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self._apply("div", other, self)

    def __neg__(self) -> "Value":
        return self._new(self.builder.fneg(self.raw))

    def __and__(self, other: Any) -> "Value":
        return self._apply("and_", self, other)

    def __lshift__(self, bits: int) -> "Value":
        return self._apply("shl", self, bits)

    def __rshift__(self, bits: int) -> "Value":
        return self._apply("ashr", self, bits)

    def __gt__(self, other: Any) -> "Value":
        return self._compare(">", other)

    def __ge__(self, other: Any) -> "Value":
        return self._compare(">=", other)

    def __lt__(self, other: Any) -> "Value":
        return self._compare("<", other)

    def __le__(self, other: Any) -> "Value":
        return self._compare("<=", other)

    def __getitem__(self, index: Any) -> "Value":
        return self._new(self.builder.load((self + index).raw))

    def load(self, kind: Any = FLOATS) -> "Value":
        return self._new(self.builder.load(self.cast(kind.as_pointer()).raw, align=1))

    def store(self, value: "Value") -> None:
        self.builder.store(value.raw, self.cast(value.raw.type.as_pointer()).raw, align=1)

    def constant(self, number: float, kind: Any = FLOATS) -> "Value":
        return self._new(self._new(kind(None)).like(number))

    def cast(self, kind: Any) -> "Value":
        """The same bits, as another type."""
        return self._new(self.builder.bitcast(self.raw, kind))

    def convert(self, instruction: str, kind: Any) -> "Value":
        return self._new(getattr(self.builder, instruction)(self.raw, kind))

    def spread(self) -> "Value":
        """A vector that holds this number in every lane."""
        empty = ir.VectorType(self.raw.type, LANES)(None)
        return self._new(self.builder.insert_element(empty, self.raw, INT(0))).shuffle([0] * LANES)

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        order = ir.VectorType(INT, len(lanes))(list(lanes))
        return self._new(self.builder.shuffle_vector(self.raw, (other or self).raw, order))

    def select(self, chosen: "Value", otherwise: "Value") -> "Value":
        return self._new(self.builder.select(self.raw, chosen.raw, otherwise.raw))

    def call(self, name: str, result: Any, *others: "Value") -> "Value":
        operands = [self.raw, *(other.raw for other in others)]
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self._new(self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), operands))

    def variable(self) -> "Value":
        """The address of a copy that a loop may change. The compiler keeps it in a register."""
        return self._new(cgutils.alloca_once_value(self.builder, self.raw))

    @contextmanager
    def times(self) -> Iterator["Value"]:
        """A loop in the compiled code, which counts up to this integer."""
        with cgutils.for_range(self.builder, self.raw) as loop:
            yield self._new(loop.index)

    def then(self) -> AbstractContextManager[Any]:
        """A branch in the compiled code, which runs if this comparison holds."""
        return self.builder.if_then(self.raw)

    def cases(self, numbers: Sequence[int]) -> Iterator[int]:
        """Traces the body of a `for` once for each number. The compiled code runs the one that this integer equals."""
        end = self.builder.append_basic_block()
        switch = self.builder.switch(self.raw, end)
        for number in numbers:
            switch.add_case(number, block := self.builder.append_basic_block())
            self.builder.position_at_end(block)
            yield number
            self.builder.branch(end)
        self.builder.position_at_end(end)


def _wrapped(builder: ir.IRBuilder, kind: Any, raw: Any) -> Any:
    if not hasattr(kind, "instance_class"):
        return Value(builder, raw)
    fields = cgutils.unpack_tuple(builder, raw)
    return kind.instance_class(*(_wrapped(builder, *field) for field in zip(kind.types, fields, strict=True)))


def traced(result: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function of `Value`s callable from Numba code. `result` is a Numba type; 0 is its first operand's."""

    def decorate(function: Callable[..., Any]) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, operands: Any) -> Any:
            returned = function(*(_wrapped(builder, *each) for each in zip(signature.args, operands, strict=True)))
            return returned and returned.raw

        def describe(context: Any, *kinds: Any) -> Any:
            return (result or kinds[0])(*kinds), emit

        # Numba reads the number of operands from this.
        context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        vars(describe)["__signature__"] = inspect.Signature([context, *inspect.signature(function).parameters.values()])
        describe.__name__ = function.__name__
        return intrinsic(describe)

    return decorate


def whole_vectors(count: Integer) -> Value:
    return (count + (LANES - 1)) >> (LANES.bit_length() - 1)


def larger(a: Value, b: Value) -> Value:
    """`b` where either is NaN."""
    return (a > b).select(a, b)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    return a.call(f"llvm.fma.v{LANES}f32", FLOATS, b, c)


def pair_products(a: Value, b: Value) -> Value:
    """Multiplies 16-bit integers, and adds neighbours. With VNNI, LLVM merges this with the addition that follows."""
    return a.call("llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd", INTS, b)


def prefetch(address: Value) -> None:
    for_reading, into_second_level, as_data = (address.constant(number, INT) for number in (0, 2, 1))
    address.cast(cgutils.voidptr_t).call("llvm.prefetch.p0", ir.VoidType(), for_reading, into_second_level, as_data)


@traced()
def fetch(address: Address, count: Any) -> None:
    """Starts to bring `count` values into the cache. Any address may be given."""
    with ((count + (CACHE_LINE - 1)) >> (CACHE_LINE.bit_length() - 1)).times() as line:
        prefetch(address + line * CACHE_LINE)


@traced(vector)
def load(address: Address) -> Vector:
    return address.load()


@traced()
def store(address: Address, values: Vector) -> None:
    address.store(values)


@traced()
def copy(source: Address, target: Address, count: Any) -> None:
    """`count` is rounded up to whole vectors, here and in `clear`."""
    with whole_vectors(count).times() as index:
        (target + index * LANES).store((source + index * LANES).load())


@traced()
def copy_exactly(source: Address, target: Address, count: Any) -> None:
    cgutils.raw_memcpy(count.builder, target.raw, source.raw, count.raw, itemsize=4)


@traced()
def clear(target: Address, count: Any) -> None:
    with whole_vectors(count).times() as index:
        (target + index * LANES).store(count.constant(0))


@traced(vector)
def filled(number: Any) -> Vector:
    return number.spread()


@traced(vector)
def maximum(a: Vector, b: Vector) -> Vector:
    return larger(a, b)


@traced(0)
def _plus(a: Any, b: Any) -> Any:
    return a + b


@traced(vector)
def _times(a: Vector, b: Any) -> Vector:
    return a * b


overload(operator.add, inline="always")(
    lambda a, b: (lambda a, b: _plus(a, b)) if isinstance(a, VectorType | AddressType) else None
)
overload(operator.mul, inline="always")(lambda a, b: (lambda a, b: _times(a, b)) if a == vector else None)
