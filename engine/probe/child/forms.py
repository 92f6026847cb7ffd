"""Describes a layer in a plain form that is the same in every implementation, and moves tensors between layers.

In the plain form a matrix is (outputs, inputs) and a bias is flat. A run shows how each model stores its own.
"""

from __future__ import annotations

import copy
import itertools
import math
import re
from typing import NamedTuple, Sequence, Tuple

from . import steps
from .runnable import Runnable
from .steps import Step
from .tracing import Activation, Trace, Use

Shape = Tuple[int, ...]
SET_ASIDE = "unmatched."  # The engine gives a tensor with no place the same prefix.


class Stored(NamedTuple):
    """One tensor. Permuting it by `axes` and then reshaping it to `plain` gives its plain form."""

    key: str
    shape: Shape
    axes: Shape
    plain: Shape

    @classmethod
    def as_it_is(cls, key: str, shape: Shape) -> Stored:
        return cls(key, shape, tuple(range(len(shape))), shape)

    def to_plain(self, key: str) -> list[Step]:
        return _permuting(key, self.axes) + _reshaping(key, self._permuted_shape(), self.plain)

    def from_plain(self, key: str) -> list[Step]:
        back = tuple(self.axes.index(axis) for axis in range(len(self.axes)))
        return _reshaping(key, self.plain, self._permuted_shape()) + _permuting(key, back)

    def _permuted_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.axes)


def _permuting(key: str, axes: Shape) -> list[Step]:
    return [] if list(axes) == sorted(axes) else [steps.transpose(key, axes)]


def _reshaping(key: str, old: Shape, new: Shape) -> list[Step]:
    return [] if old == new else [steps.reshape(key, new)]


class Layer:
    def __init__(self, name: str, keys: dict[str, str], shapes: dict[str, Shape], run: Trace, origin: str) -> None:
        """`keys` and `shapes` are by role. `origin` is the name that the layer has in the run."""
        self.name = name
        self.origin = origin
        self.surroundings = (0, 0)  # The matrices that feed this layer, and those that it feeds, hold this many values.
        self.counter = keys.get("counter")
        self.fed: Activation | None = run.fed.get(origin)  # It is None if the layer did not run.
        self.turn = run.turns.get(origin, len(run.turns))
        self.use = run.uses.get(origin)
        self.tensors = {role: Stored.as_it_is(keys[role], shapes[role]) for role in keys if role != "counter"}
        if len(self.tensors) == 1:  # A bias with no layer is a bare parameter like any other.
            self.tensors = {"weight": next(iter(self.tensors.values()))}
        if "weight" in self.tensors:
            self.tensors["weight"] = plain_weight(self.tensors["weight"], self.use)
        if "bias" in self.tensors:
            bias = self.tensors["bias"]
            self.tensors["bias"] = bias._replace(plain=(math.prod(bias.shape),))

    @property
    def shape(self) -> Shape:
        """Returns the plain shape of the weight."""
        return self.tensors["weight"].plain if "weight" in self.tensors else ()

    def with_weight(self, weight: Stored) -> Layer:
        other = copy.copy(self)
        other.tensors = {**self.tensors, "weight": weight}
        return other

    @property
    def family(self) -> str:
        return family_of(self.name)


def note_surroundings(layers: Sequence[Layer], model: Runnable, run: Trace) -> None:
    """Counts the values of the matrices before and after each layer. Fusing and splitting leave those counts alone."""
    weights = {name: keys["weight"] for name, keys in model.layers.items() if name in run.fed and "weight" in keys}
    sizes = {name: math.prod(model.shape(key)) for name, key in weights.items() if len(model.shape(key)) > 1}
    matrices = [(run.bits[name], run.fed[name], sizes[name]) for name in sizes if run.uses.get(name) is not Use.ADDED]
    for layer in layers:
        if layer.fed:
            before = sum(size for bit, _, size in matrices if bit & layer.fed.upstream)
            after = sum(size for _, fed, size in matrices if run.bits[layer.origin] & fed.upstream)
            layer.surroundings = before, after


def family_of(name: str) -> str:
    """Returns what a layer's name has in common with its namesakes in a list, such as the queries of all heads."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def plain_weight(weight: Stored, use: Use | None) -> Stored:
    shape = weight.shape
    if use is Use.INPUTS_FIRST and len(shape) == 2:
        return weight._replace(axes=(1, 0), plain=shape[::-1])
    if use is not Use.MULTIPLIED or len(shape) != 3 or 1 in shape:
        return weight
    first, second, third = shape
    if first * second == third:  # An output projection is (heads, head size, outputs).
        return weight._replace(axes=(2, 0, 1), plain=(third, third))
    if first == second * third:  # Flax's projections are (inputs, heads, head size).
        return weight._replace(axes=(1, 2, 0), plain=(first, first))
    return weight._replace(axes=(0, 2, 1), plain=(first * third, second))  # It is (heads or experts, inputs, outputs).


def attach_bare_biases(model: Runnable, run: Trace) -> bool:
    """Makes a parameter that is added to the outputs of a layer with no bias that layer's bias.

    Returns whether there were any, as in `x @ W1 + b1`. The model must then be traced again.
    """
    count = len(model.layers)
    for name, fed in run.fed.items():
        keys = list(model.layers[name].values())
        if run.uses.get(name) is not Use.ADDED or len(keys) != 1:
            continue
        # An operation may have taken the weight and the bias together, and else the weight came just before.
        together = [layer for layer, one in run.fed.items() if one is fed and run.uses.get(layer) is not Use.ADDED]
        earlier = [layer for layer in (*run.layers_in(fed.upstream), *together) if layer in model.layers]
        if not earlier:
            continue
        owner = model.layers[earlier[-1]]
        if list(owner) != ["weight"] or run.uses.get(earlier[-1]) is Use.ADDED:
            continue
        weight = Stored.as_it_is(owner["weight"], model.shape(owner["weight"]))
        plain = plain_weight(weight, run.uses.get(earlier[-1])).plain
        size = math.prod(model.shape(keys[0]))
        is_gain = squeezed(plain) == squeezed(model.shape(keys[0])) == (size,)
        if is_gain or plain[:1] == (size,):
            owner["bias"] = keys[0]
            del model.layers[name]
    return len(model.layers) < count


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def fitting_steps(key: str, old: Shape, new: Shape) -> list[Step] | None:
    """Returns the steps from one plain shape to another, or None if a layer of one cannot stand for the other."""
    if old == new:
        return []
    if squeezed(old) == squeezed(new):
        return [steps.reshape(key, new)]
    sizes = squeezed(old)
    if sorted(sizes) == sorted(squeezed(new)) and (len(sizes) == 2 or (len(sizes) <= 5 and old[0] == new[0])):
        orders = itertools.permutations(range(len(sizes)))
        axes = next(axes for axes in orders if tuple(sizes[axis] for axis in axes) == squeezed(new))
        return [*_reshaping(key, old, sizes), steps.transpose(key, axes), *_reshaping(key, squeezed(new), new)]
    # A convolution that covers its whole input is a linear layer.
    is_flattened = min(len(old), len(new)) == 2 and old[0] == new[0] and math.prod(old) == math.prod(new)
    return [steps.reshape(key, new)] if is_flattened else None


class Moves:
    """Collects the steps that carry the file's tensors to the model's keys.

    All renames come first and happen at once, so no later step meets a name that is still taken.
    """

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.later: list[Step] = []
        self.filled: set[str] = set()

    def take(self, old: Stored) -> str:
        """Brings a tensor of the file into its plain form under a passing name, and returns that name."""
        key = self.names[old.key] = f"{old.key}:moving"
        self.later += old.to_plain(key)
        return key

    def give(self, key: str, shape: Shape, new: Stored) -> None:
        """Makes the plain tensor under a passing name the model's tensor."""
        self.later += [*steps.rename({key: new.key}), *(fitting_steps(new.key, shape, new.plain) or [])]
        self.later += new.from_plain(new.key)
        self.filled.add(new.key)

    def move(self, old: Stored, new: Stored) -> None:
        self.names[old.key] = new.key
        self.filled.add(new.key)
        if (old.shape, old.axes) != (new.shape, new.axes):
            fitting = fitting_steps(new.key, old.plain, new.plain) or []
            self.later += [*old.to_plain(new.key), *fitting, *new.from_plain(new.key)]

    def zeros(self, name: str, size: int, like: str) -> str:
        key = f"{name}:zeros"
        self.later.append(steps.add_zero_bias(key, size, like))
        return key

    def add(self, biases: Sequence[str]) -> str:
        if len(biases) == 1:
            return biases[0]
        key = f"{biases[0]}:sum"
        self.later.append(steps.sum_biases(biases, key))
        return key

    def fuse(self, parts: Sequence[str], axis: int = 0) -> str:
        if len(parts) == 1:
            return parts[0]
        key = f"{parts[0]}:fused"
        self.later.append(steps.fuse(parts, key, axis))
        return key

    def split(self, key: str, sizes: Sequence[int], axis: int = 0) -> list[str]:
        if len(sizes) == 1:
            return [key]
        parts = [f"{key}:{number}" for number in range(len(sizes))]
        self.later.append(steps.split(key, parts, sizes, axis))
        return parts

    def all_steps(self, keys: Sequence[str]) -> list[Step]:
        """Returns all the steps. `keys` are the file's, of which one that has no place may have to step aside."""
        in_the_way = {key: SET_ASIDE + key for key in keys if key in self.filled and key not in self.names}
        return [*steps.rename({**self.names, **in_the_way}), *self.later]
