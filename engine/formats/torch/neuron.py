"""Reads a model compiled for AWS Neuron, which is TorchScript around a program for Inferentia or Trainium."""

from dataclasses import replace
from typing import Any

from ...base.findings import Finding, Topic
from ...base.wording import counted
from ...core.checkpoint import Checkpoint
from ...core.tree import StateDict, walk
from ..pickles.notes import Notes
from ..reader import Format

FORMAT = Format("neuron", "AWS Neuron", loader="torch_neuronx", suffixes=(".neuron", ".pt", ".pth"))


def is_compiled(notes: Notes) -> bool:
    return any(name.module.startswith("__torch__.torch.classes.neuron") for name in notes.names)


def as_compiled(checkpoint: Checkpoint, module: Any) -> Checkpoint:
    """Takes the weights that are stored beside the program, where `model->a->b` stands for `a.b`."""
    weights = StateDict(
        (str(route[-1]).removeprefix("model->").replace("->", "."), replace(tensor, requires_grad=False))
        for route, tensor in walk(module)
        if "weights" in route[:-1]
    )
    extract = (
        f"An export extracts the {counted(len(weights), 'tensor')} stored beside the program."
        if weights
        else "Its weights are compiled into the program and cannot be extracted; use the original model."
    )
    finding = Finding(
        "neuron-compiled",
        "warning",
        "The model is compiled for AWS Neuron",
        f"A compiled graph runs only on Inferentia or Trainium, and cannot be made to run on a CPU. {extract}",
        symptom="Unknown type name '__torch__.torch.classes.neuron.Model'",
    )
    findings = (*checkpoint.findings_except(Topic.OBJECTS), finding)
    extracted = {tensor.data for tensor in weights.values()}
    rest = {name: tensor for name, tensor in checkpoint.tensors.items() if tensor.data not in extracted}
    return replace(checkpoint, format=FORMAT.name, tree=weights, left_behind=rest, findings=findings, pickled=None)
