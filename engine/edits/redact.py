"""Removes access tokens or home folders from the settings that are stored with the weights."""

from collections.abc import Iterator
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.blobs import Memory
from ..core.checkpoint import Checkpoint
from ..core.lineage import Move, Step
from ..core.package import PEFT, Companion, Package
from ..core.secrets import Kind, cleaned, places_of, without
from ..core.tree import walk
from .base import CheckedEdit


@frozen()
class Redact(CheckedEdit):
    """The edit names no text of its own, so a recipe that holds it leaks nothing."""

    op = "redact"
    effect = Effect.KEEPS
    kind: Kind
    in_folder: bool = False  # The config and the text files of the folder are cleaned too.

    def places(self, checkpoint: Checkpoint) -> Iterator[str]:
        """Gives the name of each entry or file that the edit would change."""
        yield from places_of(checkpoint.tree, self.kind)
        yield from places_of({"metadata": dict(checkpoint.metadata)}, self.kind)
        package = checkpoint.package
        if self.in_folder and package:
            config = {**(checkpoint.config or {}), **checkpoint.config_changes}
            yield from places_of({"config.json": config, PEFT.config_file: checkpoint.adapter_config}, self.kind)
            yield from self._cleaned_files(package)

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        tree = without(checkpoint.tree, self.kind)
        # A tensor may lie under a path, as Lightning's best scores do.
        routes = zip(walk(checkpoint.tree), walk(tree), strict=True)
        moves = [Move((old,), (new,), values_kept=True) for (old, _), (new, _) in routes if old != new]
        checkpoint = checkpoint.edited(tree, Step(moves)) if moves else replace(checkpoint, tree=tree)
        checkpoint = replace(
            checkpoint,
            metadata=without(dict(checkpoint.metadata), self.kind),
            metadata_changes=without(dict(checkpoint.metadata_changes), self.kind),
        )
        package = checkpoint.package
        if not self.in_folder or not package:
            return checkpoint
        config = {**(checkpoint.config or {}), **checkpoint.config_changes}
        changes = {key: value for key, value in without(config, self.kind).items() if value != config.get(key)}
        return replace(
            checkpoint,
            config_changes={**checkpoint.config_changes, **changes},
            adapter_config=without(checkpoint.adapter_config, self.kind),
            package=replace(package, companions={**package.companions, **self._cleaned_files(package)}),
        )

    def _cleaned_files(self, package: Package) -> dict[str, Companion]:
        """Leaves the paths in these files alone, since a run resumes by them."""
        return files_without_secrets(package) if self.kind == "secret" else {}


def files_without_secrets(package: Package) -> dict[str, Companion]:
    """Returns a cleaned copy of each of the folder's text files that holds a secret."""
    files = {}
    for name, companion in package.companions.items():
        if companion.is_plain_text:
            text = companion.blob.peek(0, companion.blob.size).decode("latin-1")  # Every byte survives this.
            if (clean := cleaned(None, text, "secret")) != text:
                files[name] = replace(companion, blob=Memory(clean.encode("latin-1")))
    return files
