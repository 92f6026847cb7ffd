"""Makes the findings that follow from what a pickle names."""

from collections.abc import Iterator
from typing import Any, Literal

from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...core.tensor import Tensor
from ...core.tree import route_name, tensors_in, walk
from ...edits.whole import Resolve
from .models import LAYERS, modules_in
from .notes import Notes
from .vetting import ACCEPTED_OPCODES, is_accepted

KEEP_OBJECTS = "To keep the objects, use --keep-objects."


def pickled_checkpoint(form: str, tree: Any, notes: Notes, refused: str = "", **fields: Any) -> Checkpoint:
    """Returns the checkpoint with its findings. `refused` says why torch.load refuses this container, if it does."""
    left = _left_behind(tree, notes)
    findings = (
        *_code(notes),
        *_one_rank(tree, notes),
        *_objects(notes, list(left), refused),
        *_opaque(notes),
        *_own_loader(notes),
    )
    modules = modules_in(tree, notes)
    left_out = (LAYERS,) if modules else ()
    return Checkpoint(form, tree, findings, left, ordered=True, modules=modules, left_out=left_out, **fields)


def _left_behind(tree: Any, notes: Notes) -> dict[str, Tensor]:
    """Returns each tensor that the pickle rebuilds and the tree lacks, under its owner's name where that is known."""
    kept = tensors_in(tree)
    placed = {id(tensor.data) for tensor in kept}
    named = {route_name(route): tensor for route, tensor in walk(notes.left_behind) if id(tensor.data) not in placed}
    placed.update(id(tensor.data) for tensor in named.values())
    unplaced = [tensor for key, tensor in notes.tensors.items() if key not in placed]
    named |= {f"(unnamed {number})": tensor for number, tensor in enumerate(unplaced)}
    if not named:
        return {}
    same_bytes = {tensor.data for tensor in kept}
    return {name: tensor for name, tensor in named.items() if tensor.data not in same_bytes}


def _one_rank(tree: Any, notes: Notes) -> Iterator[Finding]:
    if not notes.is_one_rank:
        return
    keys = tuple(route_name(route) for route, tensor in walk(tree) if id(tensor.data) in notes.pieces)
    yield Finding(
        "one-rank",
        "error",
        "The file is one rank's part of a distributed model",
        f"It holds only a slice of {counted(len(keys), 'tensor')} ({short_list(keys)}); the rest is in the other "
        "ranks' files. Load them in a job with the same number of ranks. Then save with torch.distributed.checkpoint "
        "and open that folder, or gather the whole with StateDictOptions(full_state_dict=True).",
        keys,
        topic=Topic.PIECE,
        stops_checks=True,
    )


def _opaque(notes: Notes) -> Iterator[Finding]:
    if not notes.opaque:
        return
    kinds = sorted(set(notes.opaque.values()))
    yield Finding(
        "opaque-weights",
        "error",
        f"Some weights are objects that only their own code can use ({short_list(kinds)})",
        "As plain data they are no longer weights: the tensors inside them lose the settings that give them meaning, "
        "and the model cannot load them. Load the file with that library and save plain tensors.",
        fix=Fix("Keep only plain tensors", (Resolve("opaque-weights"),), "review", "lossy", tuple(kinds)),
        hint=KEEP_OBJECTS,
        topic=Topic.OBJECTS,
        is_caveat=True,
    )


def _own_loader(notes: Notes) -> Iterator[Finding]:
    if not notes.loader:
        return
    call, needs, is_essential = notes.loader
    fix = Fix("Make plain data all the same", (Resolve("own-loader"),), "review", "lossy", (f"{call} will fail",))
    if is_essential:
        advice = "Keep the objects, or take the weights alone and give them to load_state_dict."
    else:
        advice = "Pass them to it again as keyword arguments, or keep the objects."
    yield Finding(
        "own-loader",
        "error" if is_essential else "warning",
        f"{call} needs {needs}",
        f"It reads this file, and would not read one with plain data in place of the objects. {advice}",
        fix=fix if is_essential else None,
        hint=f"{KEEP_OBJECTS} For the weights alone, use --weights-only.",
        topic=Topic.LOADER,
        is_faithful=True,
        is_caveat=True,
    )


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
    changes = ["The fix saves a copy that torch.load accepts, with plain data in place of each object."]
    if notes.modules:
        changes.append("Of a pickled model it keeps the weights, and not the layers or their settings.")
    if left:
        changes.append(f"It leaves out {counted(len(left), 'tensor')} outside any state dict ({short_list(left)}).")
    if notes.cycles:
        changes.append(f"It leaves out {counted(notes.cycles, 'reference')} from an object back to its owner.")
    action = "Keep only its weights" if notes.modules else "Make plain data"
    cost: Literal["lossy", "lossless"] = "lossy" if notes.modules else "lossless"
    cause = f"Unsupported global: GLOBAL {names[0]}" if names else f"Unsupported operand {max(opcodes, default=0)}"
    yield Finding(
        "pickled-objects",
        "error",
        "The file holds a pickled model" if notes.modules else "The default torch.load refuses its pickle",
        " ".join([*reasons, *changes]),
        fix=Fix(action, (Resolve("pickled-objects"),), cost=cost, evidence=(*changes, *names)),
        symptom="" if refused or not (names or opcodes) else f"UnpicklingError: Weights only load failed. {cause}",
        hint=KEEP_OBJECTS,
        topic=Topic.OBJECTS,
        is_caveat=True,
    )
