"""Holds a model with the input that it is traced on, in the form that torch's exporters take."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any, NamedTuple

import numpy as np

from .cases import Inputs


class Example(NamedTuple):
    model: Any
    inputs: Inputs
    keywords: list[str]  # These inputs must be passed by name. The others come first, in order.
    free_axes: dict[str, dict[int, str]]  # These are the names of each input's free axes.


def call_arguments(inputs: Inputs, keywords: list[str]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    import torch

    tensors = {name: torch.from_numpy(np.array(array)) for name, array in inputs.items()}
    args = tuple(tensor for name, tensor in tensors.items() if name not in keywords)
    return args, {name: tensors[name] for name in keywords}


def dynamic_shapes(example: Example, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns torch.export's description of the free axes. The exporter raises if the code fixes one of them."""
    import torch

    shapes = torch.export.ShapesCollection()
    for name, tensor in zip(example.inputs, (*args, *kwargs.values())):
        if example.free_axes[name]:
            shapes[tensor] = dict.fromkeys(example.free_axes[name], torch.export.Dim.DYNAMIC)
    return shapes.dynamic_shapes(example.model, args, kwargs)


def named_inputs(signature: inspect.Signature, args: list[Any], kwargs: Inputs) -> tuple[Inputs, list[str]]:
    """Returns a call's inputs by name, and the names of those that cannot be passed by position."""
    bound = signature.bind(*args, **kwargs)
    positional = [
        name
        for name, parameter in signature.parameters.items()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    positional += [f"input_{number}" for number in range(len(positional), len(bound.args))]
    return {**dict(zip(positional, bound.args)), **bound.kwargs}, list(bound.kwargs)


def plain_output(output: Any) -> Any:
    """Returns tensors in plain dicts and tuples. A library's own output class would tie the program to it."""
    if dataclasses.is_dataclass(output) and not isinstance(output, dict):
        output = vars(output)
    if isinstance(output, dict):
        kept = {name: value for name, value in output.items() if value is not None and name != "past_key_values"}
        return {name: plain_output(value) for name, value in kept.items()}
    if isinstance(output, (list, tuple)):
        return tuple(plain_output(value) for value in output if value is not None)
    return output


def named_arrays(output: Any, name: str = "output") -> list[tuple[str, Any]]:
    """Returns each tensor of a plain output as an array, with a name made from its place."""
    if isinstance(output, dict):
        prefix = "" if name == "output" else f"{name}_"
        return [entry for key, value in output.items() for entry in named_arrays(value, f"{prefix}{key}")]
    if isinstance(output, (list, tuple)):
        return [entry for index, value in enumerate(output) for entry in named_arrays(value, f"{name}_{index}")]
    return [(name, output.detach().numpy() if hasattr(output, "detach") else np.asarray(output))]
