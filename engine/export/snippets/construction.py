"""Describes how a program builds a model, as Python source, and writes that source for the libraries' models."""

import ast
import builtins
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...base.findings import Finding
from ...base.frozen import frozen
from ...base.wording import printable
from ...core.architecture import Architecture
from ...probe.child.building import timm_settings, trusted
from ...probe.child.programs.literals import is_plain_name, literal

LINE_WIDTH = 88
MOST_LABELS = 20  # A longer list of labels would bury the program, so only their number is given.


@frozen()
class Construction:
    call: str  # This expression builds the model.
    definitions: str  # This is a file that defines or imports all that `call` names, and needs no file of the user's.
    imports: tuple[str, ...] | None  # These lines can stand in for it. None means that an import would run a script.
    import_root: Path | None = None  # The imports need this folder on sys.path.
    guesses: tuple[str, ...] = ()  # Nothing records these arguments. A field of a settings object has a dotted name.
    is_lightning: bool = False  # The model is a LightningModule.
    findings: tuple[Finding, ...] = ()  # These say where the definitions fall short of the model.
    reading_matter: str = ""  # This source text came from the checkpoint. It is to be read, and never run.
    compared_on: str = ""  # On this input, generated code gave the outputs of the pickled model.

    @property
    def names(self) -> list[str]:
        """Returns the names that the call needs from the definitions."""
        used = {node.id for node in ast.walk(ast.parse(self.call)) if isinstance(node, ast.Name)}
        return sorted(name for name in used if not hasattr(builtins, name))

    @property
    def literal_arguments(self) -> dict[str, Any]:
        """Returns the call's keyword arguments that are plain data."""
        arguments = {}
        for keyword in getattr(ast.parse(self.call, mode="eval").body, "keywords", ()):
            with suppress(ValueError):
                arguments[keyword.arg] = ast.literal_eval(keyword.value)
        return arguments

    def formatted_call(self) -> str:
        """Returns the call with one argument a line if it is long, or if an argument is a guess."""
        return _formatted(ast.parse(self.call, mode="eval").body, self.guesses)

    def as_module(self) -> str:
        """Returns the definitions with a function build() that returns the model."""
        if self.call == "build()":
            return self.definitions
        module = f"{self.definitions.rstrip()}\n\n\n"
        call = self.formatted_call().replace("\n", "\n    ")
        if "build" in self.names:  # The user's own function has that name, and the new one must still reach it.
            return f"{module}def build(build=build):\n    return {call}\n"
        return f"{module}def build():\n    return {call}\n"


def _formatted(node: ast.expr, guesses: tuple[str, ...]) -> str:
    text = ast.unparse(node)
    if not isinstance(node, ast.Call) or (len(text) <= LINE_WIDTH and not guesses):
        return text
    lines = [f"{_formatted(argument, guesses if len(node.args) == 1 else ())}," for argument in node.args]
    for keyword in node.keywords:
        prefix = f"{keyword.arg}."
        fields = [guess.removeprefix(prefix) for guess in guesses if guess.startswith(prefix)]
        line = f"{ast.unparse(keyword)},"
        if keyword.arg in guesses:
            line += "  # a guess: nothing records it"
        elif fields:
            line += f"  # a guess: nothing records {printable(', '.join(fields))}"
        lines.append(line)
    body = "".join(f"\n{line}" for line in lines).replace("\n", "\n    ")
    return f"{ast.unparse(node.func)}({body}\n)" if lines else text


class _LibraryModel(NamedTuple):
    name: str
    args: Mapping[str, Any]
    config: dict[str, Any]
    borrows_model: bool


def library_construction(target: Architecture | None) -> Construction | None:
    """Returns the source for a model of torchvision, timm, transformers or diffusers, and None for any other."""
    if not target or not target.build or target.build["library"] not in _LIBRARIES:
        return None
    library, name = target.build["library"], target.build["name"]
    if library != "timm" and not is_plain_name(name):
        return None
    model = _LibraryModel(name, target.build["args"], dict(target.build.get("config") or {}), target.borrows_model)
    imports, call = _LIBRARIES[library](model)
    return Construction(call, imports, (imports,))


def _torchvision(model: _LibraryModel) -> tuple[str, str]:
    # Detection and segmentation models would download their backbone's weights.
    families = ("rcnn", "retinanet", "ssd", "fcos", "fcn_", "deeplab", "lraspp")
    has_backbone = any(family in model.name for family in families)
    args = {**model.args, "weights": None, **({"weights_backbone": None} if has_backbone else {})}
    return "import torchvision", _call("torchvision.models.get_model", args, repr(model.name))


def _timm(model: _LibraryModel) -> tuple[str, str]:
    args = {**timm_settings(model.config), **model.args, "pretrained": False}
    return "import timm", _call("timm.create_model", args, repr(model.name))


def _transformers(model: _LibraryModel) -> tuple[str, str]:
    name = model.name
    settings = {**trusted(model.config), **model.args}
    if len(settings.get("id2label") or ()) > MOST_LABELS:
        settings.setdefault("num_labels", len(settings["id2label"]))
    if "num_labels" in settings:
        settings = {key: value for key, value in settings.items() if key not in ("id2label", "label2id")}
    automatic_config = _call("AutoConfig.for_model", settings)
    if name.startswith("AutoModel"):
        return f"from transformers import AutoConfig, {name}", f"{name}.from_config({automatic_config})"
    if model.borrows_model:
        return f"from transformers import AutoConfig, {name}", f"{name}({automatic_config})"
    return f"from transformers import {name}", f"{name}({_call(f'{name}.config_class', settings)})"


def _diffusers(model: _LibraryModel) -> tuple[str, str]:
    config = _call("dict", {**model.config, **model.args})
    return f"from diffusers import {model.name}", f"{model.name}.from_config({config})"


def _call(function: str, keywords: Mapping[str, Any], *positional: str) -> str:
    """Returns a call as source. A config's keys come from a file, so one that is no name is passed as data."""
    named = [f"{key}={literal(value)}" for key, value in keywords.items() if is_plain_name(key)]
    others = {key: value for key, value in keywords.items() if not is_plain_name(key)}
    rest = [f"**{literal(others)}"] if others else []
    return f"{function}({', '.join([*positional, *named, *rest])})"


_LIBRARIES: dict[str, Callable[[_LibraryModel], tuple[str, str]]] = {
    "torchvision": _torchvision,
    "timm": _timm,
    "transformers": _transformers,
    "diffusers": _diffusers,
}
