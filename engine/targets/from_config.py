"""Turns a config.json into its model, by the catalogue where that can vouch for it and otherwise by the library."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..base.frozen import frozen
from ..base.progress import report
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.configs import config_size, with_changes
from ..core.names import WRAPPERS, without
from ..core.package import TIMM, TRANSFORMERS, Conversion, Pretrained, library_of
from ..probe.client import Probe
from . import catalogue
from .template import Template

DEEPEST = 1000  # blocks; the catalogue is not asked for more
MOST_REMEMBERED = 32
_answers: dict[str, dict[str, Any]] = {}  # a run's checkpoints, and a pipeline's parts in the window, ask the same


@frozen()
class Configured:
    """A class of a library, with its config and the arguments that override it."""

    name: str
    config: Mapping[str, Any]
    args: Mapping[str, Any]

    @property
    def spec(self) -> str:
        return f"{library_of(self.config).name}:{self.name}"

    @property
    def build(self) -> dict[str, Any]:
        library = library_of(self.config).name
        return {"library": library, "name": self.name, "args": dict(self.args), "config": dict(self.config)}

    @property
    def final_config(self) -> dict[str, Any]:
        """Returns the config that an exported folder needs."""
        config = dict(self.config)
        if library_of(config) is TIMM:
            others = {name: value for name, value in self.args.items() if name != "num_classes"}
            if others:
                config["model_args"] = {**config.get("model_args", {}), **others}
            return config
        if library_of(config) is TRANSFORMERS and not self.name.startswith("AutoModel"):
            config["architectures"] = [self.name]
        return config | {name: value for name, value in self.args.items() if name != "num_labels"}

    def architecture(self, layout: Mapping[str, Any], rules: Mapping[str, Any]) -> Architecture:
        config = self.final_config
        if "model_type" in layout.get("config", {}):
            config.setdefault("model_type", layout["config"]["model_type"])
        classes = {name: self.args[name] for name in ("num_labels", "num_classes") if name in self.args}
        conversions = tuple(
            Conversion({key: tuple(shape) for key, shape in stored.items()}, tuple(loaded))
            for stored, loaded in rules.get("conversions", ())
        )
        pretrained = Pretrained(
            with_changes(config, classes),
            prefix=rules.get("prefix", ""),
            renamed=rules.get("renamed", {}),
            conversions=conversions,
            ignored=tuple(rules.get("ignored", ())),
            optional=tuple(rules.get("optional", ())),
        )
        target = Architecture.from_layout(self.spec, layout, self.build)
        return replace(target, config={**pretrained.config, **target.config}, pretrained=pretrained)


def from_catalogue(model: Configured) -> tuple[Architecture | None, list[str]]:
    """Returns the catalogue's layout, and the settings whose effect on it the catalogue does not know."""
    template = catalogue.find(model.spec.partition(".")[0])
    if not template:
        return None, []
    if library_of(model.config) is TIMM:
        settings, unknown = _timm_settings(model.config, template)
        layout = template.layout(settings | dict(model.args))
        return (model.architecture(layout, {}) if layout else None), unknown
    rules = catalogue.loading_rules(model.name)
    if not rules:
        return None, []
    config = {**model.config, **model.args}
    settings = settings_of(config, template)
    layout = _layout(template, settings)
    if not layout or config.get("model_type", rules["model_type"]) != rules["model_type"]:
        return None, []
    is_tied = config.get("tie_word_embeddings")
    if is_tied is False:
        layout["ties"] = []
    elif is_tied and not layout["ties"]:
        layout["ties"] = [[source, copy] for copy, source in rules["tied"].items()]
    layout["config"] = {key: config.get(key, value) for key, value in layout["config"].items()}
    known = {*template.base, *rules["varied"]}
    defaults = catalogue.config_defaults(rules["model_type"])
    # A size that is derived from another, as a pooler's is from the width, changes along with it.
    in_step = [(template.defaults[name], value) for name, value in settings.items()]
    changed = {name: (usual, config[name]) for name, usual in defaults.items() if config.get(name, usual) != usual}
    unknown = [name for name, change in changed.items() if name not in known and not _follows(name, change, in_step)]
    unknown += [name for name in model.args if name not in known and name not in (*unknown, "tie_word_embeddings")]
    return model.architecture(layout, {**rules, "conversions": _stored_form(model.spec, settings, layout)}), unknown


def _follows(name: str, change: tuple[Any, Any], others: list[tuple[int, int]]) -> bool:
    return name.endswith("_size") and change in others


def settings_of(config: Mapping[str, Any], template: Template) -> dict[str, int]:
    """Returns the template's arguments as the config gives them, or as transformers derives them."""
    given = {name: value for name, value in config.items() if type(value) is int}
    heads = given.get("num_attention_heads")
    derived = {"num_labels": given.get("num_labels", config_size(config, "num_labels"))}
    derived["num_key_value_heads"] = heads
    derived["num_decoder_layers"] = given.get("num_layers")
    if heads and "hidden_size" in given:
        derived["head_dim"] = given["hidden_size"] // heads
    settings = {**derived, **given}
    return {name: value for name, value in settings.items() if name in template.base and value is not None}


def _layout(template: Template, settings: Mapping[str, int]) -> dict[str, Any] | None:
    if any(settings.get(name, 0) > DEEPEST for name in template.stacks):
        return None
    try:
        return template.layout({name: value for name, value in settings.items() if name in template.base})
    except OverflowError:
        return None


def _stored_form(spec: str, settings: Mapping[str, int], layout: Mapping[str, Any]) -> list[Any]:
    """Returns one conversion for all the keys that save_pretrained names differently from the model."""
    template = catalogue.find(spec, as_stored=True)
    stored_layout = _layout(template, settings) if template else None
    if not stored_layout:
        return []
    own = {name for name, *_ in layout["slots"]}
    stored = {name: shape for name, shape, *_ in stored_layout["slots"]}
    return [({name: shape for name, shape in stored.items() if name not in own}, sorted(own - stored.keys()))]


def _timm_settings(config: Mapping[str, Any], template: Template) -> tuple[dict[str, int], list[str]]:
    described = config.get("pretrained_cfg")
    described = described if isinstance(described, dict) else config
    settings = {"num_classes": config.get("num_classes", described.get("num_classes"))}
    size = described.get("input_size")
    if isinstance(size, list) and len(size) == 3:
        settings |= {"in_chans": size[0], "img_size": size[1]}
    given = config.get("model_args")
    given = given if isinstance(given, dict) else {}
    settings |= given
    known = {name: value for name, value in settings.items() if name in template.base and type(value) is int}
    return known, [name for name in given if name not in known]


def from_library(folders: Sequence[tuple[Configured, Checkpoint]], probe: Probe) -> list[dict[str, Any]]:
    """Returns for each folder a `layout` with its `rules`, or why the model is `unknown` or was `refused`."""
    requests = {}
    questions = []
    for model, checkpoint in folders:
        shapes = {without(key, WRAPPERS): shape for key, shape in checkpoint.weights.shapes.items()}
        request = {"target": model.build, "shapes": shapes}
        question = json.dumps([probe.python, request], default=list)
        requests[question] = request
        questions.append(question)
    answers = {question: answer for question in requests if (answer := _answers.get(question))}
    if unasked := [question for question in requests if question not in answers]:
        report(f"Building {folders[0][0].spec}")
        new = probe.run("pretrained", {"folders": [requests[q] for q in unasked]}, probe.timeout * len(unasked))
        answers |= dict(zip(unasked, new, strict=True))
    if len(_answers) > MOST_REMEMBERED:
        _answers.clear()
    _answers.update((question, answer) for question, answer in answers.items() if not answer.get("absent"))
    return [answers[question] for question in questions]
