"""Lists the forms of export that hand back more than a file of weights, as they suit a checkpoint and its target."""

from collections.abc import Iterator

from ..base.frameworks import TORCH
from ..base.frozen import frozen
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..formats.pickles.models import is_pickled_model
from .loader_needs import is_lightning_module, key_that_loader_reads
from .wrapping import is_lightning_checkpoint
from .writers.lightning_file import LIGHTNING
from .writers.registry import WRITERS
from .writers.torch_files import TORCH_ZIP
from .writers.writer import Writer

CHOOSE_THE_MODEL = "Choose the model first."
# A pickled model whose classes all come from these libraries needs no code of the user's.
MODEL_LIBRARIES = ("torch", "torchvision", "timm", "transformers")


@frozen()
class Form:
    name: str
    title: str
    summary: str
    to: str | None
    suffix: str  # This is empty for a folder.
    is_folder: bool = False
    keep_objects: bool = False
    nest: str | None = None
    needs: str = ""  # This sentence says what is lacking. It is empty if the form can be written now.
    needs_target: bool = False  # Choosing the model or its code supplies what is lacking.
    takes_input: bool = False  # The user may give the shape of the model's input.
    is_recommended: bool = False


def forms_for(checkpoint: Checkpoint, target: Architecture | None) -> list[Form]:
    """Returns the forms that suit, with the recommended ones first. It starts no process."""
    forms = [*_kept_model(checkpoint, target), *wrappings_needed(checkpoint, target)]
    if (target.framework if target else checkpoint.framework) is TORCH:
        forms += [_model_form(writer, checkpoint, target) for writer in WRITERS.values() if writer.needs_model]
    return sorted(forms, key=lambda form: not form.is_recommended)


def own_classes(checkpoint: Checkpoint) -> list[str]:
    """Returns the classes of a pickled model that only the user's code defines."""
    kinds = dict.fromkeys(module.kind for module in checkpoint.modules if module.model == checkpoint.weights.name)
    return [kind for kind in kinds if kind.partition(".")[0] not in MODEL_LIBRARIES]


def wrappings_needed(checkpoint: Checkpoint, target: Architecture | None) -> Iterator[Form]:
    """Yields the wrapping that the target's own loader reads, if the file lacks it."""
    if is_lightning_module(target):
        if not is_lightning_checkpoint(checkpoint):
            name = LIGHTNING.name
            yield Form(name, LIGHTNING.title, LIGHTNING.summary, name, LIGHTNING.suffix, is_recommended=True)
    elif (key := key_that_loader_reads(target)) and checkpoint.weights.route != (key,):
        summary = f"Your code loads the weights from checkpoint[{key!r}]."
        title = f"Weights under {key!r}"
        yield Form("nest", title, summary, TORCH_ZIP.name, TORCH_ZIP.suffix, nest=key, is_recommended=True)


def _has_code(target: Architecture | None) -> bool:
    return bool(target and target.found)


def _kept_model(checkpoint: Checkpoint, target: Architecture | None) -> Iterator[Form]:
    if checkpoint.format == "torchscript":
        title, summary = "The TorchScript program", "Keeps the program with its weights, for torch.jit.load."
        yield Form("model", title, summary, None, TORCH_ZIP.suffix, keep_objects=True, is_recommended=True)
    elif is_pickled_model(checkpoint):
        lacks_code = bool(own_classes(checkpoint)) and not _has_code(target)
        yield Form(
            "model",
            "A model that loads today",
            "Stays a pickled model, with its classes, old layers and paths brought up to date.",
            None,
            TORCH_ZIP.suffix,
            keep_objects=True,
            needs="Choose the folder with the model's code first." if lacks_code else "",
            needs_target=lacks_code,
            is_recommended=not lacks_code,
        )


def _model_form(writer: Writer, checkpoint: Checkpoint, target: Architecture | None) -> Form:
    is_pickled = is_pickled_model(checkpoint) and not target
    has_lost_code = is_pickled and bool(own_classes(checkpoint))
    has_config = not target and bool(checkpoint.package and checkpoint.package.config)
    is_known = bool(target and target.build) or has_config or (is_pickled and (writer.is_code or not has_lost_code))
    summary = writer.summary
    if writer.is_code and has_lost_code:
        summary = "Writes the model's layers and settings as code. You add the forward, which the file does not hold."
    return Form(
        writer.name,
        writer.title,
        summary,
        writer.name,
        writer.suffix,
        is_folder=writer.is_code,
        needs="" if is_known else CHOOSE_THE_MODEL,
        needs_target=not is_known,
        takes_input=writer.exporter is not None,
        is_recommended=writer.is_code and has_lost_code,
    )
