"""Finds the layer that each weight of an ONNX graph belongs to, from the operator that reads it."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from ...core.operands import Operand
from .protobuf import Wire

INPUT, OUTPUT, NAME, OPERATOR, ATTRIBUTE = 1, 2, 3, 4, 5
ATTRIBUTE_NAME, ATTRIBUTE_INTEGER = 1, 3
WITH_WEIGHTS = ("MatMul", "Conv", "LSTM", "GRU", "RNN")


class OperandFinder:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.operands: dict[str, Operand] = {}
        self.products: dict[str, str] = {}  # the output of each MatMul, and its weight
        self.turns: Counter[tuple[str, str]] = Counter()

    def add_node(self, node: dict[int, list[Any]]) -> None:
        operator = self._text(node, OPERATOR)
        if operator == "Add":
            self._name_by_bias(self._texts(node, INPUT))
        elif operator in WITH_WEIGHTS:
            # PyTorch's GRU applies its reset gate after the recurrent matrix. The other kind is another function.
            if operator != "GRU" or self._is_set(node, "linear_before_reset"):
                self._add_weights(operator, node)

    def among(self, names: Collection[str]) -> dict[str, Operand]:
        return {name: operand for name, operand in self.operands.items() if name in names}

    def _add_weights(self, operator: str, node: dict[int, list[Any]]) -> None:
        layer = _module_path(self._text(node, NAME))
        weights = self._texts(node, INPUT)[1:4]
        for place, name in enumerate(weights, 1):
            self.operands.setdefault(name, Operand(operator, place, layer, self.turns[operator, layer]))
        self.turns[operator, layer] += 1
        if operator == "MatMul" and weights:
            self.products[self._text(node, OUTPUT)] = weights[0]

    def _name_by_bias(self, inputs: list[str]) -> None:
        """Names a layer after its bias, which keeps its name in an export and so is surer than the operator's name."""
        weights = [self.products[name] for name in inputs if name in self.products]
        biases = [name for name in inputs if name.endswith(".bias")]
        if weights and biases:
            self.operands[weights[0]] = Operand("MatMul", 1, biases[0].removesuffix(".bias"))

    def _is_set(self, node: dict[int, list[Any]], name: str) -> bool:
        for attribute in map(self.wire.grouped, node.get(ATTRIBUTE, ())):
            if self._text(attribute, ATTRIBUTE_NAME) == name:
                return attribute.get(ATTRIBUTE_INTEGER) == [1]
        return False

    def _texts(self, message: dict[int, list[Any]], number: int) -> list[str]:
        return [self.wire.text(where) for where in message.get(number, ()) if isinstance(where, range)]

    def _text(self, message: dict[int, list[Any]], number: int) -> str:
        return next(iter(self._texts(message, number)), "")


def _module_path(node_name: str) -> str:
    """Turns a node's name, such as /blocks/blocks.0/attn/qkv/MatMul, into its module's path, blocks.0.attn.qkv."""
    if not node_name.startswith("/"):
        return ""
    scopes: list[str] = []
    for scope in node_name.split("/")[1:-1]:
        if scopes and scope.startswith(f"{scopes[-1]}."):
            scopes.pop()
        scopes.append(scope)
    return ".".join(scopes)
