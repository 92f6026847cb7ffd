"""What a graph does with a stored tensor. An exporter may drop a weight's name and layout, and this tells them."""

from typing import NamedTuple


class Operand(NamedTuple):
    operator: str  # as ONNX names it: MatMul, Conv, LSTM
    place: int  # among the operator's inputs
    layer: str  # the path of the module that the operator came from, if the graph tells
    turn: int = 0  # how many operators of that kind the module ran before, as in a stack of LSTM layers
