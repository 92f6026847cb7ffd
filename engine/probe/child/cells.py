"""Converts between a framework's LSTM, GRU or RNN and one that is written by hand.

A hand-written cell may have a layer for each gate, one matrix for the input and the state together, and one bias
where torch has two. Both cells are taken apart into blocks of one gate each, and the blocks are put together again.
The same serves any layer that reads two joined inputs where the other side adds the outputs of separate layers.
"""

from __future__ import annotations

import itertools
import math
import re
from typing import Iterator, NamedTuple, Sequence

from .forms import Layer, Moves, Stored
from .tracing import Use, is_same_input

INPUT, STATE = "input", "state"
_BUILT_IN = re.compile(r"weight_ih(?=(_l\d+)?(_reverse)?$)")


class Style(NamedTuple):
    """What shapes cannot show about a hand-written cell. One author keeps to one style, and a run tells which."""

    gates: tuple[int, ...] = (0, 1, 2, 3)  # The model's nth gate is the file's gate of this number.
    is_state_first: bool = False  # The cell uses its state before its input.


def styles(gate_count: int) -> Iterator[Style]:
    for is_state_first in (False, True):
        for gates in itertools.permutations(range(gate_count)):
            yield Style((*gates, *range(gate_count, 4)), is_state_first)


class Sizes(NamedTuple):
    gates: int
    inputs: int
    hidden: int  # Each gate has this many rows.
    state: int  # The second operand has this many columns, which in a recurrent cell is `hidden`.


class Piece(NamedTuple):
    """A tensor whose rows are those of one or more gates. A matrix's columns are for the listed operands."""

    tensor: Stored
    first_gate: int
    gate_count: int
    operands: tuple[str, ...]

    @property
    def gates(self) -> range:
        return range(self.first_gate, self.first_gate + self.gate_count)


class Cell(NamedTuple):
    sizes: Sizes
    layers: list[Layer]
    matrices: list[Piece]
    biases: list[Piece]


def is_built_in(layer: Layer) -> bool:
    """Returns whether this is the input matrix of one of the framework's own cells."""
    return bool(_BUILT_IN.search(layer.name))


def are_opposite_matrices(one: Layer, other: Layer) -> bool:
    """Returns whether one is the input matrix of a framework's own cell, and the other is the state matrix of one."""
    return any(is_built_in(first) and "weight_hh" in second.name for first, second in ((one, other), (other, one)))


def built_in_cell(layer: Layer, layers: Sequence[Layer]) -> Cell | None:
    """Returns the framework's own cell that this layer is a matrix of, if it is one."""
    input_name = layer.name.replace("weight_hh", "weight_ih")
    by_name = {other.name: other for other in layers}
    inputs, state = by_name.get(input_name), by_name.get(_BUILT_IN.sub("weight_hh", input_name))
    if not inputs or not state or inputs is state or len(inputs.shape) != 2 or len(state.shape) != 2:
        return None
    gates, rest = divmod(state.shape[0], state.shape[1])
    if rest or gates not in (1, 3, 4):
        return None
    cell = Cell(Sizes(gates, inputs.shape[1], state.shape[1], state.shape[1]), [], [], [])
    _add_matrix(cell, inputs, (INPUT,))
    _add_matrix(cell, state, (STATE,))
    return cell


def hand_written_cell(layers: Sequence[Layer], sizes: Sizes, style: Style) -> Cell | None:
    """Returns the cell of these sizes that the first of the layers make up, if they make up one."""
    cell = Cell(sizes, [], [], [])
    for layer in layers:
        size = math.prod(layer.shape)
        if layer.use is Use.ADDED and cell.matrices and len(layer.tensors) == 1 and size % sizes.hidden == 0:
            if not _add_loose_bias(cell, layer.tensors["weight"]._replace(plain=(size,))):
                break
            cell.layers.append(layer)
            continue
        operands = _operands(layer, cell, style)
        if not operands or _is_complete(cell):
            break
        _add_matrix(cell, layer, operands)
    return cell if _is_complete(cell) else None


def joined_and_apart(whole: Layer, layers: Sequence[Layer], style: Style) -> tuple[Cell, Cell] | None:
    """Returns a layer that reads two joined inputs, and the first of `layers` that read them apart, both as cells.

    Returns None unless those layers make up the whole.
    """
    groups: list[list[Layer]] = []
    for layer in layers:
        if len(layer.shape) < 2 or layer.shape[2:] != whole.shape[2:] or layer.shape[0] != layers[0].shape[0]:
            break
        readers = [one for one in groups if layer.fed and one[0].fed and is_same_input(layer.fed, one[0].fed)]
        if readers:
            readers[0].append(layer)
        else:
            groups.append([layer])
        if len(groups) == 2 and all(len(group) * layer.shape[0] == whole.shape[0] for group in groups):
            return _as_cells(whole, *(groups[::-1] if style.is_state_first else groups))
    return None


def _as_cells(whole: Layer, first: list[Layer], second: list[Layer]) -> tuple[Cell, Cell] | None:
    sizes = Sizes(len(first), first[0].shape[1], first[0].shape[0], second[0].shape[1])
    if sizes.gates > len(Style().gates) or whole.shape[1:2] != (sizes.inputs + sizes.state,):
        return None
    joined, apart = Cell(sizes, [], [], []), Cell(sizes, [], [], [])
    _add_matrix(joined, whole, (INPUT, STATE))
    for operand, layers in ((INPUT, first), (STATE, second)):
        for layer in layers:
            _add_matrix(apart, layer, (operand,))
    return joined, apart


def _gates_so_far(pieces: list[Piece], operand: str) -> int:
    return sum(piece.gate_count for piece in pieces if operand in piece.operands)


def _is_complete(cell: Cell) -> bool:
    return all(_gates_so_far(cell.matrices, operand) == cell.sizes.gates for operand in (INPUT, STATE))


def _operands(layer: Layer, cell: Cell, style: Style) -> tuple[str, ...]:
    """Returns what the layer's columns multiply, or nothing if it cannot belong to the cell."""
    sizes = cell.sizes
    if not layer.fed or len(layer.shape) != 2 or layer.shape[0] % sizes.hidden or is_built_in(layer):
        return ()
    first, second = (STATE, INPUT) if style.is_state_first else (INPUT, STATE)
    if layer.shape[1] == sizes.inputs + sizes.hidden:
        return first, second
    if sizes.inputs != sizes.hidden:
        return {sizes.inputs: (INPUT,), sizes.hidden: (STATE,)}.get(layer.shape[1], ())
    if layer.shape[1] != sizes.hidden:
        return ()
    first_fed = cell.layers[0].fed if cell.layers else layer.fed
    return (first,) if first_fed and is_same_input(layer.fed, first_fed) else (second,)


def _add_matrix(cell: Cell, layer: Layer, operands: tuple[str, ...]) -> None:
    first_gate = _gates_so_far(cell.matrices, operands[0])
    count = layer.shape[0] // cell.sizes.hidden
    cell.layers.append(layer)
    cell.matrices.append(Piece(layer.tensors["weight"], first_gate, count, operands))
    if "bias" in layer.tensors:
        cell.biases.append(Piece(layer.tensors["bias"], first_gate, count, (INPUT if INPUT in operands else STATE,)))


def _add_loose_bias(cell: Cell, bias: Stored) -> bool:
    """Gives a bias of no layer to the first gates that lack one, and returns whether there were such gates."""
    count = bias.plain[0] // cell.sizes.hidden
    for most_biases in (0, 1):
        for first in range(cell.sizes.gates - count + 1):
            held = [_biases_of(cell, gate) for gate in range(first, first + count)]
            if all(len(operands) == most_biases for operands in held):
                cell.biases.append(Piece(bias, first, count, (STATE if INPUT in held[0] else INPUT,)))
                return True
    return False


def _biases_of(cell: Cell, gate: int) -> list[str]:
    return [piece.operands[0] for piece in cell.biases if gate in piece.gates]


def move_cell(old: Cell, new: Cell, style: Style, moves: Moves) -> None:
    """Adds the steps that carry the file's cell into the model's."""
    hidden = old.sizes.hidden
    widths = {INPUT: old.sizes.inputs, STATE: old.sizes.state}
    places = {gate: place for place, gate in enumerate(gate for gate in style.gates if gate < old.sizes.gates)}
    matrices: dict[tuple[int, str], str] = {}
    for piece in old.matrices:
        halves = moves.split(moves.take(piece.tensor), [widths[operand] for operand in piece.operands], axis=1)
        for operand, half in zip(piece.operands, halves):
            blocks = moves.split(half, [hidden] * piece.gate_count)
            matrices.update({(places[gate], operand): key for gate, key in zip(piece.gates, blocks)})
    held: dict[int, dict[str, str]] = {gate: {} for gate in range(old.sizes.gates)}
    for piece in old.biases if new.biases else ():
        for gate, key in zip(piece.gates, moves.split(moves.take(piece.tensor), [hidden] * piece.gate_count)):
            held[places[gate]][piece.operands[0]] = key
    biases = {
        gate: _gate_biases(held[gate], _biases_of(new, gate), matrices[gate, INPUT], hidden, moves) for gate in held
    }
    for piece in new.matrices:
        halves = [moves.fuse([matrices[gate, operand] for gate in piece.gates]) for operand in piece.operands]
        moves.give(moves.fuse(halves, axis=1), piece.tensor.plain, piece.tensor)
    for piece in new.biases:
        key = moves.fuse([biases[gate][piece.operands[0]] for gate in piece.gates])
        moves.give(key, piece.tensor.plain, piece.tensor)


def _gate_biases(held: dict[str, str], wanted: list[str], matrix: str, size: int, moves: Moves) -> dict[str, str]:
    """Returns a key for each bias that the model's gate has. `held` are those that the file's gate has."""
    keys = list(held.values())
    if len(keys) == 2 and len(wanted) == 1:
        return {wanted[0]: moves.add(keys)}
    if len(keys) == 1 and wanted:  # A GRU's reset gate scales the state's bias, so a single bias is the input's.
        held = {INPUT if INPUT in wanted else STATE: keys[0]}
    return {operand: held.get(operand) or moves.zeros(f"{matrix}:{operand}", size, matrix) for operand in wanted}
