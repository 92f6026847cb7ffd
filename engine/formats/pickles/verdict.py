"""The findings that follow from what a pickle names."""

from collections.abc import Iterator
from typing import Any

from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...core.tree import route_name, walk
from ...edits.whole import Resolve
from .plain import Notes
from .vetting import ACCEPTED_OPCODES, is_accepted


def pickled_checkpoint(form: str, tree: Any, notes: Notes, refused: str = "", **fields: Any) -> Checkpoint:
    """`refused` says why torch.load refuses this container, whatever is in it."""
    kept = {tensor.data for _, tensor in walk(tree)} if notes.left_behind else set()
    left = {route_name(route): tensor for route, tensor in walk(notes.left_behind) if tensor.data not in kept}
    findings = (*_code(notes), *_objects(notes, list(left), refused))
    return Checkpoint(form, tree, findings, left, ordered=True, **fields)


def _code(notes: Notes) -> Iterator[Finding]:
    if names := sorted(notes.dangerous):
        yield Finding(
            "executes-code",
            "error",
            f"Loading it would run code: {short_list(names)}",
            "The pickle names something that runs code or reaches the system. Nothing has been run here. "
            "Do not load this file with weights_only=False.",
            fix=Fix("Drop the code", (Resolve("executes-code"),), "review", "lossy", tuple(names)),
            topic=Topic.CODE,
            is_faithful=True,
        )


def _objects(notes: Notes, left: list[str], refused: str) -> Iterator[Finding]:
    names = sorted({str(name) for name in notes.names if not is_accepted(name)} - notes.dangerous)
    opcodes = notes.opcodes - ACCEPTED_OPCODES
    if not (names or opcodes or refused or notes.cycles):
        return
    reasons = [refused] if refused else []
    if names:
        reasons.append(f"It names classes or functions that are unvetted: {short_list(names, 12)}.")
    if opcodes and not refused:
        reasons.append("It was saved with a pickle protocol other than 2.")
    changes = ["Objects become dicts of their attributes, NumPy arrays tensors, and NumPy scalars numbers."]
    if notes.modules:
        changes.append("Pickled models become their state dicts.")
    if left:
        changes.append(f"Left behind, being in no state dict: {counted(len(left), 'tensor')} ({short_list(left)}).")
    if notes.cycles:
        changes.append(f"Left behind: {counted(notes.cycles, 'reference')} from an object back to its owner.")
    cause = f"Unsupported global: GLOBAL {names[0]}" if names else f"Unsupported operand {max(opcodes, default=0)}"
    yield Finding(
        "pickled-objects",
        "error",
        "Holds a pickled model" if notes.modules else "The default torch.load refuses its pickle",
        " ".join([*reasons, *changes, "To keep the objects and change device tags alone, use --keep-objects."]),
        fix=Fix("Make plain data", (Resolve("pickled-objects"),), evidence=(*changes, *names)),
        symptom="" if refused or not (names or opcodes) else f"UnpicklingError: Weights only load failed. {cause}",
        topic=Topic.OBJECTS,
        is_caveat=True,
    )
