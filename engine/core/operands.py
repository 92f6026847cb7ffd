"""Records what a graph does with a stored tensor, which reveals a name and a layout that an exporter dropped."""

from typing import NamedTuple


class Operand(NamedTuple):
    operator: str  # as ONNX names it: MatMul, Conv, LSTM
    place: int  # among the operator's inputs
    layer: str  # the path of the module that the operator came from, if the graph tells
    turn: int = 0  # how many operators of that kind the module ran before, as in a stack of LSTM layers
