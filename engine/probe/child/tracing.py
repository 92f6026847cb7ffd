"""Runs a model and records what each layer is fed, and which layers each value depends on."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, Iterable, NamedTuple

import numpy as np

from .runnable import Arrays, Runnable, RunnableModule

INPUT = 1  # In a set of dependencies, this bit is the model's input. Each layer has one of the other bits.
QUANTILES = 256
LARGEST_KEPT = 1 << 20
RECENT = 8
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv")  # The last two operands of each are its factors.
# These operations take a bias, at this place among their tensors.
_BIAS_PLACES = {"addmm": 0, "baddbmm": 0, "convolution": 2, "native_layer_norm": 2, "native_group_norm": 2}


class Use(Enum):
    """What a run shows about how a model stores a layer's weight."""

    OUTPUTS_FIRST = auto()  # It is a matrix of (outputs, inputs), as a linear layer's is.
    INPUTS_FIRST = auto()  # It is a matrix of (inputs, outputs), as in `x @ weight`.
    MULTIPLIED = auto()  # It is a factor of a matrix product, in a way that does not show its orientation.
    ADDED = auto()  # It is added to an activation, as a bias is.


class Call(NamedTuple):
    args: list[Any]
    kwargs: Arrays


class Activation:
    """Holds a tensor of a run. Its fingerprint is a sample of its sorted values, and so is the same in any layout."""

    def __init__(self, values: Any, upstream: int, keep: bool = True) -> None:
        self.size = values.size
        self.upstream = upstream
        self.values: Any = values if keep else None
        self._fingerprint = None if keep else _fingerprint(values)

    @property
    def fingerprint(self) -> Any:
        if self._fingerprint is None:
            self._fingerprint = _fingerprint(self.values)
        return self._fingerprint

    def distance(self, other: Activation) -> float:
        return float(_distances(self.fingerprint, other.fingerprint))


@dataclass
class Trace:
    bits: dict[str, int]  # Each layer has one bit.
    made_up: int = 0  # These bits are the layers whose values are not all the file's.
    fed: dict[str, Activation] = field(default_factory=dict)  # These are the layers' first inputs, in order.
    recent: dict[str, Activation] = field(default_factory=dict)  # The last of the file's layers gave these.
    outputs: list[Activation] = field(default_factory=list)
    widths: set[int] = field(default_factory=set)  # These last axes of activations include a head's size.
    uses: dict[str, Use] = field(default_factory=dict)

    @cached_property
    def turns(self) -> dict[str, int]:
        """Returns each layer's place in the order of first use."""
        return {layer: turn for turn, layer in enumerate(self.fed)}

    def layers_in(self, upstream: int) -> list[str]:
        return [layer for layer in self.fed if self.bits[layer] & upstream]

    @cached_property
    def _fingerprints(self) -> dict[int, Any]:
        by_size: dict[int, list[Any]] = {}
        for activation in self.fed.values():
            by_size.setdefault(activation.size, []).append(activation.fingerprint)
        return {size: np.stack(rows) for size, rows in by_size.items()}

    def nearest(self, activation: Activation) -> float | None:
        """Returns how far the activation is from the closest input of any layer in this run."""
        others = self._fingerprints.get(activation.size)
        return None if others is None else float(_distances(activation.fingerprint, others).min())


def is_same_input(one: Activation, other: Activation) -> bool:
    """Returns whether two layers of one run read the same tensor."""
    return one.size == other.size and one.upstream == other.upstream and one.distance(other) == 0


def _fingerprint(values: Any) -> Any:
    places = np.linspace(0, values.size - 1, min(values.size, QUANTILES)).astype(int)
    return np.nan_to_num(np.sort(values, axis=None)[places], nan=1e30, posinf=1e30, neginf=-1e30)


def _distances(fingerprint: Any, others: Any) -> Any:
    return np.abs(others - fingerprint).mean(-1, dtype=float) / (np.abs(others).mean(-1, dtype=float) + 1e-30)


class _Reached(BaseException):
    """Ends a run early. It is no Exception, so that a model's own handlers let it pass."""


def trace(model: Runnable, call: Call, made_up: Iterable[str] = (), only: str | None = None) -> Trace:
    """Runs the model and records its layers. `made_up` names the layers that do not have the file's values.

    With `only`, no other layer is recorded, and the run may end at that one.
    """
    bits = {layer: 2 << number for number, layer in enumerate(model.layers)}
    result = Trace(bits, sum(bits[layer] for layer in set(made_up) if layer in bits))
    recorder = _Recorder(model, result, only)
    args = [model.tensor(array.copy()) for array in call.args]
    kwargs = {name: model.tensor(array.copy()) for name, array in call.kwargs.items()}
    with contextlib.suppress(_Reached):
        run = _run_module if isinstance(model, RunnableModule) else _run_cell
        result.outputs = [Activation(model.array(t), upstream) for t, upstream in run(recorder, args, kwargs)]
    return result


class _Recorder:
    def __init__(self, model: Any, result: Trace, only: str | None) -> None:
        self.model = model
        self.result = result
        self.only = only
        self.names = {bit: layer for layer, bit in result.bits.items()}

    def _layers(self, bits: int) -> list[str]:
        layers = []
        while bits:
            lowest = bits & -bits
            layers.append(self.names[lowest])
            bits ^= lowest
        return layers

    def before(self, bits: int, tensor: Any, upstream: int) -> bool:
        """Records the input of these layers, and returns whether the run has gone far enough."""
        fed = self.result.fed
        wanted = [layer for layer in self._layers(bits) if layer not in fed and self.only in (None, layer)]
        if wanted and 0 not in tensor.shape:
            values = self.model.array(tensor)
            fed.update(dict.fromkeys(wanted, Activation(values, upstream, values.size <= LARGEST_KEPT)))
        return self.only in fed

    def note_use(self, bits: int, use: Use) -> None:
        for layer in self._layers(bits):
            self.result.uses.setdefault(layer, use)

    def after(self, bits: int, tensor: Any, upstream: int) -> None:
        if self.only is not None or upstream & self.result.made_up or not 0 < np.prod(tensor.shape) <= LARGEST_KEPT:
            return
        recent = self.result.recent
        recent[self._layers(bits)[-1]] = Activation(self.model.array(tensor), upstream)
        if len(recent) > RECENT:
            del recent[next(iter(recent))]


def _run_module(recorder: _Recorder, args: list[Any], kwargs: Arrays) -> list[tuple[Any, int]]:
    """Watches torch's operations, since module hooks miss functional calls and bare parameters."""
    from torch.multiprocessing.reductions import StorageWeakRef
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_flatten

    model = recorder.model
    result = recorder.result
    depends: dict[Any, int] = {}  # This is by storage, so that views and changes in place count.
    row_strides: dict[Any, int] = {}  # This is by storage too, for the matrices among the parameters.

    def upstream_of(tensor: Any) -> int:
        return depends.get(StorageWeakRef(tensor.untyped_storage()), 0)

    def mark(tensor: Any, bits: int) -> None:
        depends[StorageWeakRef(tensor.untyped_storage())] = upstream_of(tensor) | bits

    def note_orientations(factors: list[Any]) -> None:
        """A product sums over a matrix's inputs, so the stride of that axis shows which way the matrix is stored."""
        for factor, summed_axis in zip(factors, (-1, -2)):
            stride = row_strides.get(StorageWeakRef(factor.untyped_storage()))
            if stride and factor.dim() > 1 and not upstream_of(factor) & INPUT:
                use = Use.INPUTS_FIRST if factor.stride(summed_axis) == stride else Use.OUTPUTS_FIRST
                recorder.note_use(upstream_of(factor), use)

    def dispatch(_: Any, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [value for value in tree_flatten((args, kwargs))[0] if model.is_dense(value)]
        weights = 0
        upstream = 0
        data = []
        for tensor in tensors:
            bits = upstream_of(tensor)
            upstream |= bits
            if bits & INPUT:
                data.append(tensor)
            else:
                weights |= bits
        # What was computed from weights alone counts as those weights, until it has met the input.
        own = weights & ~union_of(map(upstream_of, data)) if data else 0
        name = operation.overloadpacket.__name__
        if _BIAS_PLACES.get(name, len(tensors)) < len(tensors):
            bias = upstream_of(tensors[_BIAS_PLACES[name]]) & own
            recorder.note_use(0 if bias == own else bias, Use.ADDED)
        if name in _PRODUCTS:
            note_orientations(tensors[-2:])
            recorder.note_use(own, Use.MULTIPLIED)
        elif name in ("add", "add_"):
            recorder.note_use(own, Use.ADDED)
        if own:
            largest = max(data, key=lambda tensor: tensor.numel())
            if not largest.is_complex() and recorder.before(own, largest, upstream_of(largest)):
                raise _Reached
        output = operation(*args, **(kwargs or {}))
        made = [value for value in tree_flatten(output)[0] if model.is_dense(value)]
        for tensor in made:
            mark(tensor, upstream)
            if tensor.dim() > 2:
                result.widths.add(tensor.shape[-1])
        if own and made and model.is_float(made[0]):
            recorder.after(own, made[0], upstream)
        return output

    for layer, keys in model.layers.items():
        for key in keys.values():
            if model.is_dense(model.slots[key]) and model.is_learned(key):
                mark(model.slots[key], result.bits[layer])
                if len(model.shape(key)) == 2 and min(model.shape(key)) > 1:
                    row_strides[StorageWeakRef(model.slots[key].untyped_storage())] = model.slots[key].stride(0)
    for tensor in (*args, *kwargs.values()):
        mark(tensor, INPUT)
    with type("Watcher", (TorchDispatchMode,), {"__torch_dispatch__": dispatch})():
        output = model.call(args, kwargs)
    return [(tensor, upstream_of(tensor)) for tensor in model.floats_in(output) if tensor.numel()]


def _run_cell(recorder: _Recorder, args: list[Any], kwargs: Arrays) -> list[tuple[Any, int]]:
    """Watches a MindSpore model, which shows only its cells. A value is taken to depend on every earlier layer."""
    model = recorder.model
    result = recorder.result
    bit_of = {key: result.bits[layer] for layer, keys in model.layers.items() for key in keys.values()}
    upstream = INPUT
    first_seen: dict[int, tuple[Any, int]] = {}  # The tensor is kept, so that its id stays its own.

    def own_layers(cell: Any) -> int:
        return union_of(bit_of.get(parameter.name, 0) for parameter in cell.get_parameters(expand=False))

    def before(cell: Any, given: Any) -> None:
        nonlocal upstream
        for tensor in [value for value in given if isinstance(value, model.mindspore.Tensor)][:1]:
            recorder.before(own_layers(cell), *first_seen.setdefault(id(tensor), (tensor, upstream)))
        upstream |= own_layers(cell)

    def after(name: str, cell: Any, given: Any, output: Any) -> None:
        tensors = model.floats_in(output)
        if tensors and own_layers(cell):
            recorder.after(own_layers(cell), tensors[0], upstream)

    with model.watching(after), contextlib.ExitStack() as hooks:
        for _, cell in model.modules():
            hooks.callback(cell.register_forward_pre_hook(before).remove)
        output = model.call(args, kwargs)
    return [(tensor, upstream) for tensor in model.floats_in(output) if tensor.size]


def union_of(sets: Iterable[int]) -> int:
    union = 0
    for bits in sets:
        union |= bits
    return union
