"""Solves a model's sizes from the checkpoint's shapes, by changing one setting at a time and building again."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from typing import Any, Callable, Iterator

from ..user_code.settings import MAKE, RECORD, has_mark, leaf
from .first_values import HARMLESS, is_head_count
from .trials import WRONG_AXIS, Builder, OutOfTime, Trial

MOST_SWEEPS = 10
LARGEST_SIZE = 1 << 22
MOST_LISTS = 40


class Solver:
    def __init__(self, builder: Builder, start: dict[str, Any], trial: Trial) -> None:
        self._builder = builder
        self._start = start
        self.best = trial

    def solve(self, *, corrects: bool) -> Trial:
        """Returns the nearest trial. Only the unknown settings move, unless it `corrects` the stated ones too."""
        unknown = self._start["unknown"]
        with contextlib.suppress(OutOfTime):
            self._sweep(unknown)
            if corrects:
                # A default is more likely to have changed than a value that a file or a call states.
                others = sorted(self.best.settings, key=lambda name: name in self._start["stated"])
                self._sweep([*unknown, *(name for name in others if name not in unknown)])
                self._restore()
        return self.best

    def _sweep(self, names: list[str]) -> None:
        free = [name for name in names if name not in self._start["given"] and not HARMLESS.search(leaf(name))]
        # A size that only comes nearer may hide the one change that would have been exact, so that is tried last.
        least_gain = WRONG_AXIS / 2
        for _ in range(MOST_SWEEPS):
            before = self.best
            for name in free:
                earlier = self.best
                if not earlier.fits and is_read(earlier, name):
                    self._improve(name)
                if earlier.distance - self.best.distance < least_gain:
                    self.best = earlier
            if self.best.fits or (self.best is before and not least_gain):
                return
            least_gain = 0 if self.best is before else WRONG_AXIS / 2

    def _restore(self) -> None:
        """Takes back each change that the fit turns out not to need."""
        for name, value in self._start["values"].items():
            if self.best.settings[name] != value:
                trial = self._builder.build({**self.best.settings, name: value}, self._start["defaults"])
                if trial.distance <= self.best.distance:
                    self.best = trial

    def _improve(self, name: str) -> None:
        value = self.best.settings[name]
        if isinstance(value, bool):
            self._try(name, not value)
        elif isinstance(value, (int, float)):
            self._solve_number(lambda number: self._try(name, number), value)
        elif isinstance(value, (list, tuple)) and all(type(item) is int for item in value):
            self._solve_list(name)
        elif value is None:
            self._try(name, True)
            for size in self._wanted_sizes()[:3]:
                self._try(name, size)
        if not has_mark(value, MAKE, RECORD):
            for option in self._builder.candidate["options"].get(leaf(name), ()):
                if not self.best.fits:
                    self._try(name, option)

    def _try(self, name: str, value: Any) -> Trial:
        settings = {**self.best.settings, name: value}
        trial = self._builder.build(settings, self._start["defaults"])
        heads = [key for key in settings if is_head_count(key) and type(settings[key]) is int and key != name]
        heads = [key for key in heads if key not in self._start["given"]]
        if trial.error and heads:  # The new width may not be a multiple of the old head count.
            trial = self._builder.build({**settings, **dict.fromkeys(heads, 1)}, self._start["defaults"])
        # A model with no blocks at all has few wrong keys, and is still a dead end.
        is_emptied = value == 0 and len(trial.unexpected) > len(self.best.unexpected)
        if trial.distance < self.best.distance and not is_emptied:
            self.best = trial
        return trial

    def _solve_number(self, attempt: Callable[[Any], Trial], value: Any) -> None:
        base = self.best
        for other in (value * 2 or 1, value + 1, value - 1):
            probe = attempt(other)
            if probe.error is None:
                break
        if probe.error or self.best.fits:
            return
        if len(probe.layout) != len(base.layout):
            self._solve_count(attempt, value, base, other, probe)
        moved = [
            (key, axis)
            for key in base.mismatched
            if len(probe.layout.get(key, ())) == len(base.layout[key]) == len(base.wanted[key])
            for axis, size in enumerate(base.layout[key])
            if size not in (probe.layout[key][axis], base.wanted[key][axis])
        ]
        votes: Counter[Any] = Counter()
        for key, axis in moved:
            sizes = base.layout[key][axis], probe.layout[key][axis], base.wanted[key][axis]
            votes.update(set(_extrapolated(value, other, *sizes)))
        reached = self.best
        for number, _ in votes.most_common(4):
            if not self.best.fits:
                attempt(number)
        if moved and type(value) is int:
            key, axis = moved[0]
            if self.best is reached or (key in self.best.mismatched and len(self.best.mismatched) < 3):
                is_rising = (probe.layout[key][axis] > base.layout[key][axis]) == (other > value)
                self._bisect(attempt, value, key, axis, is_rising=is_rising)

    def _solve_count(self, attempt: Callable[[Any], Trial], value: Any, base: Trial, other: Any, probe: Trial) -> None:
        """Solves a setting that counts blocks, from the number of keys or from their highest index."""
        keys_a_step = (len(probe.layout) - len(base.layout)) / (other - value)
        by_keys = round(value + (len(base.wanted) - len(base.layout)) / keys_a_step)
        indices = {int(part) + 1 for key in base.wanted for part in key.split(".") if part.isdecimal()}
        for count in (by_keys, *sorted(indices, reverse=True)[:3], by_keys - 1, by_keys + 1, 1, 2, 3):
            if 0 <= count <= len(base.wanted) and not self.best.fits:
                attempt(count)

    def _bisect(self, attempt: Callable[[Any], Trial], value: int, key: str, axis: int, *, is_rising: bool) -> None:
        """Finds a size that enters through rounding, as an image's side does after strides and pooling."""
        wanted = self.best.wanted[key][axis]
        low, high = 0, None
        for _ in range(24):
            shape = attempt(value).layout.get(key, ())
            if len(shape) > axis and shape[axis] == wanted:
                return
            if len(shape) <= axis or (shape[axis] < wanted) == is_rising:
                low = value
            else:
                high = value
            value = max(value * 2, 1) if high is None else (low + high) // 2
            if value == low or value > 4096:
                return

    def _solve_list(self, name: str) -> None:
        kind = type(self.best.settings[name])
        if self.best.missing or self.best.unexpected or name in self._start["unknown"]:
            for sizes in self._likely_lists(self.best.settings[name]):
                if not self.best.fits:
                    self._try(name, kind(sizes))
        for index in range(len(self.best.settings[name])):

            def attempt(number: int, index: int = index) -> Trial:
                items = list(self.best.settings[name])
                items[index] = number
                return self._try(name, kind(items))

            if not self.best.fits:
                self._solve_number(attempt, self.best.settings[name][index])

    def _likely_lists(self, current: Any) -> list[list[int]]:
        """Returns lists to try.

        A list of widths is usually a stretch of the widths of the checkpoint's layers, in order.
        """
        matrices = [shape for shape in self.best.wanted.values() if len(shape) > 1]
        widths = [shape[1] for shape in matrices[:1]] + [shape[0] for shape in matrices]
        stretches = [widths[first : len(widths) - cut] for first in (1, 0, 2) for cut in (1, 0, 2, 3)]
        resized = [[*current, *current[-1:] * length][:length] for length in range(1, 9)]
        return [sizes for sizes in (*stretches, *resized) if 0 < len(sizes) <= MOST_LISTS]

    def _wanted_sizes(self) -> list[int]:
        keys = (*self.best.mismatched, *self.best.unexpected)
        return [size for size, _ in Counter(size for key in keys for size in self.best.wanted[key][:2]).most_common()]


def is_read(trial: Trial, name: str) -> bool:
    """Returns whether the constructor read a setting.

    A settings object often holds a hundred options, of which the model reads ten.
    """
    owner = name.rpartition(".")[0]
    if not owner:
        return True
    return is_read(trial, owner) and (name in trial.usage.read or not has_mark(trial.settings.get(owner), RECORD))


def _extrapolated(value: Any, other: Any, size: int, other_size: int, wanted: int) -> Iterator[Any]:
    """Yields the values that give the wanted size, if the size is linear in the setting or is a power of it."""
    estimates = [value + (wanted - size) * (other - value) / (other_size - size)]
    if min(value, other, size, other_size, wanted) > 0:
        power = math.log(other_size / size) / math.log(other / value)
        if abs(power) > 0.2:
            estimates.append(value * (wanted / size) ** (1 / power))
    for estimate in estimates:
        if 0 <= estimate <= LARGEST_SIZE:
            yield round(estimate) if type(value) is int else round(estimate, 4)
