"""Chooses the cards of the export dialog. A card is offered only where the export can deliver what it says."""

from dataclasses import replace
from typing import NamedTuple

from ....engine.base.frameworks import MINDSPORE
from ....engine.core.checkpoint import Checkpoint
from ....engine.export.forms import Form, forms_for
from ....engine.export.payload import BOOKKEEPING
from ....engine.formats.pickles.models import is_pickled_model
from ....engine.tasks.overview.space import OPTIMIZER, space_of
from ....engine.tasks.revision import Revision
from ....widgets.dialogs.export_preview import Purpose

INFERENCE = Purpose(
    "Inference",
    "The weights alone",
    "Writes the weights as they are, in a safetensors file. It cannot hold code, so it is safe to share.",
    "safetensors",
    ".safetensors",
)
SHARING = Purpose(
    "Sharing",
    "Small and safe",
    "Writes the weights alone, rounded to 16 bits, in a safetensors file. It holds no code and no training state.",
    "safetensors",
    ".safetensors",
    ending="-small",
    dtype="float16",
)
RESUMING = Purpose(
    "Resuming",
    "All of the training's state",
    "Keeps the optimizer and everything else that the file holds, so that training can go on.",
    "torch",
    ".pt",
    weights_only=False,
)
WHOLE_FILE = Purpose(
    "Whole file",
    "Repaired, in the same layout",
    "Saves a copy that the framework's own loader accepts, with its entries where they are now.",
    "torch",
    ".pt",
    weights_only=False,
)
PYTORCH_FILE = Purpose(
    "PyTorch file",
    "For torch.load",
    "Writes the tensors as a file that torch.load accepts. The source's own loader cannot open it.",
    "torch",
    ".pt",
    weights_only=False,
)
FOLDER = Purpose(
    "Model folder",
    "For from_pretrained",
    "Writes the weights with the model's config, as a folder that its library loads.",
    "safetensors",
    "/",
)
TO_MINDSPORE = Purpose(
    "MindSpore",
    "Names converted",
    "Writes the weights under the names that mindspore.nn gives its layers.",
    MINDSPORE.format,
    MINDSPORE.suffix,
)
TO_TORCH = Purpose(
    "PyTorch", "Names converted", "Writes the weights under the names that torch.nn gives its layers.", "torch", ".pt"
)
RETAGGED = Purpose(
    "The same objects",
    "Only moved to the CPU",
    "Moves the tensors to the CPU, and keeps the objects. Loading it still needs the classes that the pickle names.",
    None,
    ".pt",
    weights_only=False,
    is_preset=False,
    keep_objects=True,
)
KEEPS_METADATA = "It keeps the source's metadata, which you can edit on the Details page."
NEEDS_THE_MODEL = "Needs the model first"
NEEDS_THE_TORCH_MODEL = "The names follow the chosen model, which is MindSpore's. Choose the PyTorch model, or none."
NEEDS_A_CONFIG = "A library loads a folder by its config, and this file has none. Choose the library's model first."
_FORM_SUBTITLES = {
    "model": "For torch.load",
    "code": "model.py and the weights",
    "onnx": "Runs without PyTorch",
    "pt2": "Runs without the code",
    "lightning": "For load_from_checkpoint",
    "nest": "As your loader reads them",
}


class Offer(NamedTuple):
    purposes: list[Purpose]
    first: Purpose  # It keeps the file as the kind of thing that it is, or that its model needs.


def offer_for(revision: Revision, fixed: Checkpoint) -> Offer:
    """Returns the cards for a file.

    It reads the model's code, so a worker calls it. `fixed` is the checkpoint as its fixes would leave it.
    """
    forms = forms_for(revision.source, revision.target)
    recommended = [purpose_of(form) for form in forms if form.is_recommended]
    # A pickled model may still lack its code. Keeping it a model is what the user came for, so that card leads.
    kept = [purpose_of(form) for form in forms if form.keep_objects and not form.is_recommended]
    others = [purpose_of(form) for form in forms if not form.keep_objects and not form.is_recommended]
    if kept and any(tensor.device != "cpu" for tensor in revision.source.tensors.values()):
        others.append(RETAGGED)
    files = _weight_files(revision, fixed)
    folder = _folder(revision, fixed)
    converted = _other_framework(revision)
    if recommended:
        first = recommended[0]
    elif _is_for_other_framework(revision):
        first = converted
    elif fixed.package:
        first = folder
    else:
        first = INFERENCE if revision.source.format.startswith("safetensors") else files[-1]
    return Offer([*kept, *recommended, *files, *others, folder, converted], first)


def purpose_of(form: Form) -> Purpose:
    is_program = form.takes_input
    return Purpose(
        form.title,
        NEEDS_THE_MODEL if form.needs else _FORM_SUBTITLES.get(form.name, form.summary),
        form.summary,
        form.to,
        "/" if form.is_folder else form.suffix,
        ending="-code" if form.is_folder else "" if is_program else "-fixed",
        weights_only=is_program or form.is_folder or form.nest is not None,
        is_preset=False,
        keep_objects=form.keep_objects,
        nest=form.nest,
        takes_input=form.takes_input,
        needs=form.needs,
    )


def _weight_files(revision: Revision, fixed: Checkpoint) -> list[Purpose]:
    """Returns the purposes that write one file for the source's own framework. The last one keeps the most."""
    source = revision.source
    purposes = [INFERENCE]
    is_safetensors = source.format.startswith("safetensors")
    if any(tensor.dtype.name in ("float32", "float64") for tensor in fixed.weights.tensors.values()):
        keeps_metadata = is_safetensors and source.metadata.keys() - BOOKKEEPING
        purposes.append(replace(SHARING, summary=f"{SHARING.summary} {KEEPS_METADATA}") if keeps_metadata else SHARING)
    if not is_safetensors and not _is_for_other_framework(revision):
        purposes.append(_whole_file(source, fixed))
    return purposes


def _whole_file(source: Checkpoint, fixed: Checkpoint) -> Purpose:
    whole = RESUMING if OPTIMIZER in space_of(fixed) else WHOLE_FILE
    if source.framework is MINDSPORE:
        return replace(whole, format=MINDSPORE.format, suffix=MINDSPORE.suffix)
    if source.own_format:  # Its own loader could not open a copy, so only its weights are on offer.
        return replace(PYTORCH_FILE, weights_only=True)
    if is_pickled_model(source):
        summary = "Saves a copy that torch.load accepts. The model in it becomes its weights, without its layers."
        return replace(whole, subtitle="The model becomes its weights", summary=summary)
    return whole if source.format.startswith("torch") or source.pickled else PYTORCH_FILE


def _folder(revision: Revision, fixed: Checkpoint) -> Purpose:
    target = revision.target
    if fixed.config or fixed.adapter_config or (target and target.pretrained):
        return FOLDER
    if fixed.package:
        summary = "Writes the weights with the files beside them. The source has no config, so neither has the export."
        return FOLDER if fixed.package.config else replace(FOLDER, subtitle="Without a config", summary=summary)
    return replace(FOLDER, subtitle="Needs a library's model", needs=NEEDS_A_CONFIG)


def _other_framework(revision: Revision) -> Purpose:
    if revision.source.framework is not MINDSPORE:
        return TO_MINDSPORE
    if revision.target and revision.target.framework is MINDSPORE:
        return replace(TO_TORCH, subtitle="Needs the PyTorch model", needs=NEEDS_THE_TORCH_MODEL)
    return TO_TORCH


def _is_for_other_framework(revision: Revision) -> bool:
    target = revision.target
    return target is not None and (target.framework is MINDSPORE) != (revision.source.framework is MINDSPORE)
