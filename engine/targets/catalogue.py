"""Reads the offline catalogue of layouts, which scripts/build_catalogue.py generates."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import resources
from typing import Any

from ..core.names import is_regenerated, numberless
from .template import Template


def patterns_of(keys: Iterable[str]) -> set[str]:
    patterns = set(numberless("\n".join(keys)).split("\n"))
    return {pattern for pattern in patterns if not is_regenerated(pattern, None)}


@cache
def _archive() -> zipfile.ZipFile:
    return zipfile.ZipFile((resources.files("checkpoint_doctor.resources") / "catalogue.zip").open("rb"))


@cache
def _index() -> Any:
    index = json.loads(_archive().read("index.json"))
    return index | {"patterns": {pattern: number for number, pattern in enumerate(index["patterns"])}}


@lru_cache(32)
def _family(number: int) -> list[bytes]:
    return _archive().read(f"{number}.jsonl").splitlines()


def _template(family: int, member: int) -> Template:
    return Template(**json.loads(_family(family)[member]))


@cache
def _pretrained() -> Any:
    return json.loads(_archive().read("pretrained.json"))


def loading_rules(name: str) -> dict[str, Any] | None:
    """Returns a transformers class's model type and prefix, and what it ties, ignores, renames or keeps in float32."""
    rules: dict[str, Any] | None = _pretrained()["classes"].get(name)
    return rules


def classes_of(model_type: str) -> list[str]:
    """Returns the names of the transformers classes that are built from this type of config."""
    return [name for name, rules in _pretrained()["classes"].items() if rules["model_type"] == model_type]


def config_defaults(model_type: str) -> dict[str, Any]:
    """Returns the defaults of those settings of a model type that may change its layout."""
    defaults: dict[str, Any] = _pretrained()["defaults"].get(model_type, {})
    return defaults


def specs() -> list[str]:
    return sorted({spec for members in _index()["models"] for spec, _, _ in members})


def find(spec: str, as_stored: bool = False) -> Template | None:
    """Returns a model's template. `as_stored` asks for the names that save_pretrained writes, where they differ."""
    for family, members in enumerate(_index()["models"]):
        for member, (name, stored, _) in enumerate(members):
            if name == spec and stored == as_stored:
                return _template(family, member)
    return None


def resembling(keys: Iterable[str], count: int, most_odd: int) -> Iterator[Template]:
    """Yields the models that differ from these `count` keys in at most `most_odd` patterns, and have about as many."""
    patterns = patterns_of(keys)
    known = {_index()["patterns"].get(pattern) for pattern in patterns} - {None}
    if len(patterns) - len(known) > most_odd:
        return
    for family, numbers in enumerate(_index()["families"]):
        if abs(len(numbers) - len(patterns)) <= most_odd:
            shared = len(known.intersection(numbers))
            if len(patterns) + len(numbers) - 2 * shared <= min(most_odd, shared):
                for member, (_, _, size) in enumerate(_index()["models"][family]):
                    # Up to a fifth of a model's keys are BatchNorm counters. Size 0: any depth.
                    if not size or size * 0.8 - most_odd <= count <= size + most_odd:
                        yield _template(family, member)
