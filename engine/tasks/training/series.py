"""Sorts saves into their training runs, and finds the counter by which a run's saves are ordered."""

import operator
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import takewhile

from .saves import Save

_NUMBER = re.compile(r"\d+\.\d+(?:e-?\d+)?|\d+|(?<![a-z])nan(?![a-z])")
_INTEGER = re.compile(r"(?<!\d)(?<!\d\.)\d{1,15}(?!\.?\d)")
Copies = Mapping[Save, Sequence[Save]]


class Clock(Enum):
    """Names what the saves of a run are counted by."""

    EPOCH = "epoch"
    STEP = "step"
    NUMBER = "save"  # The only counter is a number in the file's name.

    def read(self, save: Save) -> float | None:
        if self is Clock.EPOCH:
            return save.training.epoch
        if self is Clock.STEP:
            return save.training.step
        number = _last_integer(save)
        return int(number[0]) if number else None


def clock_of(saves: Sequence[Save]) -> Clock | None:
    """Returns the counter that tells most of the saves apart, or None if no counter tells two apart."""
    readings = {clock: len(set(_readings(saves, clock).values())) for clock in Clock}
    recorded = max(Clock.EPOCH, Clock.STEP, key=readings.__getitem__)
    # A number in a name may be anything, such as a seed, so it serves only where the files record too little.
    if readings[recorded] > 1 and 2 * readings[recorded] > readings[Clock.NUMBER]:
        return recorded
    return Clock.NUMBER if readings[Clock.NUMBER] > 1 else None


def positions_of(saves: Sequence[Save], clock: Clock, copies: Copies) -> dict[Save, float]:
    """Places each save on the clock. A copy that records nothing, such as a bare best.pth, takes its twin's place."""
    own = _readings(saves, clock)
    positions = {}
    for save in saves:
        if known := [own[one] for one in (save, *copies.get(save, ())) if one in own]:
            positions[save] = known[0]
    return positions


def split_into_runs(saves: Sequence[Save], copies: Copies) -> list[list[Save]]:
    """Saves whose paths differ only in their counters are one run. Any other joins the nearest run of its model."""
    families: dict[str, list[Save]] = {}
    for save in saves:
        families.setdefault(_family(save), []).append(save)
    runs: list[list[Save]] = []
    for family in sorted(families.values(), key=len, reverse=True):
        if len(family) > 1:
            if earlier := next((run for run in runs if _continues(run, family, copies)), None):
                earlier += family
            else:
                runs.append(list(family))
    run_of = {save: run for run in runs for save in run}
    loose: dict[bytes | None, list[Save]] = {}
    for save in saves:
        if save in run_of:
            continue
        twins = [run_of[twin] for twin in copies.get(save, ()) if twin in run_of]
        if fitting := twins or [run for run in runs if save.layout in (None, _layout(run))]:
            max(fitting, key=lambda run: _shared_length(save, run[0])).append(save)
        else:
            loose.setdefault(save.layout, []).append(save)
    unread = loose.pop(None, [])
    if len(loose) == 1:  # Among files of one model, a file that cannot be read was most likely another save of it.
        next(iter(loose.values())).extend(unread)
    return [run for run in (*runs, *loose.values()) if len(run) > 1]


def _readings(saves: Sequence[Save], clock: Clock) -> dict[Save, float]:
    if clock is Clock.NUMBER:  # The 18 of a lone resnet18.pth is no counter.
        families = {save: _family(save) for save in saves}
        sizes = Counter(families.values())
        saves = [save for save in saves if sizes[families[save]] > 1]
    return {save: reading for save in saves if (reading := clock.read(save)) is not None}


def _continues(run: Sequence[Save], family: Sequence[Save], copies: Copies) -> bool:
    """Two families are one run if they hold one model, and never have different weights at the same moment."""
    if _layout(family) not in (None, _layout(run)):
        return False
    clock = clock_of([*run, *family])
    if not clock:
        return False
    taken = {clock.read(save): save for save in run}
    rivals = ((save, taken[reading]) for save in family if (reading := clock.read(save)) in taken)
    return all(other in copies.get(save, ()) for save, other in rivals)


def _shared_length(first: Save, second: Save) -> int:
    """Counts the characters that two paths start with alike, so that seed41_best.pt is near seed41_epoch3.pt."""
    return sum(takewhile(bool, map(operator.eq, str(first.path), str(second.path))))


def _layout(saves: Sequence[Save]) -> bytes | None:
    return next((save.layout for save in saves if save.layout), None)


def _last_integer(save: Save) -> re.Match[str] | None:
    name = save.path.name
    end = len(save.path.stem) if save.path.suffix[1:2].isalpha() else len(name)  # The 5 of .h5 is no counter.
    return next(reversed(list(_INTEGER.finditer(name, 0, end))), None)


def _family(save: Save) -> str:
    """Returns the path without its counters and scores. Other numbers stay, since seed41 and seed42 are two runs."""
    name = save.path.name
    recorded = [number for number in (save.training.epoch, save.training.step) if number is not None]
    if not recorded and (number := _last_integer(save)):
        name = f"{name[: number.start()]}#{name[number.end() :]}"
    text = f"{save.path.parent.name}/{name}"
    for found in reversed(list(_NUMBER.finditer(text))):
        if found[0].isdigit():
            # Scripts often count from 0 in the file and from 1 in its name, or the other way round.
            counters = [counter for counter in recorded if abs(counter - float(found[0])) <= 1]
            if not counters or (found.start() < len(save.path.parent.name) and "#" in text):
                continue
            recorded.remove(counters[-1])
        text = f"{text[: found.start()]}#{text[found.end() :]}"
    return f"{save.path.parent.parent}/{text}"
