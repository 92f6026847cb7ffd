"""Proposes sets of values to build a candidate with. Each set comes from one call, one settings file, or both."""

import ast
import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...core.candidates import Source
from ...core.checkpoint import Checkpoint
from ...probe.child.model_search.first_values import is_head_count
from ...probe.child.user_code.scopes import Scope
from ...probe.child.user_code.settings import CODE, FILE, MAKE, RECORD, has_mark, leaf
from .code_records import records_in_code
from .evaluating import Evaluator, Instance, Options, Origin, Unknown, has_spread, origin_in
from .models import Model, Parameter, constructor_globals, given_in, model_of
from .project import CONFIG_SUFFIXES, Site, Symbol
from .ranking import Match, names_checkpoint
from .records import (
    CHOSEN_FILE,
    DEFAULTS_ALONE,
    LINKED_CALL,
    OPTIONS_ALONE,
    ORDINARY,
    Record,
    mentions_class,
)

MOST_STARTS = 40
MOST_CALLS = 30
DEEPEST = 4
USER = Origin(Source.USER)
DEFAULT = Origin(Source.DEFAULT)
NEEDLESS = Origin(Source.UNKNOWN, "it does not change the outputs")
_RECORD_NAME = re.compile(r"(^|_)(args|opts?|options|conf|configs?|cfg|h?params|hps|settings)$", re.IGNORECASE)
_LAYER_NAME = re.compile(r"(torch\.nn(\.functional)?|mindspore\.(nn|ops))\.[A-Za-z]\w*")
_SIZE = re.compile(r"\b(len|int|max)\(|\.(shape|size|n|num_\w+|nunique)\b|^[\w\s+*/()-]+$")


@dataclass
class Start:
    """Values by their dotted names. `probe/child/model_search/finding.py` explains the fields."""

    tier: float
    values: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    vouches_for_defaults: bool = False  # A call, or a record of this very model, leaves the rest as it is.

    def put(self, name: str, value: Any, origin: Origin) -> None:
        self.values[name] = value
        self.origins[name] = origin

    def named(self, *sources: Source) -> list[str]:
        return [name for name, origin in self.origins.items() if origin.source in sources and name not in self.unknown]


class Proposer:
    """Holds the evidence about one candidate's arguments."""

    def __init__(self, match: Match, options: Options, given: Mapping[str, Any]) -> None:
        self.model = match.model
        self._match = match
        self._project = match.model.project
        self._options = options
        self._given = given

    def as_named(self) -> Start:
        """Returns the class's defaults with the user's values."""
        start = _Filler(self, [], Start(DEFAULTS_ALONE)).fill(None)
        start.vouches_for_defaults = True
        return start

    def stored_values(self, stored: Record) -> dict[str, Any]:
        """Returns the model's settings that the checkpoint holds."""
        start = _Filler(self, [stored], Start(DEFAULTS_ALONE)).fill(None)
        return {name: start.values[name] for name in start.named(Source.STORED)}

    def starts(self, stored: Record, records: list[Record], checkpoint: Checkpoint) -> list[Start]:
        """Returns the starts with the best evidence first. What the checkpoint stores is part of each."""
        if not self._match.is_likely:
            return [self.as_named()]
        starts: dict[str, Start] = {}
        for start in sorted(self._proposals(stored, records, checkpoint), key=lambda start: start.tier):
            for name, value in start.values.items():
                # The checkpoint holds the weights, and the model runs on the CPU.
                if name not in start.named(Source.USER) and leaf(name) == "device" and value not in (None, "cpu"):
                    start.put(name, "cpu", NEEDLESS)
                elif name not in start.named(Source.USER) and leaf(name) == "pretrained" and value is True:
                    start.put(name, False, NEEDLESS)
                elif isinstance(value, str) and value.endswith(CONFIG_SUFFIXES):
                    start.values[name] = self._whole_path(value, start.origins[name])
            starts.setdefault(repr((start.values, start.unknown)), start)
        ordered = list(starts.values())
        return [*ordered[:-1][: MOST_STARTS - 1], ordered[-1]]

    def _proposals(self, stored: Record, records: list[Record], checkpoint: Checkpoint) -> Iterator[Start]:
        if all(record.tier > CHOSEN_FILE for record in records):
            records = [*records, *records_in_code(self._match, checkpoint, self.evaluator([]))]
        records = [record for record in records if self._may_concern(record)]
        for site, call in self._match.calls[:MOST_CALLS]:
            tier = LINKED_CALL if names_checkpoint(self._project, site.file.path, checkpoint) else ORDINARY
            # A model's own file often ends with a small demonstration, which is not how it was trained.
            tier += 0.5 * (site.is_scripted and site.file is self.model.file and "backward" not in site.file.text)
            plain = _Filler(self, [stored], Start(tier, vouches_for_defaults=True)).fill((site, call))
            # A call that hands on a whole dict, whose values are not known, says less than a record of that dict.
            is_opaque = has_spread(call) and not plain.named(Source.CALL)
            plain.tier += 0.8 * is_opaque
            yield from self._with_the_rest(plain, stored) if is_opaque else [plain]
            has_object = any(has_mark(value, MAKE, RECORD) for value in plain.values.values())
            is_open = plain.unknown or is_opaque or has_object or plain.named(Source.OPTION)
            for record in records if is_open else ():
                start = Start(min(record.tier, tier), vouches_for_defaults=True)
                _Filler(self, [stored, record], start).fill((site, call))
                filled = self._with_the_rest(start, record) if has_spread(call) else [start]
                yield from (one for one in filled if one.named(Source.FILE))
        for record in records:
            mentions = any(mentions_class(section, self.model.name) for _, section in record.sections)
            tier = record.tier + (0.05 if mentions or record.tier < ORDINARY else 0.7)
            start = Start(tier, vouches_for_defaults=mentions or record.tier < ORDINARY)
            filled = self._with_the_rest(_Filler(self, [stored, record], start).fill(None), record)
            yield from (one for one in filled if one.named(Source.FILE))
        start = _Filler(self, [stored], Start(OPTIONS_ALONE), takes_options=True).fill(None)
        if start.named(Source.OPTION):
            yield start
        start = Start(DEFAULTS_ALONE, vouches_for_defaults=self._match.is_named)
        yield from self._with_the_rest(_Filler(self, [stored], start).fill(None), stored)

    def _with_the_rest(self, start: Start, record: Record) -> Iterator[Start]:
        """Yields the start, after a copy with the rest of the record's section if the constructor takes `**kwargs`."""
        route = record.best_section(self.model.words, self.model.name) if self.model.takes_any_keyword else None
        if route is not None:
            fuller = copy.deepcopy(start)
            fuller.tier -= 0.01
            for key, value in dict(record.sections)[route].items():
                is_read = key in self.model.words and key not in ("type", "name")
                if is_read and key not in start.values and key not in start.unknown:
                    fuller.put(key, value, origin_in(record, key))
            yield fuller
        yield start

    def _whole_path(self, path: str, origin: Origin) -> str:
        """Returns a settings file's absolute path, since a program that we write is run from another folder."""
        start = os.getcwd() if origin is USER else os.path.dirname(origin.path or self.model.file.path)
        return next(filter(os.path.isfile, (os.path.join(one, path) for one in (start, self._project.root))), path)

    def _may_concern(self, record: Record) -> bool:
        return not self._words.isdisjoint(record.by_name)

    @cached_property
    def _words(self) -> set[str]:
        texts = [model.file.text for model in self.model.lineage]
        texts += [site.file.text for site, _ in self._match.calls[:MOST_CALLS]]
        return {word for text in set(texts) for word in re.findall(r"\w+", text.lower())}

    @cached_property
    def global_sizes(self) -> list[str]:
        """Returns the variables, such as `vocab_size = len(words)`, that a script computes from its data.

        They are solved from the shapes like arguments, so that the script's data is never read.
        """
        scope = Scope(self.model.file.tree, self.model.name, self.model.node.lineno)
        evaluator = self.evaluator([])
        names = []
        for name in constructor_globals(self.model):
            node = scope.chain(name)[0].node
            if isinstance(node, ast.Assign) and _SIZE.search(ast.unparse(node.value)):
                try:
                    evaluator.evaluate(node.value, self.model.file.site_of(node))
                except Unknown:
                    names.append(name)
        return [name for name in names if all(name != one.name for one in self.model.parameters)]

    @cached_property
    def global_options(self) -> list[str]:
        """Returns the variables, such as `opt = parser.parse_args()`, through which the constructor reads options."""
        scope = self.model.file.scope
        names = constructor_globals(self.model, indirect=True)
        return [name for name in names if any("parse_args(" in ast.unparse(one.node) for one in scope.chain(name))]

    def evaluator(self, records: list[Record]) -> Evaluator:
        return Evaluator(self._project, self._options, records)

    def user_value(self, name: str) -> tuple[str, Any]:
        """Returns the user's name and value, or raises KeyError. They may name a field without its owner."""
        is_field = all(leaf(name) != one.name for one in self.model.parameters)
        key = name if name in self._given or not is_field else leaf(name)
        return key, self._given[key]

    def unplaced(self, placed: set[str]) -> dict[str, Any]:
        return {name: value for name, value in self._given.items() if name not in placed}

    def request(self, start: Start, number: int, starts: list[Start]) -> dict[str, Any]:
        """Returns a start as the child takes it."""
        stated = {name for other in starts for name in other.origins if other.origins[name] is not DEFAULT}
        stated |= {name for other in starts for name in other.unknown}
        defaults = start.named(Source.DEFAULT)
        # Stored settings would have held a default's name if the training had set it.
        is_vouched = start.vouches_for_defaults or len(start.named(Source.STORED)) > 1
        never_set = [name for name in defaults if name not in stated] if self._match.calls else []
        vouched = start.named(Source.FILE, Source.CALL, Source.OPTION)
        vouched += [name for name in defaults if is_vouched or isinstance(start.values[name], float)]
        return {
            "number": number,
            "tier": start.tier,
            "values": start.values,
            "defaults": start.defaults,
            "unknown": list(start.unknown),
            "stated": start.named(Source.STORED, Source.FILE, Source.CALL, Source.OPTION),
            "given": start.named(Source.USER),
            "certain": [*start.named(Source.USER, Source.STORED), *(n for n in never_set if not is_head_count(n))],
            "vouched": vouched,
        }


class _Filler:
    """Fills one start, parameter by parameter."""

    def __init__(self, proposer: Proposer, records: list[Record], start: Start, *, takes_options: bool = False) -> None:
        self._proposer = proposer
        self._project = proposer.model.project
        self._records = records
        self._start = start
        self._takes_options = takes_options
        self._evaluator = proposer.evaluator(records)
        self._placed: set[str] = set()

    def fill(self, caller: tuple[Site, ast.Call] | None) -> Start:
        start = self._start
        self._fill("", self._proposer.model, caller)
        for name in self._proposer.global_sizes:
            start.unknown.append(name)
            with suppress(Unknown):
                start.put(name, *self._evaluator.recorded((name,)))
                start.unknown.remove(name)
        for name in self._proposer.global_options if self._records else ():
            file = self._proposer.model.file
            self._put_settings_object(name, Parameter(name, file, file.tree))
        records = [name for name, value in start.values.items() if has_mark(value, RECORD) and "." not in name]
        for name, value in self._proposer.unplaced(self._placed).items():
            is_field = records and "." not in name and name not in self._proposer.global_sizes
            self._put(f"{records[0]}.{name}" if is_field else name, value, USER)
        start.unknown[:] = [name for name in start.unknown if start.origins.get(name) is not USER]
        return start

    def _fill(self, prefix: str, model: Model, caller: tuple[Site, ast.Call] | None) -> None:
        names = [parameter.name for parameter in model.parameters]
        near = {record: record.best_section(names, model.name) for record in self._records}
        passed = self._passed(model, caller) if caller else {}
        is_open = caller is None or (None in passed.values() and "**" in passed)
        for parameter in model.parameters:
            name = prefix + parameter.name
            self._put_default(name, parameter)
            found = passed.get(parameter.name)
            if found is None and (is_open or parameter.name in passed):
                with suppress(Unknown):
                    found = self._by_name(parameter, near)
            with suppress(Unknown):  # The checkpoint knows better than a call, which may have been edited since.
                recorded = self._evaluator.recorded((parameter.name,), near)
                is_scalar = not isinstance(recorded[0], dict) and not (found and isinstance(found[0], Instance))
                found = recorded if recorded[1].source is Source.STORED and is_scalar and not prefix else found
            given = None
            with suppress(KeyError):
                key, value = self._proposer.user_value(name)
                self._placed.add(key)
                given = value, USER
            is_needed = parameter.default is None or parameter.name in passed
            if given and not isinstance(given[0], dict):
                self._put_argument(name, parameter, *given)
            elif found or given:
                for value, origin in filter(None, (found, given)):
                    self._put_argument(name, parameter, value, origin)
            elif not (is_needed and self._put_settings_object(name, parameter)):
                if is_needed or (caller and is_open and not any(near.values())):
                    self._start.unknown.append(name)
        for key, found in passed.items():  # The constructor takes these through **kwargs.
            if key not in names and found and not isinstance(found[0], Instance):
                self._put(prefix + key, *found)

    def _passed(self, model: Model, caller: tuple[Site, ast.Call]) -> dict[str, tuple[Any, Origin] | None]:
        """Evaluates a call's arguments. An unknown one is None, and an unknown `**settings` has the name `**`."""
        site, call = caller
        where = f"{self._project.relative(site.file.path)} line {site.line}"
        here = Origin(Source.CALL, where, site.file.path, site.line)
        passed: dict[str, tuple[Any, Origin] | None] = {}
        for name, node in given_in(call, model.parameters).items():
            passed[name] = None
            with suppress(Unknown):
                value, origin = self._evaluator.evaluate(node, site)
                passed[name] = value, origin or here
        if has_spread(call):
            passed["**"] = None
            with suppress(Unknown, StopIteration):
                value, origin = self._evaluator.evaluate(next(k.value for k in call.keywords if not k.arg), site)
                if isinstance(value, dict):
                    passed = {key: (inner, origin or here) for key, inner in value.items()} | passed
                    del passed["**"]
        return passed

    def _by_name(self, parameter: Parameter, near: dict[Record, Any]) -> tuple[Any, Origin]:
        with suppress(Unknown):
            return self._evaluator.recorded((parameter.name,), near)
        if not self._takes_options:
            raise Unknown
        return self._evaluator.option(parameter.name, parameter.file)

    def _put_default(self, name: str, parameter: Parameter) -> None:
        if parameter.default is not None:
            value: Any = {CODE: ast.unparse(parameter.default), FILE: parameter.file.path}
            with suppress(Unknown):
                site = Site(parameter.file, getattr(parameter.function, "lineno", 0))
                known = self._proposer.evaluator([]).evaluate(parameter.default, site)[0]
                value = value if isinstance(known, Instance) else known
            self._start.defaults[name] = value
            self._start.put(name, value, DEFAULT)

    def _put_argument(self, name: str, parameter: Parameter, value: Any, origin: Origin) -> None:
        if isinstance(value, Instance):
            if name.count(".") < DEEPEST:
                self._start.put(name, {MAKE: value.model.name, FILE: value.model.file.path}, origin)
                self._fill(f"{name}.", value.model, (value.site, value.call))
            return
        if _is_section(value) and name not in self._start.named(Source.CALL):
            self._put_settings_object(name, parameter, is_chosen=True)
        self._put(name, self._as_code(value, name, parameter) if isinstance(value, str) else value, origin)

    def _put(self, name: str, value: Any, origin: Origin) -> None:
        if name in self._start.unknown:
            self._start.unknown.remove(name)
        if not _is_section(value):
            self._start.put(name, value, origin)
            return
        is_made = has_mark(self._start.values.get(name), MAKE)
        if not is_made:
            self._start.put(name, {RECORD: "both"}, origin)
        for key, inner in value.items():
            full = f"{name}.{key}"
            is_declared = not is_made or full in self._start.values or full in self._start.unknown
            if is_declared and self._start.origins.get(full) is not USER:
                self._put(full, inner, origin)

    def _as_code(self, text: str, name: str, parameter: Parameter) -> Any:
        """Returns the class that text such as "nn.GELU" stands for, unless the parameter takes text."""
        if isinstance(self._start.defaults.get(name), str) or not re.fullmatch(r"[A-Za-z_][\w.]*\w(\(\))?", text):
            return text
        if text.startswith("torch.") and _LAYER_NAME.fullmatch(text.removesuffix("()")):
            return {CODE: text, FILE: None}
        with suppress(SyntaxError):
            meaning = self._project.meaning(parameter.file, ast.parse(text.removesuffix("()"), mode="eval").body)
            is_used_as_text = re.search(rf"\b{parameter.name}\b *(==|in|\])", parameter.file.text)
            is_own = isinstance(meaning, Symbol) and isinstance(meaning.node, ast.ClassDef) and not is_used_as_text
            # The text may come from a checkpoint, so it can name only a layer.
            is_own = is_own and isinstance(meaning, Symbol) and model_of(self._project, meaning).is_model
            if is_own or (isinstance(meaning, str) and "." in text and _LAYER_NAME.fullmatch(meaning)):
                return {CODE: text, FILE: parameter.file.path}
        return text

    def _put_settings_object(self, name: str, parameter: Parameter, *, is_chosen: bool = False) -> bool:
        """Fills a parameter that takes a dataclass, a namespace or a dict. Returns whether it is one of those."""
        start = self._start
        kind = self._project.meaning(parameter.file, parameter.annotation) if parameter.annotation else None
        if isinstance(kind, Symbol) and isinstance(kind.node, ast.ClassDef) and name.count(".") < DEEPEST:
            model = model_of(self._project, kind)
            if model.parameters:
                start.put(name, {MAKE: model.name, FILE: model.file.path}, DEFAULT)
                self._fill(f"{name}.", model, None)
                return True
        fields = parameter.fields_read
        if is_chosen or parameter.takes_a_path or not (fields or _RECORD_NAME.search(parameter.name)):
            return False
        start.put(name, {RECORD: "both"}, DEFAULT)
        # The object is usually handed on to the blocks, which read more of it.
        words = set(re.findall(rf"\b{parameter.name}(?:\.|\[['\"])(\w+)", parameter.file.text)) | fields
        for word in sorted(words) if self._records else ():
            with suppress(Unknown):
                self._put(f"{name}.{word}", *self._evaluator.option(word, parameter.file))
        for record in reversed(self._records):
            route = record.best_section(fields or words or re.findall(r"\w+", parameter.file.text))
            for key, value in dict(record.sections)[route].items() if route is not None else ():
                if key.isidentifier():
                    self._put(f"{name}.{key}", value, origin_in(record, ".".join((*(route or ()), key))))
        return True


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(str(key).isidentifier() for key in value)
