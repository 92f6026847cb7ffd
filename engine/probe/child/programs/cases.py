"""Makes the inputs on which a program is proved, and compares its outputs with the model's."""

from __future__ import annotations

import pickle
from typing import Any, Callable, Dict, NamedTuple

import numpy as np

from ..judging import relative_error

TOLERANCE = 1e-3  # This is a share of the largest output value. Runtimes fuse and reorder float32 arithmetic.
Inputs = Dict[str, Any]


class Mismatch(Exception):
    """The program does not compute what the model does. The message is a clause that says where."""


class Case(NamedTuple):
    batch: int
    inputs: Inputs  # These are NumPy arrays, by the names of the parameters of the model's forward.
    outputs: list[Any]


class Agreement(NamedTuple):
    error: float
    differs_for_one: bool  # For a batch of 1, the same values come in another shape.


def batch_of(inputs: Inputs) -> int:
    return next((len(array) for array in inputs.values() if array.ndim), 1)


def is_sequence(array: Any) -> bool:
    """Tells whether an input is token ids or their mask, whose length may be free too."""
    return bool(array.ndim == 2 and array.dtype.kind in "ib" and array.shape[1] > 1)


def varied(inputs: Inputs, batch: int, seed: int, shorter_by: int = 0) -> Inputs:
    """Returns other values of the same kind, in a batch of this size."""
    random = np.random.RandomState(seed)
    size = batch_of(inputs)
    changed = {}
    for name, array in inputs.items():
        if array.ndim and len(array) == size:
            array = array[(np.arange(batch) + seed) % size]
        if array.dtype.kind == "f" and "mask" not in name:
            array = (array + random.normal(0, 0.3 * float(array.std()), array.shape)).astype(array.dtype)
        elif is_sequence(array):
            array = _varied_sequence(name, array[:, shorter_by:], random)
        changed[name] = np.array(array, order="C")
    return changed


def _varied_sequence(name: str, array: Any, random: Any) -> Any:
    array = array.copy()
    if name == "attention_mask":  # The last sample is padded, so that a program which ignores the mask is noticed.
        array[-1, max(array.shape[1] * 2 // 3, 1) :] = 0
    elif name == "token_type_ids":
        array[:, array.shape[1] // 2 :] = array.max()
    elif "mask" not in name:  # The last id stays, since it may be the one that ends the text.
        for row in array:
            random.shuffle(row[:-1])
    return array


def swapped(inputs: Inputs) -> Inputs:
    """Swaps the first two axes. A sequence-first input becomes batch-first that way, and the other way round."""
    return {name: array.swapaxes(0, 1).copy() if array.ndim > 1 else array for name, array in inputs.items()}


def is_sequence_first(call: Callable[[Inputs], list[Any]], inputs: Inputs) -> bool:
    """Tells whether the samples lie along the second axis, as torch's recurrent and attention layers expect by default.

    Reversing the order of the samples only reverses that of the outputs. Reversing a sequence changes their values.
    """

    def keeps_outputs(batch_first: Inputs, arrange: Callable[[Inputs], Inputs]) -> bool:
        forwards = varied(batch_first, 3, seed=0)
        backwards = {name: array[::-1].copy() if array.ndim else array for name, array in forwards.items()}
        try:
            first, second = call(arrange(forwards))[0], call(arrange(backwards))[0]
        except Exception:
            return False
        return _error(np.sort(first, axis=None), np.sort(second, axis=None)) <= TOLERANCE

    return not keeps_outputs(inputs, dict) and keeps_outputs(swapped(inputs), swapped)


def compare(call: Callable[[Inputs], list[Any]], cases: list[Case]) -> Agreement:
    """Runs a program on every case. Raises Mismatch unless it gives the model's outputs."""
    worst, differs_for_one = 0.0, False
    for case in cases:
        where = f"for a batch of {case.batch}"
        try:
            outputs = call(case.inputs)
        except Exception as error:
            raise Mismatch(f"{where}, the program raised {type(error).__name__}: {str(error)[:300]}") from error
        if len(outputs) != len(case.outputs):
            raise Mismatch(f"{where}, the program gives {len(outputs)} outputs and the model {len(case.outputs)}")
        for got, expected in zip(outputs, case.outputs):
            if got.shape != expected.shape:
                if case.batch > 1 or got.squeeze().shape != expected.squeeze().shape:
                    raise Mismatch(f"{where}, an output has the shape {got.shape} and not {expected.shape}")
                differs_for_one = True
            worst = max(worst, _error(got.reshape(expected.shape), expected))
            if worst > TOLERANCE:
                raise Mismatch(f"{where}, the outputs differ by {worst:.1%} of the largest value")
    return Agreement(worst, differs_for_one)


def _error(got: Any, expected: Any) -> float:
    if not expected.size:
        return 0.0
    return relative_error(got.astype("float64"), expected.astype("float64"))


def save_cases(cases: list[Case], keywords: list[str], path: str) -> None:
    """Hands the cases to the process that proves the program. Only our own arrays are in this file."""
    with open(path, "wb") as file:
        pickle.dump(([tuple(case) for case in cases], keywords), file)


def load_cases(path: str) -> tuple[list[Case], list[str]]:
    with open(path, "rb") as file:
        cases, keywords = pickle.load(file)
    return [Case(*case) for case in cases], keywords
