"""Assembles the overview of a checkpoint, which the window, `inspect` and the API all show."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...base.frozen import frozen
from ...base.progress import cancellable, report
from ...base.wording import figure, in_bytes, in_parameters, in_percent
from ...core.checkpoint import Checkpoint
from ...core.package import class_named
from ...core.tree import tensors_in
from ...stats.training import Training, training_of
from ...targets.identify import candidates_for
from .identity import Identity, Port, identity_of
from .records import Curve, curves_of, settings_of
from .space import Use, space_of
from .structure import Block, models_in, structure_of

MOST_BLOCK_LINES = 40


@frozen(eq=False)
class Overview:
    """Says what a checkpoint is, how it is built, what takes its space and how it was trained."""

    identity: Identity
    facts: str
    structure: Block
    size: int  # It counts the bytes on disk. The tensors of a compressed file take more than this.
    space: dict[Use, int]
    training: Training
    curves: list[Curve]
    settings: dict[str, str]

    def share_of(self, parameters: int) -> float:
        return parameters / max(self.structure.total, 1)

    @property
    def blocks(self) -> list[Block]:
        """Returns the top rows of the structure."""
        return [self.structure] if self.structure.copies > 1 else self.structure.children

    def to_json(self) -> dict[str, Any]:
        return {
            "summary": self.identity.sentence,
            "facts": self.facts,
            "takes": _port_json(self.identity.takes),
            "gives": _port_json(self.identity.gives),
            "parameters": self.structure.total,
            "blocks": [block.to_json() for block in self.blocks],
            "space": [{"name": use.name, "bytes": size} for use, size in self.space.items()],
            "training": self.training.to_json(),
            "curves": [curve.to_json() for curve in self.curves],
            "settings": self.settings,
        }

    def lines(self) -> Iterator[str]:
        """Yields the overview as a few lines of plain text."""
        yield f"{self.identity.sentence}. {self.facts}"
        for block in self.blocks[:MOST_BLOCK_LINES]:
            copies = f" × {block.copies}" if block.copies > 1 else ""
            about = [block.description, block.layer.shape, in_percent(self.share_of(block.total))]
            yield f"  {block.name}{copies}: {', '.join(filter(None, about))}"
        if len(self.blocks) > MOST_BLOCK_LINES:
            yield f"  … and {len(self.blocks) - MOST_BLOCK_LINES:,} more"
        if self.space:
            yield "Space: " + ", ".join(f"{use.name} {in_bytes(size)}" for use, size in self.space.items())


def overview_of(checkpoint: Checkpoint) -> Overview:
    """Describes the checkpoint. It reads no weight's values."""
    report("Describing the file")
    structure = structure_of(checkpoint)
    training = training_of(checkpoint)
    settings = settings_of(checkpoint)
    candidates = candidates_for(checkpoint.weights.shapes, checkpoint.config)
    sentences = [_size_sentence(checkpoint, structure, training)]
    if named := class_named(checkpoint.config or {}):
        sentences.append(f"Its config names {named[:80]}.")
    elif candidates:
        sentences.append(f"Its names and shapes match {candidates[0].arch}.")
    elif structure.total:
        sentences.append("Judged by its names and shapes.")
    return Overview(
        identity=identity_of(checkpoint, structure, candidates, settings),
        facts=" ".join(filter(None, sentences)),
        structure=structure,
        size=checkpoint.size,
        space=space_of(checkpoint),
        training=training,
        curves=curves_of(checkpoint, training),
        settings=settings,
    )


def _size_sentence(checkpoint: Checkpoint, structure: Block, training: Training) -> str:
    dtypes: Counter[str] = Counter()
    for weights in models_in(checkpoint):
        for tensor in cancellable(tensors_in(weights.entries)):
            dtypes[tensor.dtype.name] += tensor.data.size
    if not dtypes:
        return ""
    dtype, size = dtypes.most_common(1)[0]
    mostly = "mostly " if size < 0.99 * dtypes.total() else ""
    saved = ""
    if training.epoch is not None:
        saved = f", saved at epoch {figure(training.epoch)}"
    elif training.step is not None:
        saved = f", saved at step {figure(training.step)}"
    count = "1 parameter" if structure.total == 1 else f"{in_parameters(structure.total)} parameters"
    return f"{count}, stored {mostly}as {dtype}{saved}."


def _port_json(port: Port | None) -> dict[str, str] | None:
    return port._asdict() if port else None
