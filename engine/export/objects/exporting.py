"""Exports a pickled file as the objects that it holds, and proves that its models load and run today."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from ...base.findings import Finding, Refusal
from ...base.frozen import frozen
from ...base.progress import report
from ...base.wording import short_list
from ...core.checkpoint import Checkpoint
from ...formats.pickles.machine import Name
from ...probe.client import Probe
from ...probe.handover import memory_shortfall, parse_input
from ...probe.runner import ProbeFailed
from ..destination import Destination, Export
from ..proof import UNPROVED, Claim, Proof, disproved, prove_same_values, time_to_load
from ..snippets.snippet import module_beside, path_lines
from ..staging import Stage, staged
from ..writers.tensor_stream import TensorStream
from .graph import entries_of, main_pickle
from .patching import Mends, write_patched

CODES = {
    "missing-class": "A pickle names a class or a function that is neither installed nor in the chosen code. It is a "
    "warning where no code was chosen and the copy mends something else.",
    "missing-attribute": "A pickled layer lacks an attribute that its class needs today, and its value is not known.",
}


@frozen()
class ClassPlaces:
    """Says where the user's classes that a pickle names are to be found from now on."""

    moved: Mapping[Name, Name] = field(default_factory=dict)
    roots: tuple[Path, ...] = ()  # These folders must be on sys.path.
    definitions: str = ""  # This file goes beside the export, and `moved` points into it.
    absent: tuple[Name, ...] = ()  # No code was chosen, and nothing that is installed has these.


class NotImportable(Exception):
    """The user's files need a package that the interpreter lacks."""


def export_with_objects(
    checkpoint: Checkpoint, where: Destination, choices: Sequence[ClassPlaces], probe: Probe, model_input: str | None
) -> Export:
    """Uses the first of `choices` whose files can be imported."""
    TensorStream(None, checkpoint.checksums)  # This verifies the checksums that cover the whole file.
    reason = "two of its classes have one name, and their files run a script when they are imported"
    for homes in choices:
        try:
            return _export(checkpoint, where, homes, probe, model_input)
        except NotImportable as failure:
            reason = str(failure)
    raise disproved(f"The model's code cannot be imported: {reason}")


def loading_request(checkpoint: Checkpoint, path: Path, model_input: str | None) -> dict[str, Any]:
    """Returns what the child needs in order to load a patched copy of the checkpoint."""
    return {
        "path": str(path),
        "is_plain_pickle": checkpoint.format == "pickle",
        "module_classes": sorted({module.kind for module in checkpoint.modules}),
        "input": parse_input(model_input),
    }


def _export(
    checkpoint: Checkpoint, where: Destination, homes: ClassPlaces, probe: Probe, model_input: str | None
) -> Export:
    assert checkpoint.pickled
    mends = Mends(homes.moved)
    proof, encoding = UNPROVED, "utf-8"
    with staged(where.out, (*checkpoint.files, *where.protected), where.overwrite) as stage:
        with stage.open(where.out, ".pt") as file:
            write_patched(file, checkpoint.pickled, mends)
        if homes.definitions:
            module = module_beside(where.out)
            (stage.folder / module.name).write_text(homes.definitions, encoding="utf-8")
            stage.adopt(module, stage.folder / module.name)
        if where.verify:
            proof = prove_same_values(stage.moves[where.out], checkpoint)
            answer = _load(checkpoint, stage, where.out, homes, probe, model_input)
            proof = _with_load(proof, answer, has_input=bool(model_input))
            encoding = answer.get("encoding", encoding)
    roots = (where.out.parent,) if homes.definitions else homes.roots
    snippet = _snippet(checkpoint, where.out, roots, encoding)
    notes = (*_notes(mends), "Loading it runs the code that its pickle names. Do so only if you trust its source.")
    findings = (missing_classes(homes.absent, is_error=False),) if homes.absent else ()
    return Export(list(stage.moves), checkpoint.format, proof, {}, snippet, notes, findings)


def missing_classes(names: Sequence[Name | str], *, is_error: bool, place: str = "") -> Finding:
    listed = tuple(map(str, names))
    if place:
        detail = f"No such name is defined in {place} or in an installed package. Add its code, or install its package."
        hint = "If the model's class was renamed, give --arch FILE:NAME. If its code is lost, use --to code."
    else:
        detail = "It loads only in a program that defines each such name. Choose the model's code."
        hint = "Name its folder with --arch."
    title = f"The pickle needs {short_list(listed, 6)}"
    return Finding("missing-class", "error" if is_error else "warning", title, detail, listed, hint=hint)


def _load(
    checkpoint: Checkpoint, stage: Stage, out: Path, homes: ClassPlaces, probe: Probe, model_input: str | None
) -> dict[str, Any]:
    """Returns the child's account of loading the staged copy, or else why it was not loaded."""
    if checkpoint.format == "torchscript":
        return {"why_not": "that would run the file's own code"}
    if homes.absent:
        return {"why_not": "the code of its classes was not chosen"}
    if why := memory_shortfall(checkpoint.parameter_count):
        return {"why_not": why}
    models = {module.model for module in checkpoint.modules}
    request = loading_request(checkpoint, stage.moves[out], model_input) | {
        "roots": [str(root) for root in ((stage.folder,) if homes.definitions else homes.roots)],
        "chosen": [str(name) for name in homes.moved.values()],
        "routes": [weights.route for weights in checkpoint.weight_sets if weights.name in models],
    }
    report("Loading the model, and running it")
    try:
        answer: dict[str, Any] = probe.run("programs.trying", request, time_to_load(checkpoint.size, probe))
    except ProbeFailed as failure:
        if failure.absent:
            return {"why_not": f"{failure.absent} is not installed"}
        raise disproved(str(failure)[:1500]) from failure
    if "import_error" in answer:
        raise NotImportable(answer["import_error"])
    if answer["gone"]:
        raise Refusal([missing_classes(answer["gone"], is_error=True, place="the chosen code")])
    if lacking := list(dict.fromkeys(answer["lacking"])):
        detail = (
            "The class has changed since the model was saved, and nothing records the value that it should have. "
            "Choose the code as it was then, or export the weights and load them into a new model."
        )
        raise Refusal.of("missing-attribute", f"The pickled model lacks {short_list(lacking)}", detail, lacking)
    if "load_error" not in answer:
        return answer
    if not answer["stand_ins"]:
        raise disproved(f"torch {answer['torch']} does not load it: {answer['load_error'][:500].rstrip('.')}")
    return {"why_not": f"that would run the code of {short_list(answer['stand_ins'])}"}


def _with_load(proof: Proof, answer: dict[str, Any], *, has_input: bool) -> Proof:
    if "why_not" in answer:
        return proof.with_claim(Claim("Whether it loads", f"It was not loaded: {answer['why_not']}.", confirmed=False))
    detail = f"Loaded by torch {answer['torch']}, with a loader that calls only what rebuilds data."
    proof = replace(proof, level="loader").with_claim(Claim("It loads today", detail))
    if answer["stand_ins"]:
        detail = f"These were passed over, since they are other code: {short_list(answer['stand_ins'])}."
        proof = proof.with_claim(Claim("Whether its other objects load", detail, confirmed=False))
    for run in answer["runs"]:
        if "input" in run:
            proof = proof.with_claim(Claim("The model runs", f"The model ran on {run['input']}."))
        elif has_input and run.get("failed"):
            raise disproved(f"The model does not run: {run['why_not'].rstrip('.')}")
        else:
            detail = f"The model was not run: {run['why_not'][:300].rstrip('.')}."
            proof = proof.with_claim(Claim("Whether the model runs", detail, confirmed=False))
    all_ran = answer["runs"] and all("input" in run for run in answer["runs"])
    return replace(proof, checks=(*proof.checks, "model-runs")) if all_ran else proof


def _snippet(checkpoint: Checkpoint, out: Path, roots: Sequence[Path], encoding: str) -> str:
    path = repr(str(out.absolute()))
    option = "" if encoding == "utf-8" else f", encoding={encoding!r}"
    if checkpoint.format == "torchscript":
        return f"import torch\n\nmodel = torch.jit.load({path})\nmodel.eval()"
    if checkpoint.format == "pickle":
        library, load = "pickle", f'pickle.load(open({path}, "rb"){option})'
    else:
        library, load = "torch", f"torch.load({path}, weights_only=False{option})"
    imports = "\n".join([*dict.fromkeys(line for root in roots for line in path_lines(root)), f"import {library}"])
    route = checkpoint.weights.route
    is_model = any(module.model == checkpoint.weights.name for module in checkpoint.modules)
    if not is_model or (route and not _is_dict_route(checkpoint)):
        return f"{imports}\n\ncheckpoint = {load}"
    return f"{imports}\n\nmodel = {load}{''.join(f'[{key!r}]' for key in route)}\nmodel.eval()"


def _is_dict_route(checkpoint: Checkpoint) -> bool:
    """Tells whether keys lead to the model. In the plain form, an object's attributes look like keys too."""
    assert checkpoint.pickled
    node = main_pickle(checkpoint.pickled).value
    for key in checkpoint.weights.route:
        entries = dict(enumerate(node)) if isinstance(node, list | tuple) else entries_of(node)
        if key not in entries:
            return False
        node = entries[key]
    return True


def _notes(mends: Mends) -> Iterator[str]:
    if mends.renamed:
        moves = [f"{old} → {new}" for old, new in mends.renamed.items()]
        yield f"These names now point to where the classes are today: {short_list(moves, 6)}."
    if mends.attributes:
        listed = [f"{kind} ({', '.join(sorted(names))})" for kind, names in mends.attributes.items()]
        yield f"These layers were given settings, so that they run today as they did: {short_list(listed, 6)}."
