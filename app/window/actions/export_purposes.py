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
    others = [purpose_of(form) for form in forms if not form.is_recommended]
    presets = _presets(revision, fixed)
    kept = [purpose for purpose in others if purpose.keep_objects]  # It lacks the code, but is what the user came for.
    others = [purpose for purpose in others if purpose not in kept]
    if kept and any(tensor.device != "cpu" for tensor in revision.source.tensors.values()):
        others.append(RETAGGED)
    purposes = [*kept, *recommended, *presets.purposes[:-2], *others, *presets.purposes[-2:]]
    return Offer(purposes, recommended[0] if recommended else presets.first)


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


def _presets(revision: Revision, fixed: Checkpoint) -> Offer:
    """Returns the purposes for files of weights. The folder and the other framework come last."""
    source = revision.source
    target = revision.target
    is_mindspore = source.framework is MINDSPORE
    is_for_mindspore = target.framework is MINDSPORE if target else is_mindspore
    whole = RESUMING if _holds_training_state(fixed) else WHOLE_FILE
    if is_pickled_model(source):
        summary = "Saves a copy that torch.load accepts. The model in it becomes its weights, without its layers."
        whole = replace(whole, subtitle="The model becomes its weights", summary=summary)
    if is_mindspore:
        whole = replace(whole, format=MINDSPORE.format, suffix=MINDSPORE.suffix)
    has_config = bool(fixed.config or fixed.package or fixed.adapter_config or (target and target.pretrained))
    folder = FOLDER if has_config else replace(FOLDER, subtitle="Needs a library's model", needs=NEEDS_A_CONFIG)
    converted = TO_TORCH if is_mindspore else TO_MINDSPORE
    if is_mindspore and target and is_for_mindspore:
        converted = replace(converted, subtitle="Needs the PyTorch model", needs=NEEDS_THE_TORCH_MODEL)
    is_safetensors = source.format.startswith("safetensors")
    purposes = [INFERENCE]
    if any(tensor.dtype.name in ("float32", "float64") for tensor in fixed.weights.tensors.values()):
        keeps_metadata = is_safetensors and source.metadata.keys() - BOOKKEEPING
        purposes.append(replace(SHARING, summary=f"{SHARING.summary} {KEEPS_METADATA}") if keeps_metadata else SHARING)
    if is_for_mindspore == is_mindspore and not is_safetensors:
        purposes.append(whole)
    purposes += [folder, converted]
    if is_for_mindspore != is_mindspore:
        return Offer(purposes, converted)
    if fixed.package:
        return Offer(purposes, folder)
    return Offer(purposes, INFERENCE if is_safetensors else whole)


def _holds_training_state(checkpoint: Checkpoint) -> bool:
    return any(use == OPTIMIZER for use in space_of(checkpoint))
