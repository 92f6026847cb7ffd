"""Wraps the weights as the user's loader reads them: under one key, or as a Lightning checkpoint."""

from dataclasses import replace
from typing import Any

from ..core.checkpoint import Checkpoint
from ..core.tree import at
from .snippets.construction import Construction
from .writers.writer import Writer

VERSION_KEY = "pytorch-lightning_version"
# Lightning migrates a checkpoint of an older release, and warns of a newer one. Nothing here needs migrating.
VERSION = "2.0.0"


def is_lightning_checkpoint(checkpoint: Checkpoint) -> bool:
    tree = checkpoint.tree
    return isinstance(tree, dict) and VERSION_KEY in tree and checkpoint.weights.route == ("state_dict",)


def wrapped(checkpoint: Checkpoint, writer: Writer, nest: str | None, model: Construction | None) -> Checkpoint:
    """Returns the checkpoint with the wrapping that was asked for. A Lightning checkpoint stays as it is."""
    if nest is not None:
        return replace(checkpoint, tree={nest: checkpoint.tree}, focus=nest)
    if not writer.is_for_lightning or is_lightning_checkpoint(checkpoint):
        return checkpoint
    record: dict[str, Any] = {VERSION_KEY: VERSION, "state_dict": at(checkpoint.tree, checkpoint.weights.route)}
    # load_from_checkpoint passes these to the constructor.
    if model and (arguments := model.literal_arguments):
        record["hyper_parameters"] = arguments
    return replace(checkpoint, tree=record, focus="state_dict")
