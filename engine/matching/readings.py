"""Reads the tensors of Flax, Keras, Paddle and ONNX as PyTorch's, by giving each a name and some edits.

Flax and Keras are known by their names, so their weights convert from any kind of file.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ..base.edit import Edit
from ..base.frozen import frozen
from ..base.progress import cancellable
from ..core.names import child, leaf, parent
from ..core.operands import Operand
from ..core.shape import Shape
from ..edits.layout import Regroup, Reshape, Transpose
from .axes import KERNEL_RANKS, permutation, permuted_shape
from .layers import Shapes
from .words import is_table, segment_words

# These say where each of PyTorch's gates lies. An LSTM's are input, forget, cell and output, and a GRU's are
# reset, update and new.
KERAS_GATES = {4: (0, 1, 2, 3), 3: (1, 0, 2), 1: (0,)}  # An LSTM has four gates, a GRU three, a plain RNN one.
ONNX_GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
ONNX_RECURRENT_INPUTS = {1: ("weight_ih",), 2: ("weight_hh",), 3: ("bias_ih", "bias_hh")}
_COLLECTIONS = re.compile(r"^(params|batch_stats|model_weights)\.")
_KERAS_VARIABLE = re.compile(r"(.*)\.vars\.(\d)")
_NORM_VARIABLES = {1: ("gamma",), 2: ("gamma", "beta"), 4: ("gamma", "beta", "moving_mean", "moving_variance")}
_KERNELS = ("kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel")
_SLASHED_NAMES = {"w": "kernel", "weights": "kernel", "biases": "bias", "offset": "bias"}  # Haiku, TensorFlow 1
_STATISTICS = {"mean": "running_mean", "var": "running_var"}


@frozen()
class Reading:
    key: str
    pieces: dict[str, Shape | None]  # These have the matcher's names. Several pieces lie one after another.
    edits: tuple[Edit, ...] = ()
    layout: str = ""
    zeros: str = ""  # The file does without this piece, since it is zero.


def readings_of(shapes: Shapes, wanted: Shapes, operands: Mapping[str, Operand]) -> dict[str, Reading]:
    """Returns a reading for each key that is not stored in PyTorch's way and that the model lacks as it is."""
    foreign = {key: shape for key, shape in cancellable(shapes.items()) if shape and key not in wanted}
    found = [_onnx(key, foreign[key], operand) for key, operand in operands.items() if key in foreign]
    if not any(_dotted(key).endswith(".kernel") for key in wanted):
        found += _kernels_last(foreign)
    readings = {}
    names = set(shapes)
    for reading in found:
        if reading and names.isdisjoint(reading.pieces.keys() - {reading.key}):
            readings[reading.key] = reading
            names.update(reading.pieces)
    return readings


def transposed_shape(key: str, shape: Shape | None) -> Shape | None:
    """Returns the shape that a Paddle tensor would have in PyTorch."""
    return shape[::-1] if shape and len(shape) == 2 and is_linear_weight(key) else shape


def is_linear_weight(key: str) -> bool:
    return leaf(key) in ("weight", "w_0") and not is_table(parent(key))


def _onnx(key: str, shape: Shape, operand: Operand) -> Reading | None:
    layer = operand.layer
    if operand.operator == "MatMul":
        name = child(layer, "weight") if layer and leaf(key) != "weight" and _is_anonymous(key) else key
        if len(shape) != 2:
            return None
        return Reading(key, {name: shape[::-1]}, (Transpose(key),), "transposed")
    if operand.operator == "Conv":
        name = child(layer, "weight" if operand.place == 1 else "bias")
        return Reading(key, {name: shape}) if layer and _is_anonymous(key) else None
    return _onnx_recurrent(key, shape, operand)


def _is_anonymous(key: str) -> bool:
    return "." not in key and "/" not in key and key[-1:].isdigit()


def _onnx_recurrent(key: str, shape: Shape, operand: Operand) -> Reading | None:
    """Reads a recurrent operator's tensor, in which ONNX stacks both directions and both biases."""
    gates = ONNX_GATES[operand.operator]
    roles = ONNX_RECURRENT_INPUTS[operand.place]
    if len(shape) < 2 or shape[0] not in (1, 2) or shape[1] % (len(gates) * len(roles)):
        return None
    layer = operand.layer or operand.operator
    suffixes = [f"_l{operand.turn}", f"_l{operand.turn}_reverse"][: shape[0]]
    names = [child(layer, role + suffix) for suffix in suffixes for role in roles]
    piece = (shape[1] // len(roles), *shape[2:])
    edits = (Reshape(key, (shape[0] * shape[1], *shape[2:])), *_gates_in_order(key, gates, len(names)))
    return Reading(key, dict.fromkeys(names, piece), edits, "gates in PyTorch's order")


def _gates_in_order(key: str, gates: tuple[int, ...], pieces: int) -> tuple[Edit, ...]:
    blocks = [piece * len(gates) + gate for piece in range(pieces) for gate in gates]
    return () if blocks == sorted(blocks) else (Regroup(key, blocks=blocks),)


def _dotted(key: str) -> str:
    return key.replace("/", ".").removesuffix(":0")


def _kernels_last(shapes: Mapping[str, Shape]) -> Iterator[Reading | None]:
    layers = _foreign_layers(shapes)
    # Keras calls its layers dense, dense_1, dense_2.
    counted = {segment.removesuffix("_1") for path in layers for segment in path.split(".") if segment.endswith("_1")}
    for path, keys in cancellable(layers.items()):
        path = ".".join(f"{segment}_0" if segment in counted else segment for segment in path.split("."))
        if "recurrent_kernel" in keys:
            yield from _keras_recurrent(path, keys, shapes)
        else:
            yield from (_plain(path, name, keys, shapes) for name in keys)


def _foreign_layers(shapes: Mapping[str, Shape]) -> dict[str, dict[str, str]]:
    """Returns the keys by the path of their layer and their own name, or nothing unless some are kernels."""
    layers: dict[str, dict[str, str]] = defaultdict(dict)
    numbered: dict[str, list[str]] = defaultdict(list)
    for key in cancellable(sorted(shapes)):
        name = _COLLECTIONS.sub("", _dotted(key))
        if variable := _KERAS_VARIABLE.fullmatch(name):
            numbered[variable[1]].append(key)
        elif "/" in key:
            layers[parent(name)][_SLASHED_NAMES.get(leaf(name), leaf(name))] = key
        else:
            layers[parent(name)][leaf(name)] = key
    for path, keys in numbered.items():
        names = _variable_names(path, [shapes[key] for key in keys])
        layers[path].update(zip(names, keys, strict=False))
    has_kernels = any(name in _KERNELS for names in layers.values() for name in names)
    return layers if has_kernels else {}


def _variable_names(path: str, shapes: list[Shape]) -> tuple[str, ...]:
    """Returns the names of a layer's variables, which Keras 3 only numbers."""
    ranks = [len(shape) for shape in shapes]
    if set(ranks) == {1}:
        return _NORM_VARIABLES.get(len(ranks), ())
    if leaf(path) == "cell":
        return "kernel", "recurrent_kernel", "bias"
    if ranks == [2] and is_table(path):
        return ("embeddings",)
    if ranks[:2] in ([3, 3], [4, 4]):
        return "depthwise_kernel", "pointwise_kernel", "bias"
    return "kernel", "bias"


def _plain(path: str, name: str, keys: Mapping[str, str], shapes: Mapping[str, Shape]) -> Reading:
    key = keys[name]
    shape = shapes[key]
    if "pointwise_kernel" in keys:  # A separable convolution is two layers in PyTorch.
        path = child(path, "depthwise" if name == "depthwise_kernel" else "pointwise")
    by_heads = _is_split_by_heads(path, keys, shapes)
    if name not in _KERNELS or len(shape) not in (2, *KERNEL_RANKS):
        if name == "bias" and by_heads and len(shape) == 2:
            flat = (math.prod(shape),)
            return Reading(key, {child(path, name): flat}, (Reshape(key, flat),), "heads joined")
        if keys.keys() >= _STATISTICS.keys():
            name = _STATISTICS.get(name, name)
        return Reading(key, {child(path, name): shape})
    weight = child(path, "weight")
    if by_heads:
        is_output = "out" in segment_words(leaf(path))
        matrix = (shape[0] * shape[1], shape[2]) if is_output else (shape[0], shape[1] * shape[2])
        return Reading(key, {weight: matrix[::-1]}, (Reshape(key, matrix), Transpose(key)), "heads joined, transposed")
    if len(shape) > 2 and (name == "depthwise_kernel" or "depthwise" in leaf(path)):
        kernel = (shape[-2] * shape[-1], 1, *shape[:-2])
        edits = (Transpose(key, permutation("SIO", "IOS", len(shape))), Reshape(key, kernel))
        return Reading(key, {weight: kernel}, edits, "channels first")
    axes = permutation("SIO", "OIS", len(shape))
    layout = "transposed" if len(shape) == 2 else "channels first"
    return Reading(key, {weight: permuted_shape(shape, axes)}, (Transpose(key, axes),), layout)


def _is_split_by_heads(path: str, keys: Mapping[str, str], shapes: Mapping[str, Shape]) -> bool:
    """Returns whether the kernel is attention's (in, heads, size) or (heads, size, out), and no 1-D convolution's."""
    if "kernel" not in keys or len(shapes[keys["kernel"]]) != 3:
        return False
    own = segment_words(leaf(path))
    if "conv" in own:
        return False
    if own & {"query", "key", "value"}:
        return shapes[keys["kernel"]][0] > 1
    return "out" in own and "attention" in segment_words(leaf(parent(path))) | own


def _keras_recurrent(path: str, keys: Mapping[str, str], shapes: Mapping[str, Shape]) -> Iterator[Reading]:
    recurrent = shapes[keys["recurrent_kernel"]]
    if len(recurrent) != 2 or not recurrent[0] or recurrent[1] % recurrent[0]:
        return
    gates = KERAS_GATES.get(recurrent[1] // recurrent[0])
    bias = shapes[keys["bias"]] if "bias" in keys else ()
    # A GRU with one bias applies its reset gate before the recurrent matrix, which PyTorch's cannot.
    if not gates or (len(gates) == 3 and len(bias) == 1):
        return
    suffix = "_l0_reverse" if "backward" in path else "_l0"
    layout = "transposed, gates in PyTorch's order"
    for name, role in (("kernel", "weight_ih"), ("recurrent_kernel", "weight_hh")):
        key = keys.get(name, "")
        if len(shapes.get(key, ())) == 2:
            edits = (Transpose(key), *_gates_in_order(key, gates, 1))
            yield Reading(key, {child(path, role + suffix): shapes[key][::-1]}, edits, layout)
    first, second = child(path, f"bias_ih{suffix}"), child(path, f"bias_hh{suffix}")
    pieces: dict[str, Shape | None] = {first: recurrent[1:], second: recurrent[1:]}
    if bias == (2, recurrent[1]):
        key = keys["bias"]
        edits = (Reshape(key, (math.prod(bias),)), *_gates_in_order(key, gates, 2))
        yield Reading(key, pieces, edits, "gates in PyTorch's order")
    elif bias == recurrent[1:]:
        yield Reading(keys["bias"], pieces, layout="the second bias is zero", zeros=second)
