"""Reads what torch.jit.save writes: a torch zip whose classes are given as source text under code/."""

import re
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.findings import Finding, Fix, Topic
from ...base.lazy_pattern import lazy_pattern
from ...base.wording import short_list
from ...core.checkpoint import Checkpoint, OwnFormat
from ...core.names import child
from ...core.tensor import Tensor
from ...core.tree import StateDict, flattened
from ...edits.whole import Resolve
from ..containers.members import with_left_out
from ..custom_operators import with_custom_operators
from ..damage import with_finding
from ..pickles.machine import Call, Name, unpickle
from ..pickles.notes import Notes
from ..pickles.verdict import pickled_checkpoint
from ..reader import ArchiveReader, Format
from ..source import Archive, Open, small
from . import neuron, torch_zip
from .torch_pickles import read_zipped, torch_root

FORMAT = Format("torchscript", "TorchScript", loader="torch.jit.load", suffixes=(".pt", ".pth"))
DEVICE_IN_CODE = lazy_pattern(rb'torch\.device\("(?!cpu"|meta")([a-z]+(?::\d+)?)"\)')
_CLASS = lazy_pattern(r"^class (\w+)\(Module\):\n\s+__parameters__ = \[(.*)\]\n(?:\s+__buffers__ = \[(.*)\])?", re.M)
_OPERATOR = lazy_pattern(rb"(?<![\w.])(?:ops|__torch__\.torch\.classes)\.(\w+)\.(\w+)")
PROGRAM = OwnFormat("a TorchScript program", "torch.jit.load", "the program")


def matches(archive: Archive) -> bool:
    root = torch_root(archive)
    if root is None:
        return False
    marks = (f"{root}/constants.pkl".lstrip("/"), f"{root}/code/".lstrip("/"))
    return any(name.startswith(marks) for name in archive)


def code_files(archive: Archive) -> list[str]:
    return [name for name in archive if "/code/" in f"/{name}" and name.endswith(".py")]


def read(archive: Archive, _: Open) -> Checkpoint:
    notes = Notes()
    inner = torch_zip.records(archive)
    code = {name: small(inner[name]) for name in code_files(inner)}
    module = read_zipped(inner, notes)
    constants = flattened({"constants": read_zipped(inner, notes, "constants")}) if "constants.pkl" in inner else {}
    state = _state(unpickle(inner["data.pkl"]).value, module, _declared(code), {})
    notes.left_behind |= {"(attributes)": module, **constants}
    compiled = neuron.is_compiled(notes)
    notes.names = {name for name in notes.names if not name.module.startswith(("__torch__", "torch.jit._pickle"))}
    # Freezing moves every weight to the constants, where it has no name.
    checkpoint = pickled_checkpoint(FORMAT.name, state or StateDict(constants), notes)
    # torch.jit.load is its loader, so what torch.load would refuse is beside the point.
    findings = tuple(f for f in checkpoint.findings if f.topic is not Topic.OBJECTS or not f.is_safe_to_fix)
    checkpoint = replace(checkpoint, findings=findings, own_format=None if compiled else PROGRAM)
    checkpoint = torch_zip.finished(archive, checkpoint)
    if devices := sorted({device.decode() for text in code.values() for device in DEVICE_IN_CODE.findall(text)}):
        checkpoint = with_finding(checkpoint, _traced_devices(devices))
    checkpoint = with_left_out(checkpoint, ["(code)"], "An export holds the weights, and not the TorchScript program")
    if compiled:
        return neuron.as_compiled(checkpoint, module)
    return with_custom_operators(checkpoint, (name for text in code.values() for name in _operators(text)))


def _operators(code: bytes) -> list[str]:
    return [f"{space.decode()}::{name.decode()}" for space, name in _OPERATOR.findall(code)]


def _declared(code: dict[str, bytes]) -> dict[Name, list[str]]:
    """Returns each class's parameters and buffers. Only its code says which attributes those are."""
    return {
        Name(path.removeprefix("code/").removesuffix(".py").replace("/", "."), name): re.findall('"(.*?)"', a + b)
        for path, text in code.items()
        for name, a, b in _CLASS.findall(text.decode(errors="replace"))
    }


def _state(node: Any, value: Any, declared: dict[Name, list[str]], done: dict[int, StateDict]) -> StateDict:
    """Walks the pickle, which has the classes, beside its plain form, which has the tensors."""
    is_module = isinstance(node, Call) and isinstance(node.function, Name) and isinstance(node.state, Call)
    if not (is_module and node.function.module.startswith("__torch__") and isinstance(value, dict)):
        return StateDict()
    if id(node) not in done:  # a module may have several names
        done[id(node)] = state = StateDict()
        for name in declared.get(node.function, value):  # without its code, every tensor counts
            if isinstance(value.get(name), Tensor):
                state[str(name)] = replace(value[name], requires_grad=False)
        for name, inner in node.state.pairs:
            if isinstance(name, str):
                state |= {child(name, key): t for key, t in _state(inner, value.get(name), declared, done).items()}
                limits.enforce(len(state), limits.TENSORS, "tensors")
    return done[id(node)]


def _traced_devices(devices: list[str]) -> Finding:
    return Finding(
        "device-in-code",
        "warning",
        f"Tracing fixed a device in the code ({short_list(devices)})",
        "map_location does not reach it, so the model loads and then fails when called. This matters only if the "
        "file is to stay TorchScript.",
        hint="--keep-objects keeps it so.",
        fix=Fix("Rewrite to CPU", (Resolve("device-in-code"),), "review", evidence=(*(f"{d} → cpu" for d in devices),)),
        topic=Topic.DEVICE,
    )


READER = ArchiveReader(matches, read, formats=(FORMAT, neuron.FORMAT))
