"""Writes the snippet: a program that builds the model, loads the export, and sets eval mode.

Paths and keys come from the user and the file, so each goes through repr.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from ...base.frameworks import MINDSPORE
from ...base.frozen import frozen
from ...core.tree import Route
from ..writers.writer import Loader
from .construction import Construction


@frozen()
class Snippet:
    """The parts are kept apart, since the proof builds the model without memory and then loads as usual."""

    imports: str
    building: str
    loading: str

    @property
    def text(self) -> str:
        return f"{self.imports}\n\n{self.building}\n{self.loading}"


@frozen()
class Weights:
    """Says where a program finds the weights."""

    files: Sequence[Path]
    loader: Loader
    route: Route = ()  # These keys lead to the weights within what the loader returns.
    is_partial: bool = False  # Some weights were lost, so a strict load would fail.
    is_for_lightning: bool = False

    @property
    def expression(self) -> str:
        paths = [str(file.absolute()) for file in self.files]
        if len(paths) == 1:
            return self.loader.expression(repr(paths[0])) + "".join(f"[{key!r}]" for key in self.route)
        return f"{{key: value for path in {paths!r} for key, value in {self.loader.expression('path')}.items()}}"


def snippet_without_model(weights: Weights) -> Snippet:
    building = "# No model was chosen. Build yours here, and call it `model`."
    return Snippet("\n".join(weights.loader.imports), building, _loading(weights))


def snippet_with_imports(weights: Weights, model: Construction) -> Snippet:
    """Returns the snippet that takes the model from its library, or from the user's own files."""
    assert model.imports is not None
    return _snippet(weights, model, model.imports, model.import_root)


def snippet_with_module(weights: Weights, model: Construction, module: Path) -> Snippet:
    """Returns the snippet that takes the model from a file of definitions that is written with the export."""
    imports = [f"from {module.stem} import {', '.join(model.names)}"]
    return _snippet(weights, model, imports, module.parent)


def module_beside(out: Path) -> Path:
    """Returns the path for an export's definitions, with a name that Python can import."""
    stem = re.sub(r"\W+", "_", out.stem, flags=re.ASCII).strip("_")
    return out.with_name(f"model_of_{stem}.py")


def path_lines(folder: Path | None) -> list[str]:
    return ["import sys", "", f"sys.path.insert(0, {str(folder.absolute())!r})"] if folder else []


def _snippet(weights: Weights, model: Construction, imports: Sequence[str], folder: Path | None) -> Snippet:
    call = model.formatted_call()
    if weights.is_for_lightning and model.is_lightning and len(weights.files) == 1:
        return _lightning_snippet(weights, call, [*path_lines(folder), *imports])
    lines = dict.fromkeys([*path_lines(folder), *weights.loader.imports, *imports])
    return Snippet("\n".join(lines), f"model = {call}", _loading(weights))


def _lightning_snippet(weights: Weights, call: str, imports: list[str]) -> Snippet:
    name, _, arguments = call.partition("(")
    separator = "" if arguments.startswith(("\n", ")")) else " "
    path = str(weights.files[0].absolute())
    start = f'{name}.load_from_checkpoint({path!r}, map_location="cpu"{"" if arguments == ")" else ","}'
    return Snippet("\n".join(imports), f"model = {start}{separator}{arguments}", "model.eval()")


def _loading(weights: Weights) -> str:
    if weights.loader.framework is MINDSPORE:
        lines = [f"unfilled, _ = mindspore.load_param_into_net(model, {weights.expression}, strict_load=True)"]
        if not weights.is_partial:  # MindSpore itself only warns.
            lines.append('assert not unfilled, f"These parameters were not loaded: {unfilled}"')
        return "\n".join([*lines, "model.set_train(False)"])
    if weights.is_partial:
        comment = "# Some weights were lost. They keep their initial values, and need training."
        return f"{comment}\nmodel.load_state_dict({weights.expression}, strict=False)\nmodel.eval()"
    return f"model.load_state_dict({weights.expression})\nmodel.eval()"
