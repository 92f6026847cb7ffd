"""Writes and calls an ONNX program."""

from __future__ import annotations

from typing import Any

from .cases import Inputs
from .example import Example, call_arguments, dynamic_shapes, named_arrays

LARGEST_SINGLE_FILE = 1_800_000_000  # A protocol buffer ends at 2 GiB, so larger weights go in NAME.data.


def write(example: Example, path: str) -> None:
    import torch

    args, kwargs = call_arguments(example.inputs, example.keywords)
    outputs = [name for name, _ in named_arrays(example.model(*args, **kwargs))]
    # The older exporter is never used. It keeps one side of a branch on values, and says nothing.
    program = torch.onnx.export(
        example.model,
        args,
        kwargs=kwargs,
        dynamo=True,
        dynamic_shapes=dynamic_shapes(example, args, kwargs),
        input_names=list(example.inputs),
        output_names=[f"{name}_out" if name in example.inputs else name for name in outputs],
        verbose=False,
    )
    assert program
    _name_free_axes(program.model.graph, example)
    _forget_source_paths(program.model)
    size = sum(tensor.numel() * tensor.element_size() for tensor in example.model.state_dict().values())
    program.save(path, external_data=size > LARGEST_SINGLE_FILE)


def _name_free_axes(graph: Any, example: Example) -> None:
    """Calls the axes "batch" and "length". Raises if one is fixed, which the exporter does without a word."""
    names = {}
    for value in graph.inputs:
        for axis, name in example.free_axes[value.name].items():
            if isinstance(value.shape[axis], int):
                raise ValueError(f"the exporter fixed the {name} of {value.name}")
            names[value.shape[axis].value] = name
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is not None:
            value.shape = type(value.shape)([names.get(getattr(size, "value", None), size) for size in value.shape])


def _forget_source_paths(model: Any) -> None:
    graphs = [model.graph, *model.functions.values()]
    for owner in (model, *graphs, *(node for graph in graphs for node in graph.all_nodes())):
        owner.metadata_props.clear()


def load(path: str) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def call(session: Any, inputs: Inputs, keywords: list[str]) -> list[Any]:
    return list(session.run(None, inputs))
