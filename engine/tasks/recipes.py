"""Opens a recipe together with the inputs that it names."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..base.edit import Edit
from ..base.findings import BadRequest
from ..formats.opening import open_checkpoint


def open_recipe(path: Path, inputs: Mapping[str, Path] | None = None) -> list[Edit]:
    """Returns a recipe's edits. `inputs` gives other paths for the recipe's inputs, by name."""
    from ..edits.recipe import read_recipe  # which imports every edit

    return read_recipe(path, open_checkpoint, inputs)


def parse_inputs(pairs: Iterable[str]) -> dict[str, Path]:
    """Returns the paths by name, from texts such as base=models/llama."""
    inputs = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path:
            raise BadRequest.of("bad-request", f"{pair} is not of the form name=path")
        inputs[name] = Path(path)
    return inputs
