"""Reads an ONNX model's weights by walking its protobuf, since onnx.load would hold the whole model in memory."""

import re
from itertools import islice
from typing import Any

from ...base import limits
from ...base.frameworks import ONNX
from ...base.wording import short_list
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ...core.tensor import Tensor
from ..damage import lost_names, with_cut, with_loss
from ..reader import FileReader, Format
from ..source import Source
from ..zero_tail import with_zero_tail
from .onnx_operands import OperandFinder
from .onnx_tensors import TensorReader
from .protobuf import Wire

FORMAT = Format("onnx", "ONNX", loader="onnxruntime", suffixes=(".onnx",))
# The numbers of fields in onnx.proto.
IR_VERSION, GRAPH, OPSET, TRAINING_INFO, FUNCTION = 1, 7, 8, 20, 25
TRAINING_GRAPHS = (1, 2)
FUNCTION_NODE = 7
NODE, INITIALIZER, SPARSE_INITIALIZER = 1, 5, 15
NODE_OUTPUT, NODE_ATTRIBUTE = 2, 5
TENSORS, SPARSE_TENSORS, SUBGRAPHS = (5, 10), (22, 23), (6, 11)  # in an attribute: one, or a list
_WEIGHT_NAME = re.compile(r"[^/]*(weight|bias|kernel|running_(mean|var))\w*")


def matches(source: Source) -> bool:
    if source.head[:1] != b"\x08":
        return False
    try:
        return any(number == GRAPH and isinstance(v, range) for number, v in islice(Wire(source.blob).fields(), 12))
    except (EOFError, ValueError):
        return False


def read(source: Source) -> Checkpoint:
    model = _Model(source)
    try:
        cut = not model.read()
    except EOFError:
        cut = True
    tree = model.initializers
    # Some exporters keep weights in Constant nodes, among the numbers that belong to the computation.
    weights = [name for name in model.constants if not tree or _WEIGHT_NAME.fullmatch(name)]
    tree = tree | {name: model.constants[name] for name in weights if name not in tree}
    checkpoint = Checkpoint(
        FORMAT.name,
        tree,
        left_behind={name: tensor for name, tensor in model.constants.items() if tree.get(name) is not tensor},
        left_out=tuple(model.left_out),
        checksums=tuple(model.tensors.checksums),
        framework=ONNX,
        operands=model.operands.among(tree),
    )
    unnamed = "ONNX has no index, so whatever followed the cut is lost too, and cannot be counted or named."
    checkpoint = with_cut(checkpoint, cut, unnamed if cut else "")
    for file in model.tensors.external_files:
        checkpoint = with_zero_tail(checkpoint, file)
    if lost_names(checkpoint, "missing-shard"):
        title = f"External data is not in the model's folder: {short_list(sorted(model.tensors.absent))}"
        checkpoint = with_loss(checkpoint, "missing-shard", title)
    return checkpoint


class _Model:
    def __init__(self, source: Source) -> None:
        self.wire = Wire(source.blob)
        self.tensors = TensorReader(self.wire, source)
        self.operands = OperandFinder(self.wire)
        self.initializers: dict[str, Tensor] = {}
        self.constants: dict[str, Tensor] = {}
        self.left_out: list[LeftOut] = []
        self.has_nodes = False

    def read(self) -> bool:
        """Reads the model, and returns whether the file is whole."""
        seen: dict[int, Any] = {}
        for number, value in self.wire.fields():
            seen[number] = value
            if number == GRAPH:
                self._graph(value, 0)
            elif number == FUNCTION:
                for node in self.wire.grouped(value).get(FUNCTION_NODE, ()):
                    self._node(node, 0)
            elif number == TRAINING_INFO:
                for graph in _values(self.wire.grouped(value), TRAINING_GRAPHS):
                    self._graph(graph, 0)
            if isinstance(value, range) and value.stop > self.wire.blob.size:
                return False
        if self.has_nodes:
            self.left_out.append(LeftOut("(graph)", "An export holds the weights, and not the computation"))
        # Since version 3 the operator sets must be there, and they come after the graph.
        return OPSET in seen or seen[IR_VERSION] < 3

    def _graph(self, graph: range, depth: int) -> None:
        limits.enforce(depth, limits.NESTING, "levels of nesting")
        for number, value in self.wire.fields(graph):
            if number == INITIALIZER:
                self._add(self.initializers, *self.tensors.dense(value))
            elif number == SPARSE_INITIALIZER:
                self._add(self.initializers, *self.tensors.sparse(value))
            elif number == NODE:
                self._node(value, depth)

    def _node(self, message: range, depth: int) -> None:
        node = self.wire.grouped(message)
        if any(isinstance(value, int) for value in _values(node, tuple(range(1, 10)))):
            raise ValueError("a node has a number in place of a name")
        self.has_nodes = True
        self.operands.add_node(node)
        for attribute in map(self.wire.grouped, node.get(NODE_ATTRIBUTE, ())):
            found = [self.tensors.dense(value) for value in _values(attribute, TENSORS)]
            found += [self.tensors.sparse(value) for value in _values(attribute, SPARSE_TENSORS)]
            for _, tensor in found:
                self._add(self.constants, self.wire.text(node[NODE_OUTPUT][0]), tensor)
            for subgraph in _values(attribute, SUBGRAPHS):
                self._graph(subgraph, depth + 1)

    def _add(self, tensors: dict[str, Tensor], name: str, tensor: Tensor | None) -> None:
        limits.enforce(len(self.initializers) + len(self.constants) + len(self.left_out), limits.TENSORS, "tensors")
        if tensor is None:
            self.left_out.append(LeftOut(name, "It is an array of text"))
        elif name in tensors:  # branches of an If may reuse a name
            tensors[f"{name} ({len(tensors)})"] = tensor
        else:
            tensors[name] = tensor


def _values(message: dict[int, list[Any]], numbers: tuple[int, ...]) -> list[Any]:
    return [value for number in numbers for value in message.get(number, ())]


READER = FileReader(matches, read, formats=(FORMAT,))
