"""Finds the settings that the weights cannot show: other values fit the shapes too, and compute something else."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from ..user_code.settings import CODE, FILE, MAKE, RECORD, Settings, has_mark, leaf
from .behaviour import behaviour, differences
from .first_values import HARMLESS, is_head_count
from .solving import is_read
from .trials import Builder, OutOfTime, Trial, differ

HEAD_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 40, 64)
USUAL_HEAD_COUNTS = (8, 4, 12, 16, 6, 2)
_ACTIVATIONS = ("ReLU", "GELU", "SiLU", "Tanh", "LeakyReLU", "ELU")
_FUNCTIONS = ("relu", "gelu", "silu", "tanh", "leaky_relu", "elu")


class Doubts:
    """Tries other values for each setting of a fitting trial that nothing vouches for."""

    def __init__(self, builder: Builder, start: dict[str, Any], trial: Trial, pickled: dict[str, Any]) -> None:
        self._builder = builder
        self._start = start
        self._pickled = pickled
        self.trial = trial
        self.choices: dict[str, list[Any]] = {}  # Each guess has the values that fit.
        self.shown: dict[str, str] = {}  # Each setting that the shapes decide has a key that shows it.
        self.inert: list[str] = []  # Other values of these leave the outputs as they are.
        self.recorded: list[str] = []  # A pickled model's own layers decide these.

    def examine(self, suspects: list[str], seen: dict[str, list[Any]]) -> None:
        """Tests each suspect setting. `seen` holds the values that other fitting calls and settings files give."""
        suspects = [name for name in suspects if is_read(self.trial, name) and not HARMLESS.search(leaf(name))]
        suspects = [name for name in suspects if not has_mark(self.trial.settings[name], MAKE, RECORD)]
        waiting = sorted(suspects, key=lambda name: not is_head_count(name))
        with contextlib.suppress(OutOfTime):
            while waiting:
                self._examine(waiting[0], suspects, seen.get(waiting[0], []))
                waiting.pop(0)
        # A setting that there was no time to test is not known to be right.
        self.choices.update({name: [self.trial.settings[name]] for name in waiting})

    def _examine(self, name: str, suspects: list[str], seen: list[Any]) -> None:
        value = self.trial.settings[name]
        usual = behaviour(self.trial.model)
        others: list[Trial] = []
        alternatives = _distinct([*seen, *self._alternatives(name, value)], value)
        if not alternatives and name in self._start["unknown"] and name not in self._start["values"]:
            self.choices[name] = [value]  # It was made up, and no other value is known to compare it with.
        for other in alternatives:
            trial = self._build({name: other})
            if not self._has_same_layout(trial):
                self._note_shown(name, trial)
                trial = next(filter(self._has_same_layout, self._compensated(name, other, suspects)), trial)
            if self._has_same_layout(trial) and behaviour(trial.model) != usual:
                others.append(trial)
            elif self._has_same_layout(trial) and name not in self.shown:
                self.inert.append(name)
        if not others:
            return
        self.shown.pop(name, None)
        fitting = [self.trial, *others]
        if self._pickled:
            counts = [len(differences(trial.model, self._pickled)) for trial in fitting]
            fitting = [trial for trial, count in zip(fitting, counts) if count == min(counts)]
        values = [trial.settings[name] for trial in fitting]
        self.trial = fitting[0]
        if len(fitting) == 1:
            self.recorded.append(name)
            return
        if is_head_count(name) and value == 1 and differ(self._start["values"].get(name), 1):
            likeliest = next((count for count in USUAL_HEAD_COUNTS if count in values), values[0])
            self.trial = fitting[values.index(likeliest)]
        self.choices[name] = sorted(values) if all(type(one) in (int, float) for one in values) else values

    def _build(self, changes: Settings) -> Trial:
        return self._builder.build({**self.trial.settings, **changes}, self._start["defaults"])

    def _has_same_layout(self, trial: Trial) -> bool:
        return trial.error is None and trial.layout == self.trial.layout

    def _note_shown(self, name: str, trial: Trial) -> None:
        if trial.error is None:
            self.shown.setdefault(name, next(iter(self._changed(trial)), ""))

    def _changed(self, trial: Trial) -> list[str]:
        return [key for key, shape in self.trial.layout.items() if trial.layout.get(key) != shape]

    def _compensated(self, name: str, other: int, suspects: list[str]) -> Iterator[Trial]:
        """Yields trials in which a second setting makes up for the first.

        Heads may show only in a product with the head size, or in a ratio with the key-value heads.
        """
        settings = self.trial.settings
        value = settings[name]
        if type(value) is not int or type(other) is not int or not value * other:
            return
        if not is_head_count(name) and other != 2 * value:
            return
        changed = self._changed(self._build({name: other}))
        for partner in suspects:
            size = settings[partner]
            is_related = "head" in f"{name} {partner}".lower() or leaf(partner) in ("d_k", "d_v", "d_kv")
            if partner == name or type(size) is not int:
                continue
            if not is_related and self._changed(self._build({partner: size * 2})) != changed:
                continue
            for scaled in (size * value / other, size * other / value, size * (value / other) ** 2):
                if scaled == int(scaled):
                    yield self._build({name: other, partner: int(scaled)})

    def _alternatives(self, name: str, value: Any) -> list[Any]:
        options = list(self._builder.candidate["options"].get(leaf(name), ()))
        if isinstance(value, bool):
            return [not value]
        if type(value) is int:
            return list(HEAD_COUNTS) if is_head_count(name) else [*options, value * 2 or 1, value + 1, value // 2 or 1]
        if isinstance(value, float):
            return [*options, value * 2 or 0.5]
        if isinstance(value, (list, tuple)) and value and all(type(item) is int for item in value):
            return [*options, type(value)(item * 2 for item in value), type(value)([*value[:-1], value[-1] + 1])]
        if has_mark(value, CODE):
            return [*options, *_other_activations(value[CODE])]
        if isinstance(value, str) and value.lower() in _FUNCTIONS:
            return options or list(_FUNCTIONS[:2])
        return options or (list(_ACTIVATIONS[:3]) if value in _ACTIVATIONS else [])


def _other_activations(text: str) -> list[Any]:
    name, bracket, _ = text.rpartition("nn.")[2].rpartition("F.")[2].partition("(")
    name = name.rpartition(".")[2]
    if name in _ACTIVATIONS:
        texts = [f"torch.nn.{other}{'()' if bracket else ''}" for other in _ACTIVATIONS if other != name]
    else:
        texts = [f"torch.nn.functional.{other}" for other in _FUNCTIONS if other != name and name in _FUNCTIONS]
    return [{CODE: text, FILE: None} for text in texts]


def _distinct(values: list[Any], current: Any) -> list[Any]:
    return [value for value in {repr(value): value for value in values}.values() if differ(value, current)]
