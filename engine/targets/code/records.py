"""Collects the settings that someone wrote down: in the checkpoint, in settings files, and in shell commands."""

import ast
import configparser
import json
import math
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest
from ...base.frozen import frozen
from ...core.candidates import Source
from ...core.checkpoint import Checkpoint
from ...probe.child.user_code.imports import shared_length
from .project import SETTINGS_SUFFIXES, Project
from .ranking import closeness, names_checkpoint

MOST_FILES = 60
MOST_VALUES = 3000
LONGEST_LIST = 64
LARGEST_SETTINGS = 256 << 10  # A larger JSON or YAML file holds data.
# The evidence for a set of values has one of these tiers, and a lower tier is better.
CHOSEN_FILE, LINKED_FILE, LINKED_CALL, ORDINARY, OPTIONS_ALONE, DEFAULTS_ALONE = 0.0, 1.0, 2.0, 3.0, 4.0, 5.0
_TRAINING_STATE = re.compile(r"optim|param_groups|scheduler|scaler|callbacks|loops|rng|history", re.IGNORECASE)
_FLAG = re.compile(r"--([A-Za-z][\w-]*)(?:[= ]+(?!-)([^\s\\]+))?")


@frozen(eq=False)
class Record:
    """Settings that were written down together, and that are therefore taken together."""

    values: dict[str, Any]
    source: Source
    label: str = ""
    path: str | None = None
    tier: float = ORDINARY

    @cached_property
    def sections(self) -> list[tuple[tuple[str, ...], dict[str, Any]]]:
        """Returns every dict in the record with its route, the shallowest first."""
        sections: list[tuple[tuple[str, ...], dict[str, Any]]] = [((), self.values)]
        for route, section in sections:
            sections += [((*route, key), inner) for key, inner in section.items() if isinstance(inner, dict)]
        return sections

    @cached_property
    def by_name(self) -> dict[str, list[tuple[tuple[str, ...], str, Any]]]:
        """Maps each name in lower case to its sections, spellings and values."""
        found: dict[str, list[tuple[tuple[str, ...], str, Any]]] = {}
        for place, section in self.sections:
            for key, value in section.items():
                found.setdefault(key.lower(), []).append((place, key, value))
        return found

    def best_section(self, names: Collection[str], mention: str = "") -> tuple[str, ...] | None:
        """Returns the route of the section that has most of the names. One that mentions the class comes first."""
        wanted = {name.lower() for name in names}
        scores = {}
        for route, section in self.sections:
            is_mentioned = mentions_class(section, mention) or mention in route[-1:]
            scores[route] = is_mentioned, len(wanted & {key.lower() for key in section})
        best = max(scores, key=lambda route: (scores[route][1] > 0, scores[route]))
        return best if scores[best][1] else None

    def find(self, route: tuple[str, ...], near: tuple[str, ...] = ()) -> tuple[str, Any] | None:
        """Returns the dotted name and the value whose route ends most like this one. A tie of two values gives None."""
        found: dict[tuple[int, bool, int], list[tuple[str, Any]]] = {}
        for place, key, value in self.by_name.get(route[-1].lower(), ()):
            shared = shared_length(place[::-1], route[-2::-1])
            found.setdefault((shared, place == near, -len(place)), []).append((".".join((*place, key)), value))
        best = found[max(found)] if found else []
        return best[0] if best and all(value == best[0][1] for _, value in best) else None


def mentions_class(section: dict[str, Any], name: str) -> bool:
    """Returns whether a value names the class, as `type: Net` and Hydra's `_target_: models.Net` do."""
    return bool(name) and any(isinstance(value, str) and value.rpartition(".")[2] == name for value in section.values())


def stored_record(checkpoint: Checkpoint) -> Record:
    """Returns what the checkpoint holds beside its tensors, with the attributes of a pickled model."""
    tree = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    kept = {key: value for key, value in tree.items() if not _TRAINING_STATE.search(str(key))}
    for key, text in checkpoint.metadata.items():
        with suppress(ValueError, TypeError, RecursionError):
            kept.setdefault(key, json.loads(text))
    if checkpoint.modules:
        kept.setdefault("the pickled model", dict(checkpoint.modules[0].settings))
    # Some constructors pass their arguments to `eval`, and a checkpoint's text must never run.
    return Record(plain(kept, may_hold_calls=False) or {}, Source.STORED)


def chosen_record(path: Path) -> Record:
    try:
        values = plain(_parsed(str(path), path.read_bytes()))
    except (OSError, ValueError) as error:
        raise BadRequest.of("bad-target", f"{path.name} is not a readable settings file", f"{error}.") from error
    if not isinstance(values, dict):
        raise BadRequest.of("bad-target", f"{path.name} holds no named settings")
    return Record(values, Source.FILE, path.name, str(path.absolute()), CHOSEN_FILE)


def settings_files(project: Project, checkpoint: Checkpoint) -> list[Record]:
    """Returns the likeliest files first: those that name the checkpoint, lie beside it, or have its name."""
    folder = Path(os.path.abspath(checkpoint.path)).parent
    homes = [folder, folder.parent] if re.search(r"checkpoint|ckpt|weights|models?$", folder.name) else [folder]
    homes = [home for home in homes if str(home) != project.root and os.access(home, os.R_OK)]
    beside = [str(path) for home in homes for path in (*islice(home.iterdir(), 500), home / ".hydra/config.yaml")]
    # A run's folder is often named after its settings file, as experiments/edsr_x4 is after train_edsr_x4.yml.
    run_names = [one.name for one in (folder, folder.parent) if re.search(r"[_\d-]", one.name) and len(one.name) > 5]
    tiers: dict[str, float] = {}
    for path in dict.fromkeys([*beside, *project.paths]):
        is_settings = path.endswith(SETTINGS_SUFFIXES) and os.path.isfile(path)
        if is_settings and os.path.getsize(path) < LARGEST_SETTINGS and len(tiers) < 50 * MOST_FILES:
            ties = names_checkpoint(project, path, checkpoint) + (Path(path).stem == checkpoint.path.stem)
            ties += path in beside
            ties += any(name in Path(path).stem for name in run_names)
            tiers[path] = LINKED_FILE - 0.2 * ties if ties else ORDINARY
    records: list[Record] = []
    for path in sorted(tiers, key=lambda path: (tiers[path], -closeness(path, checkpoint)))[:MOST_FILES]:
        if path.endswith((".sh", ".md")):
            records += _commands(project, path, checkpoint)
            continue
        with suppress(ValueError):
            if isinstance(values := plain(_parsed(path, project.data(path))), dict):
                records.append(Record(values, Source.FILE, project.relative(path), path, tiers[path]))
    return records


def plain(value: Any, *, may_hold_calls: bool = True) -> Any:
    """Returns the part of a value that can be a setting: numbers, text, and small lists and dicts of those."""
    budget = MOST_VALUES  # YAML's aliases can make a small file into an enormous tree.
    dropped = object()
    whole = value

    def kept(value: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > 8 or (isinstance(value, float) and not math.isfinite(value)):
            return dropped
        if isinstance(value, dict):
            if len(value) > MOST_VALUES // 4:  # This is a vocabulary or a state dict.
                return dropped
            pairs = ((key, kept(inner, depth + 1)) for key, inner in value.items() if _is_name(key))
            return {key: inner for key, inner in pairs if inner is not dropped}
        if isinstance(value, list | tuple) and len(value) <= LONGEST_LIST:
            items = [kept(inner, depth + 1) for inner in value]
            return dropped if dropped in items else tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, str) and "${" in value:  # OmegaConf fills such a value in from another.
            target: Any = whole
            for key in value.removeprefix("${").removesuffix("}").split("."):
                target = target.get(key, dropped) if isinstance(target, dict) else dropped
            return kept(target, depth + 1)
        if isinstance(value, str) and "(" in value and not may_hold_calls:
            return dropped
        return value if value is None or type(value) in (bool, int, float, str) else dropped

    result = kept(value, 0)
    return None if result is dropped else result


def _is_name(key: Any) -> bool:
    """Returns whether a key can name a setting. One with a dollar sign could pass for a mark of code."""
    return isinstance(key, str) and not key.startswith("$")


def literal_or_text(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text


def _parsed(path: str, data: bytes) -> Any:
    """Raises ValueError for a file that is not in the format that its name promises."""
    import yaml

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        """Reads a tagged value, such as Lightning's `!!python/object:argparse.Namespace`, as plain data."""

    def untagged(loader: Any, _tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node, deep=True)
        return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value

    Loader.add_multi_constructor("", untagged)
    try:
        if path.endswith((".yaml", ".yml")):
            return yaml.load(data, Loader)
        if path.endswith(".toml"):
            return tomllib.loads(data.decode("utf-8-sig"))
        if path.endswith((".ini", ".cfg", ".config")):
            parser = configparser.ConfigParser(interpolation=None)
            parser.read_string(data.decode("utf-8-sig"))
            return {name: {key: literal_or_text(text) for key, text in parser[name].items()} for name in parser}
        # Some option files are JSON with // comments.
        return json.loads(re.sub(rb'(?m)^((?:[^"/\n]|"[^"\n]*")*)//.*$', rb"\1", data))
    except (yaml.YAMLError, configparser.Error, RecursionError, TypeError) as error:
        raise ValueError(str(error)) from error


def _commands(project: Project, path: str, checkpoint: Checkpoint) -> Iterator[Record]:
    """Yields the flags of each `python train.py --heads 4` in a shell script or a README."""
    text = project.data(path).decode(errors="replace").replace("\r", "").replace("\\\n", " ")
    for line in islice((line for line in text.split("\n") if "python" in line and " --" in line), MOST_FILES):
        flags = {name.replace("-", "_"): literal_or_text(value or "True") for name, value in _FLAG.findall(line)}
        flags = {name: value for name, value in flags.items() if "$" not in str(value)}
        tier = LINKED_FILE if checkpoint.path.name in line else ORDINARY
        yield Record(plain(flags), Source.FILE, f"a command in {project.relative(path)}", path, tier)
