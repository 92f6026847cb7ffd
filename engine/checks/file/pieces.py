"""Recognises the files that a distributed job wrote with only a part of the weights, or with none."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...base.findings import Finding, Fix, Severity, Topic
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...core.names import child, leaf, parent
from ...core.tensor import Tensor
from ...core.weights import WeightSet
from ...edits.whole import Resolve
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "empty-placeholders": "Weights were saved while ZeRO-3 or FSDP had them spread over the ranks, so they have no "
    "values. Nothing can restore them from this file.",
    "flat-parameters": "FSDP's flat parameters: the weights end to end, without their names and shapes.",
    "one-rank": "The file holds what one rank of a distributed job had. A warning where only its name or its record "
    "says so.",
}
_GATHER = (
    "With DeepSpeed, open the folder that holds every rank's *_optim_states.pt, which has the real values, or save "
    "with stage3_gather_16bit_weights_on_model_save. With FSDP, save a full state dict."
)
_LEARNED = re.compile(r"weight|bias|kernel|gamma|beta|lora_|embedding")
_FLAT = re.compile(r"_?flat_param(_\d+)?")
_ALWAYS_MATRIX = ("embed_tokens.weight", "word_embeddings.weight", "wte.weight", "lm_head.weight")
# How Megatron and DeepSpeed, Llama, Neuron and verl name the files of a model that is split over devices.
_RANK = re.compile(
    r"(?:mp_rank_|consolidated\.|(?<![a-z])[tp]p_?(?:rank_?)?(?=\d+_)|world_size_(?!1_)\d+_rank_)(\d+)(?=[._]|$)"
)
_SPLIT_SETTINGS = ("mp_world_size", "tensor_model_parallel_size", "pipeline_model_parallel_size")


def check(context: CheckContext) -> Iterator[Finding]:
    checkpoint = context.checkpoint
    found = list(_no_tensors(checkpoint))
    for weights in checkpoint.weight_sets:
        severity: Severity = "error" if weights is checkpoint.weights else "warning"
        found += [*_placeholders(context, weights, severity), *_flat(context, weights, severity)]
    yield from found or _one_rank(context)
    yield from _uncounted_ranks(context)


def _uncounted_ranks(context: CheckContext) -> Iterator[Finding]:
    """Stops an export that rests on the guess that no rank's file is missing. A target's shapes would settle it."""
    is_guess = any(finding.code == "split-model" for finding in context.checkpoint.findings)
    if is_guess and context.options.as_folder is not None and not context.target:
        yield Finding(
            "split-model",
            "error",
            "Nothing shows that the files of all the ranks are here",
            "If the last rank's files are missing, the tensors are too short. Choose the model to check their shapes.",
            fix=Fix("Take these files as complete", (Resolve("split-model"),), "review"),
            hint="If you know that they are all here, add --accept split-model.",
            is_faithful=True,
        )


def _piece(code: str, severity: Severity, title: str, detail: str, keys: list[str] | None = None) -> Finding:
    names = tuple(keys or ())
    return Finding(code, severity, title, detail, names, topic=Topic.PIECE, stops_checks=True, is_caveat=True)


def _no_tensors(checkpoint: Checkpoint) -> Iterator[Finding]:
    if checkpoint.tree != {} or checkpoint.findings:
        return
    if any(file.name.startswith("adapter_model") for file in checkpoint.files):
        detail = f"PEFT would load it without an error, and the model would be the base model. {_GATHER}"
        yield _piece("empty-placeholders", "error", "The adapter has no tensors", detail)
    else:
        detail = "The dict that was saved was empty, as it is on every rank but the first when FSDP gathers a model."
        yield _piece("empty-placeholders", "warning", "The file holds nothing at all", detail)


def _placeholders(context: CheckContext, weights: WeightSet, severity: Severity) -> Iterator[Finding]:
    keys = [
        key for key, tensor in weights.tensors.items() if tensor.shape == (0,) and _is_hollow(key, weights, context)
    ]
    if keys:
        title = f"There are no values in {counted(len(keys), 'tensor')}{_in(weights)}"
        detail = (
            f"{short_list(keys)} hold only the empty placeholders that ZeRO-3 and FSDP leave while the real weights "
            f"are spread over the ranks, so this file cannot be repaired. {_GATHER}"
        )
        yield _piece("empty-placeholders", severity, title, detail, keys)


def _is_hollow(key: str, weights: WeightSet, context: CheckContext) -> bool:
    tensor = weights.tensors[key]
    if tensor.is_absent or tensor.dtype.kind != "float" or not (_LEARNED.search(leaf(key)) or "lora_" in key):
        return False
    slot = context.target.slots.get(key) if context.target else None
    if slot and slot.shape == (0,):
        return False
    # A layer may really have no outputs, as after pruning. Its matrix then keeps its axes, and its buffers are empty.
    matrix = weights.shapes.get(child(parent(key), "weight")) or ()
    statistics = weights.shapes.get(child(parent(key), "running_mean"))
    return not (len(matrix) > 1 and 0 in matrix) and statistics != (0,)


def _flat(context: CheckContext, weights: WeightSet, severity: Severity) -> Iterator[Finding]:
    wanted = context.target.slots if context.target else {}
    keys = [key for key in weights.tensors if "flat_param" in key and _FLAT.fullmatch(leaf(key)) and key not in wanted]
    advice = "Load every rank's file in a job with the same wrapping and number of ranks, and save a FULL_STATE_DICT."
    if keys:
        detail = (
            f"In {short_list(keys)}, many weights lie end to end without their names and shapes, and a rank holds "
            f"only its share of that. {advice}"
        )
        yield _piece("flat-parameters", severity, f"FSDP has flattened the weights{_in(weights)}", detail, keys)
    elif keys := [key for key, tensor in weights.tensors.items() if len(tensor.shape) == 1 and _is_table(key, tensor)]:
        detail = f"{short_list(keys)} should have two axes, and has one, as when FSDP has not gathered it. {advice}"
        yield _piece("flat-parameters", "warning", f"Some weights look flattened{_in(weights)}", detail, keys)


def _is_table(key: str, tensor: Tensor) -> bool:
    return key.endswith(_ALWAYS_MATRIX) and tensor.count > 0 and tensor.dtype.kind == "float"


def _in(weights: WeightSet) -> str:
    return f' under "{weights.name}"' if weights.route else ""


def _one_rank(context: CheckContext) -> Iterator[Finding]:
    evidence = _rank_evidence(context.checkpoint)
    if not evidence:
        return
    # Against a whole model, its slices would look like layers to resize or to initialise.
    fit = context.fit
    severity: Severity = "error" if fit.mismatched or (fit.missing and not fit.unexpected) else "warning"
    detail = (
        f"{evidence} Each rank of a model-parallel job holds slices of the weights, or only some layers. Only the "
        "code that split the model knows how to join them: run its merge or conversion script on every rank's file."
    )
    yield _piece("one-rank", severity, "The file is one rank's part of a distributed model", detail)


def _rank_evidence(checkpoint: Checkpoint) -> str:
    record = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    for settings in (record, record.get("args")):
        for name in _SPLIT_SETTINGS:
            size = settings.get(name) if isinstance(settings, dict) else None
            if isinstance(size, int) and 1 < size < 1 << 20:
                return f"It records {name} = {size}."
    if checkpoint.metadata.get("remove_redundancy") == "True":
        return "MindSpore saved it with remove_redundancy."
    members = [str(weights.route[0]) for weights in checkpoint.weight_sets if weights.route]
    if len({match[1] for match in map(_RANK.search, members) if match}) > 1:
        return f"The archive has a file for each rank ({short_list(members)}), and they are not joined here."
    if len(checkpoint.files) == 1:
        file = checkpoint.files[0]
        for path in (file, file.parent):
            if _has_other_ranks(path):
                return f"The name {path.name} says so."
    return ""


def _has_other_ranks(path: Path) -> bool:
    match = _RANK.search(path.name)
    if not match:
        return False
    if int(match[1]) or "world_size" in match[0]:
        return True
    second = path.name[: match.end() - 1] + "1" + path.name[match.end() :]
    return path.with_name(second).exists()


CHECK = Check("pieces", check, Stage.REPAIRS, CODES)
