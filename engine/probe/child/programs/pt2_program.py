"""Writes and calls a torch.export program."""

from __future__ import annotations

from typing import Any

from .cases import Inputs
from .example import Example, call_arguments, dynamic_shapes, named_arrays


def write(example: Example, path: str) -> None:
    import torch

    args, kwargs = call_arguments(example.inputs, example.keywords)
    shapes = dynamic_shapes(example, args, kwargs)
    program = torch.export.export(example.model, args, kwargs, dynamic_shapes=shapes, strict=False)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if hasattr(module, "graph") else ():
            node.meta.pop("stack_trace", None)  # It holds the paths of the user's files.
    # The file keeps its example, which may be the user's own data.
    program.example_inputs = (
        tuple(torch.ones_like(tensor) for tensor in args),
        {name: torch.ones_like(tensor) for name, tensor in kwargs.items()},
    )
    torch.export.save(program, path)


def load(path: str) -> Any:
    import torch

    return torch.export.load(path).module()


def call(module: Any, inputs: Inputs, keywords: list[str]) -> list[Any]:
    import torch

    args, kwargs = call_arguments(inputs, keywords)
    with torch.no_grad():
        return [array for _, array in named_arrays(module(*args, **kwargs))]
