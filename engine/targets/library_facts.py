"""Answers questions about the model that a config names: from the catalogue where that is sure, else by the library."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ..base.findings import BadRequest
from ..base.frozen import frozen
from ..base.progress import report
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.model_facts import AdapterUse, ModelFacts, Rows, Size
from ..core.names import WRAPPERS, child, leaf, parent, pattern, without
from ..core.package import TRANSFORMERS, Package, library_of
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from . import catalogue
from .as_loaded import modern, prefix_variants
from .from_config import Configured, from_catalogue, from_library, settings_of

# With these tasks, PEFT trains a head that the base need not have.
_TASKS_WITH_A_NEW_HEAD = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_OTHER_TASKS = {"CAUSAL_LM": "ForCausalLM", "SEQ_2_SEQ_LM": "ForSeq2SeqLM"}
_AUTO = "AutoModel"


def with_library(checkpoint: Checkpoint, probe: Probe) -> Checkpoint:
    """Returns a checkpoint whose edits can ask the library. Nothing is asked until an edit needs an answer."""
    asker = _Asker(probe)
    return checkpoint if checkpoint.ask_library == asker else replace(checkpoint, ask_library=asker)


@frozen()
class _Asker:
    probe: Probe

    def __call__(self, checkpoint: Checkpoint, use: AdapterUse | None) -> ModelFacts | None:
        models = _candidates(checkpoint, use)
        if not models:
            return None
        keys = [without(key, WRAPPERS) for key in checkpoint.weights.entries]
        listed, is_sure = _from_catalogue(models, [*keys, *(use.keys if use else ())])
        if listed and is_sure and (use is None or _is_plain_use(listed, keys, use)):
            return listed if _describes(listed, keys) else None
        try:
            answer = self._for_adapter(models, checkpoint, use) if use else self._for_folder(models[0], checkpoint)
        except (ProbeFailed, BadRequest):
            answer = None
        facts = _from_answer(answer) if answer and "facts" in answer else listed
        return facts if facts and _describes(facts, keys) else None

    def _for_folder(self, model: Configured, checkpoint: Checkpoint) -> Any:
        """Asks the question that the check against the folder's config asks, so that one process answers both."""
        return from_library([(model, checkpoint)], self.probe)[0]

    def _for_adapter(self, models: list[Configured], base: Checkpoint, use: AdapterUse) -> Any:
        request = {
            "targets": [model.build for model in models],
            "shapes": {without(key, WRAPPERS): tensor.shape for key, tensor in base.weights.tensors.items()},
            "adapted": use.keys,
            "needs_sizes": use.holds_whole_tensors,
        }
        return _ask_child(self.probe, json.dumps(request, default=list))


@lru_cache(maxsize=8)  # A merge is planned several times: to offer it, to apply it and to judge it.
def _ask_child(probe: Probe, request: str) -> Any:
    report("Asking the library about the base")
    return probe.run("facts", json.loads(request), 2 * probe.timeout)


def _candidates(checkpoint: Checkpoint, use: AdapterUse | None) -> list[Configured]:
    """Returns the classes that the model may have, the likeliest first."""
    config = checkpoint.config or {}
    package = replace(checkpoint.package or Package(), config=config)
    names = [package.loading_class(checkpoint.weights.entries)]
    if library_of(config) is TRANSFORMERS and config.get("model_type"):
        if use:
            head, other = _TASKS_WITH_A_NEW_HEAD.get(use.task), _OTHER_TASKS.get(use.task)
            names = [use.recorded_class, head and _AUTO + head, *names, other and _AUTO + other]
        # A model with code of its own may borrow the type of one that the library has.
        if "auto_map" not in config:
            names.append(_AUTO)
    return [Configured(name, config, {}) for name in dict.fromkeys(names) if name]


def _describes(facts: ModelFacts, keys: list[str]) -> bool:
    """Returns whether the weights are this model's at all. A config may lie beside the file of some other model."""
    return any(facts.key_in_model(key) in facts.slots for key in keys)


def _is_plain_use(facts: ModelFacts, stored: list[str], use: AdapterUse) -> bool:
    """Returns whether the adapter changes only weights that are stored whole and are tied to nothing."""
    held = {facts.key_in_model(key) for key in stored}
    tied = {key for tie in facts.ties for key in tie}
    adapted = [facts.key_in_model(key) for key in use.keys]
    is_plain = all(key in held and key not in tied and facts.layer_type(key) in ("Linear", "Conv1D") for key in adapted)
    return is_plain and not use.holds_whole_tensors


def _from_answer(answer: Mapping[str, Any]) -> ModelFacts:
    facts = answer["facts"]
    model = Architecture.from_layout(facts["name"], answer["layout"], None)
    return ModelFacts(
        model.name,
        model.slots,
        model.ties,
        renamed=facts["renamed"],
        rows={key: [Rows(*run) for run in runs] for key, runs in facts.get("rows", {}).items()},
        rearranged=facts.get("rearranged", ()),
        untying=facts.get("untying", ()),
        sizes=[Size(*size) for size in facts.get("sizes", ())],
        float32=facts["float32"],
        lacks_head=facts.get("lacks_head", False),
    )


def _from_catalogue(models: list[Configured], keys: list[str]) -> tuple[ModelFacts | None, bool]:
    """Returns the catalogue's facts of the first class that it has, and whether they are beyond doubt."""
    for place, candidate in enumerate(models):
        # A bare model says nothing of the head that a named class ties to it.
        if place and candidate.name == _AUTO:
            break
        model = replace(candidate, name=_listed_class(candidate))
        rules = catalogue.loading_rules(model.name) or {}
        if rules and not rules["untying"]:  # Such a class ties its tables whatever its config says.
            model = replace(model, config={k: v for k, v in model.config.items() if k != "tie_word_embeddings"})
        known, unknown_settings = from_catalogue(model)
        if known:
            facts = ModelFacts(
                model.name,
                known.slots,
                joined_ties(known.ties),
                renamed=_renamed(keys, known, rules),
                untying=rules.get("untying", ()),
                sizes=list(_sizes(model, known)),
                float32=rules.get("float32", {}),
            )
            return facts, place == 0 and not unknown_settings
    return None, False


def _listed_class(model: Configured) -> str:
    """Returns the class that an Auto class would choose, if the catalogue has it."""
    if not model.name.startswith(_AUTO):
        return model.name
    ending = model.name.removeprefix(_AUTO) or "Model"
    classes = catalogue.classes_of(str(model.config.get("model_type")))
    return min((name for name in classes if name.endswith(ending)), key=len, default=model.name)


def joined_ties(ties: Iterable[Iterable[str]]) -> list[list[str]]:
    """Joins the ties that have a name in common."""
    groups: list[dict[str, None]] = []
    for tie in ties:
        group = dict.fromkeys(tie)
        for other in [other for other in groups if other.keys() & group.keys()]:
            groups.remove(other)
            group = other | group
        groups.append(group)
    return [list(group) for group in groups if len(group) > 1]


def _renamed(keys: list[str], model: Architecture, rules: Mapping[str, Any]) -> dict[str, str]:
    prefix = rules.get("prefix", "")
    weights = [child(parent(key), "weight") for key in keys if leaf(key) in ("qweight", "weight_packed")]
    renamed = {}
    for key in (*keys, *weights):
        if key not in model.slots:
            variants = prefix_variants(modern(key), prefix)
            names = [_by_pattern(variant, rules.get("renamed_patterns", {})) for variant in variants]
            if name := next((name for name in names if name in model.slots), None):
                renamed[key] = name
    return renamed


def _by_pattern(key: str, patterns: Mapping[str, str]) -> str:
    name = patterns.get(pattern(key), pattern(key))
    for index in filter(str.isdigit, key.split(".")):
        name = name.replace("*", index, 1)
    return name


def _sizes(model: Configured, known: Architecture) -> Iterator[Size]:
    """Makes each size larger by one, and sees which tensors follow."""
    template = catalogue.find(model.spec.partition(".")[0])
    assert template
    settings = template.defaults | settings_of(model.config, template)
    for name in settings.keys() & {"vocab_size", "num_labels", "num_classes"}:
        larger, _ = from_catalogue(replace(model, args={name: settings[name] + 1}))
        axes: dict[str, int] = {}
        for key, slot in known.slots.items():
            shape = larger.slots[key].shape if larger and key in larger.slots else None
            pairs = enumerate(zip(slot.shape or (), shape or (), strict=False))
            axes.update((key, axis) for axis, (old, new) in pairs if new == old + 1)
        yield Size(name, settings[name], [[name]], axes)
