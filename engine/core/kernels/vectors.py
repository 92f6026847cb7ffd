"""Lets a loop be written as arithmetic on vectors, and writes that arithmetic down as LLVM instructions.

loop = Loop()
x = loop.load(0, "float")     # LANES values of the first array
loop.store(1, x * x)          # go into the second array,
loop.total(x)                 # and their sum is returned.
(total,) = loop.compile().run(len(values), values, squares)
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable
from typing import Any

from ...base.frozen import frozen
from ...base.lazy_numpy import Array, np
from .compiling import compile_loop

LANES = 16  # LLVM splits a vector into as many registers as the processor needs.
_TO_DOUBLE = {"double": "bitcast", "float": "fpext", "i32": "uitofp"}


@frozen()
class Vector:
    """Stands for LANES values. `kind` is LLVM's name for their type, such as float, double or i16."""

    loop: Loop
    kind: str
    name: str

    def __str__(self) -> str:
        return f"<{LANES} x {self.kind}> {self.name}"

    def __add__(self, other: Vector | float) -> Vector:
        return self._apply("add" if self.kind.startswith("i") else "fadd", other)

    def __sub__(self, other: Vector) -> Vector:
        return self._apply("fsub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._apply("fmul", other)

    def __and__(self, other: Vector | int) -> Vector:
        return self._apply("and", other)

    def __or__(self, other: Vector) -> Vector:
        return self._apply("or", other)

    def __lshift__(self, bits: int) -> Vector:
        return self._apply("shl", bits)

    def __rshift__(self, bits: int) -> Vector:
        return self._apply("lshr", bits)

    def __abs__(self) -> Vector:
        """Clears the sign bit of float32 or float64 values."""
        bits = 32 if self.kind == "float" else 64
        return (self.to("bitcast", f"i{bits}") & (1 << bits - 1) - 1).to("bitcast", self.kind)

    def equals(self, other: Vector | float) -> Vector:
        return self._apply("fcmp oeq", other, result="i1")

    def differs_from(self, other: Vector | float) -> Vector:
        return self._apply("fcmp une", other, result="i1")

    def exceeds(self, other: Vector | float) -> Vector:
        return self._apply("fcmp ogt", other, result="i1")

    def choose(self, if_true: Vector, if_false: Vector) -> Vector:
        return self.loop.emit(if_true.kind, f"select {self}, {if_true}, {if_false}")

    def to(self, conversion: str, kind: str) -> Vector:
        """Converts with an LLVM instruction, such as zext, trunc, fpext, fptrunc or bitcast."""
        return self.loop.emit(kind, f"{conversion} {self} to <{LANES} x {kind}>")

    def as_double(self) -> Vector:
        return self if self.kind == "double" else self.to("fpext", "double")

    def _apply(self, instruction: str, other: Vector | float, result: str = "") -> Vector:
        operand = other.name if isinstance(other, Vector) else _constant(self.kind, other)
        return self.loop.emit(result or self.kind, f"{instruction} {self}, {operand}")


def _constant(kind: str, value: float) -> str:
    """Returns a vector that has this value in every lane. LLVM takes a float exactly only as the bits of a double."""
    number = value if kind.startswith("i") else f"0x{struct.pack('>d', value).hex()}"
    return f"splat ({kind} {number})"


class Loop:
    """Collects the instructions of one turn of a loop. Arrays are numbered in the order in which `run` gets them."""

    def __init__(self) -> None:
        self._arrays: set[int] = set()
        self._carried: list[str] = []  # These instructions bring each running total into the next turn.
        self._body: list[str] = []
        self._totals: list[tuple[Vector, Callable[[Any], float]]] = []

    def emit(self, kind: str, instruction: str) -> Vector:
        name = f"%v{len(self._body)}"
        self._body.append(f"{name} = {instruction}")
        return Vector(self, kind, name)

    def load(self, array: int, kind: str) -> Vector:
        return self.emit(kind, f"load <{LANES} x {kind}>, ptr {self._address(array, kind)}, align 1")

    def store(self, array: int, values: Vector) -> None:
        self._body.append(f"store {values}, ptr {self._address(array, values.kind)}, align 1")

    def count(self, table: int, array: int, kind: str, spare_bits: int) -> None:
        """Adds 1 to a table of 32-bit counters for each integer of an array, whose lowest `spare_bits` are ignored.

        It takes one value at a time, since values may repeat. Loading each is faster than taking it out of a vector.
        """
        self._arrays.add(table)
        first = self._address(array, kind)
        for lane in range(LANES):
            address = self.emit("ptr", f"getelementptr {kind}, ptr {first}, i64 {lane}").name
            value = self.emit(kind, f"load {kind}, ptr {address}, align 1").name
            position = self.emit(kind, f"lshr {kind} {value}, {spare_bits}").name
            index = self.emit("i64", f"zext {kind} {position} to i64").name
            counter = self.emit("ptr", f"getelementptr i32, ptr %array{table}, i64 {index}").name
            old = self.emit("i32", f"load i32, ptr {counter}").name
            new = self.emit("i32", f"add i32 {old}, 1").name
            self._body.append(f"store i32 {new}, ptr {counter}")

    def total(self, values: Vector) -> None:
        """Makes the loop return the sum of these values, taken in float64."""
        values = values.as_double()
        self._carry("double", 0.0, lambda so_far: so_far + values, sum)

    def how_often(self, condition: Vector) -> None:
        """Makes the loop return for how many values this comparison holds."""
        ones = condition.to("zext", "i32")
        self._carry("i32", 0, lambda so_far: so_far + ones, sum)

    def largest(self, values: Vector) -> None:
        """Makes the loop return the largest of these float32 or float64 values."""
        self._carry(values.kind, -math.inf, lambda so_far: values.exceeds(so_far).choose(values, so_far), max)

    def smallest(self, values: Vector) -> None:
        self._carry(values.kind, math.inf, lambda so_far: so_far.exceeds(values).choose(values, so_far), min)

    def compile(self) -> Kernel:
        lines = ["define void @loop(i64 %count, ptr %arrays, ptr %totals) {", "start:"]
        for array in self._arrays:
            lines.append(f"%entry{array} = getelementptr ptr, ptr %arrays, i64 {array}")
            lines.append(f"%array{array} = load ptr, ptr %entry{array}")
        lines += ["br label %turn", "turn:", "%position = phi i64 [0, %start], [%next, %turn]"]
        lines += [*self._carried, *self._body, f"%next = add i64 %position, {LANES}"]
        lines += ["%more = icmp ult i64 %next, %count", "br i1 %more, label %turn, label %end", "end:"]
        for number, (total, _) in enumerate(self._totals):
            lines.append(f"%total{number} = getelementptr double, ptr %totals, i64 {number * LANES}")
            lines.append(f"%wide{number} = {_TO_DOUBLE[total.kind]} {total} to <{LANES} x double>")
            lines.append(f"store <{LANES} x double> %wide{number}, ptr %total{number}, align 1")
        lines += ["ret void", "}"]
        return Kernel(compile_loop("\n".join(lines)), [join for _, join in self._totals])

    def _address(self, array: int, kind: str) -> str:
        self._arrays.add(array)
        return self.emit("ptr", f"getelementptr {kind}, ptr %array{array}, i64 %position").name

    def _carry(self, kind: str, first: float, update: Callable[[Vector], Vector], join: Callable[[Any], float]) -> None:
        so_far = Vector(self, kind, f"%so_far{len(self._totals)}")
        updated = update(so_far)
        sources = f"[{_constant(kind, first)}, %start], [{updated.name}, %turn]"
        self._carried.append(f"{so_far.name} = phi <{LANES} x {kind}> {sources}")
        self._totals.append((updated, join))


@frozen()
class Kernel:
    function: Callable[[int, Any, Any], None]
    joins: list[Callable[[Any], float]]  # Each makes one figure of a total's lanes.

    def run(self, count: int, *arrays: Array) -> list[float]:
        """Runs over `count` values and returns the totals. The arrays come from `padded` and `room_for`."""
        lanes = (ctypes.c_double * (LANES * len(self.joins)))()
        if count:
            addresses = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            self.function(count, addresses, lanes)
        return [join(lanes[number * LANES : (number + 1) * LANES]) for number, join in enumerate(self.joins)]


def padded(data: Any, size: int) -> Array:
    """Returns the bytes of values of this size, filled up to whole vectors with zeros, which change no total."""
    octets: Array = np.frombuffer(data, np.uint8)
    missing = -len(octets) % (LANES * size)
    return np.concatenate([octets, np.zeros(missing, np.uint8)]) if missing else octets


def room_for(count: int, size: int) -> Array:
    """Returns room for `count` values of this size in bytes, and for the rest of the last vector."""
    return np.empty(count + -count % LANES, f"u{size}")
