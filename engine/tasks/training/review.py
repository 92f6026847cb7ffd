"""Judges a training run as a whole: where it broke, which save is best, and which one to go on from."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Refusal
from ...base.frozen import frozen
from ...base.outcomes import outcome_of
from ...base.wording import counted, figure, in_words
from ...core.names import natural_order
from ...formats.opening import open_checkpoint
from ...stats.fingerprints import digest_of, find_copies
from ...stats.training import lower_is_better
from ..checkpoint_paths import distinct_names
from .saves import Health, Save
from .series import Clock, Copies, clock_of, positions_of, split_into_runs

_HELD_OUT = re.compile(r"val|dev|test", re.I)
_RUNNING_BEST = re.compile(r"best|max|min", re.I)


@frozen(eq=False)
class TrainingRun:
    saves: Sequence[Save]  # The earliest comes first. Saves with no position come before all others.
    clock: Clock | None
    positions: dict[Save, float]
    originals: dict[Save, Save]  # This leads from each copy to the save that stands for its weights.
    names: dict[Path, str]
    chosen_metric: str = ""  # The user wants the saves ranked by this.

    @cached_property
    def folder(self) -> Path:
        return Path(os.path.commonpath([os.path.abspath(save.path) for save in self.saves]))

    @cached_property
    def name(self) -> str:
        """Names the run by its folder, and by the words that the names of its numbered saves start with."""
        numbered = [save for save in self.timeline if Clock.NUMBER.read(save) is not None] or self.timeline
        first, last = (re.findall(r"[^\W_]+|.", save.path.name) for save in (numbered[0], numbered[-1]))
        shared = takewhile(lambda words: words[0] == words[1], zip(first, last, strict=False))
        stem = "".join(word for word, _ in shared).rstrip("_-=. ")
        return f"{self.folder.name}/{stem}" if re.search(r"\d", stem) else self.folder.name

    @cached_property
    def timeline(self) -> list[Save]:
        """Lists each state of the weights once. Where the run has a clock, a file with no place on it is left out."""
        placed = [save for save in self.saves if not self.clock or save in self.positions]
        return [save for save in placed if save not in self.originals]

    @cached_property
    def is_checked(self) -> bool:
        return all(save.health is not Health.UNCHECKED for save in self.saves)

    @cached_property
    def last_good(self) -> Save | None:
        return next((save for save in reversed(self.timeline) if save.health.is_good), None)

    @cached_property
    def resume_from(self) -> Save | None:
        """Returns the last good save that has its optimizer's state, or the last good one if none has."""
        resumable = (save for save in reversed(self.timeline) if save.health.is_good and save.training_state)
        return next(resumable, self.last_good)

    @cached_property
    def first_broken(self) -> Save | None:
        """Returns the save in which NaN first appears, if no good save follows it."""
        start = self.timeline.index(self.last_good) + 1 if self.last_good else 0
        return next((save for save in self.timeline[start:] if save.health.has_nan), None)

    @cached_property
    def metrics(self) -> list[str]:
        """Lists the metrics that two saves or more record. The first one decides which save is best."""
        counts = Counter(name for save in self.timeline for name in save.training.metrics)

        def flaws(name: str) -> tuple[bool, ...]:
            is_held_out = bool(_HELD_OUT.search(name))
            is_rare = 2 * counts[name] < max(counts.values())
            # A bare "loss" is mostly that of the last training batch.
            is_of_training = "train" in name.lower() or (lower_is_better(name) and not is_held_out)
            return is_rare, is_of_training, bool(_RUNNING_BEST.search(name)), not is_held_out, lower_is_better(name)

        ranked = sorted((name for name in counts if counts[name] > 1), key=flaws)
        return sorted(ranked, key=lambda name: name != self.chosen_metric)

    @cached_property
    def best(self) -> Save | None:
        return next(iter(self.ranking(self.metrics[0])), None) if self.metrics else None

    def ranking(self, metric: str) -> list[Save]:
        """Lists the good saves from best to worst. The earlier wins a tie, since a running best stays the same."""
        scores = {save: save.training.metrics.get(metric, math.nan) for save in self.timeline if save.health.is_good}
        scored = [save for save, score in scores.items() if math.isfinite(score)]
        return sorted(scored, key=scores.__getitem__, reverse=not lower_is_better(metric))

    def moment(self, save: Save) -> str:
        """Names a save by its place in the run, such as "epoch 32", or else by its file."""
        if self.clock and self.clock is not Clock.NUMBER and save in self.positions:
            return f"{self.clock.value} {self.positions[save]:.10g}"
        return self.names[save.path]

    def moments(self, saves: Sequence[Save], most: int = 4) -> str:
        """Names several saves, such as "epochs 25, 27 and 29"."""
        prefix, names = "", [self.moment(save) for save in saves]
        if self.clock and self.clock is not Clock.NUMBER and all(save in self.positions for save in saves):
            names = [f"{position:.10g}" for position in sorted({self.positions[save] for save in saves})]
            prefix = f"{self.clock.value}{'s' if len(names) > 1 else ''} "
        if len(names) > most:
            names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
        return prefix + in_words(names)

    @cached_property
    def headline(self) -> str:
        counts = Counter(save.health for save in self.saves)
        total = counted(len(self.saves), "save")
        with_nan = sum(count for health, count in counts.items() if health.has_nan)
        bad = sum(count for health, count in counts.items() if health.is_bad)
        holding = f"{with_nan:,} of {total} {'holds' if with_nan == 1 else 'hold'} NaN"
        if unchecked := counts[Health.UNCHECKED]:
            found = f", and {bad:,} cannot be used" if bad else ""
            return f"{len(self.saves) - unchecked:,} of {total} checked so far{found}"
        if self.first_broken and self.last_good and self.clock:
            return f"Training broke at {self.moment(self.first_broken)}: {holding}"
        if bad:
            return holding if bad == with_nan else f"{bad:,} of {total} cannot be used"
        return "Both saves are good" if len(self.saves) == 2 else f"All {total} are good"

    @cached_property
    def detail(self) -> str:
        if not self.is_checked:
            return "The best and the last good save are named once every save has been checked."
        if not self.last_good:
            return "No save of this run is good."
        sentences = [f"The last good save is {self.moment(self.last_good)}."]
        if not self.clock:
            sentences = [f"No counter orders these files. The newest good one is {self.moment(self.last_good)}."]
        if self.best:
            score = figure(self.best.training.metrics[self.metrics[0]])
            sentences.append(f"The best is {self.moment(self.best)}, with {self.metrics[0]} {score}.")
        others = [save for save in self.saves if save.health.is_bad and not save.health.has_nan]
        if others and self.first_broken:
            sentences.append(f"{counted(len(others), 'other save')} cannot be used either.")
        return " ".join(sentences)


@frozen(eq=False)
class Review:
    """Holds the training runs among some checkpoints. A file that belongs to no run is in `saves` alone."""

    saves: Sequence[Save]
    runs: Sequence[TrainingRun]
    copies: Copies  # This lists, for each save, the others that hold the same weights.
    names: dict[Path, str]

    @cached_property
    def run_of(self) -> dict[Save, TrainingRun]:
        return {save: run for run in self.runs for save in run.saves}

    @property
    def headline(self) -> str:
        total = counted(len(self.saves), "file")
        if bad := sum(save.health.is_bad for save in self.saves):
            return f"{bad:,} of {total} cannot be used"
        if fixable := sum(save.health is Health.FIXABLE for save in self.saves):
            return f"{fixable:,} of {total} {'needs' if fixable == 1 else 'need'} a safe fix"
        return f"No errors in {total}"

    def ranked_by(self, metric: str) -> "Review":
        """Returns the review with this metric deciding the best save of each run that records it."""
        if not metric:
            return self
        recorded = dict.fromkeys(name for run in self.runs for name in run.metrics)
        if metric not in recorded:
            detail = f"They record {in_words(list(recorded)) or 'none'}."
            raise BadRequest.of("bad-request", f"The saves record no metric named {metric}", detail)
        return replace(self, runs=[replace(run, chosen_metric=metric) for run in self.runs])

    def original_of(self, save: Save) -> Save | None:
        """Returns the save of the same run that this one is a copy of."""
        return self.run_of[save].originals.get(save) if save in self.run_of else None

    def roles_of(self, save: Save) -> list[str]:
        """Lists what a save is to its run: best, last-good, resume-from or first-broken."""
        run = self.run_of.get(save)
        if not run or not run.is_checked:
            return []
        roles = {"best": run.best, "last-good": run.last_good, "resume-from": run.resume_from}
        return [role for role, holder in (roles | {"first-broken": run.first_broken}).items() if holder is save]

    def to_json(self, save: Save) -> dict[str, Any]:
        copies = [str(twin.path) for twin in self.copies.get(save, ())]
        return {"same_weights_as": copies, "roles": self.roles_of(save)}


def digest_on_disk(save: Save) -> bytes | None:
    """Opens a save again to read all of its weights. Returns None if it can no longer be read."""
    digest = outcome_of(lambda: digest_of(open_checkpoint(save.path)))
    return None if isinstance(digest, Refusal) else digest


def review(saves: Sequence[Save], digest: Callable[[Save], bytes | None] = digest_on_disk) -> Review:
    groups = find_copies({save: save.fingerprint for save in saves}, digest)
    copies = {save: [other for other in group if other is not save] for group in groups for save in group}
    names = distinct_names(save.path for save in saves)
    runs = [_run_of(members, copies, names) for members in split_into_runs(saves, copies)]
    return Review(saves, runs, copies, names)


def _run_of(saves: Sequence[Save], copies: Copies, names: dict[Path, str]) -> TrainingRun:
    clock = clock_of(saves)
    positions = positions_of(saves, clock, copies) if clock else {}

    def when(save: Save) -> tuple[Any, ...]:
        place = (positions.get(save, -1), save.training.step or 0) if clock else (save.modified,)
        return *place, natural_order(str(save.path))

    ordered = sorted(saves, key=when)
    return TrainingRun(ordered, clock, positions, _originals(ordered, positions, copies), names)


def _originals(saves: Sequence[Save], positions: dict[Save, float], copies: Copies) -> dict[Save, Save]:
    """Leads from each copy to the save that stands for it.

    Numbered saves of different moments each stand for themselves, even if nothing changed between them, as
    happens once every weight is NaN.
    """

    def is_numbered(save: Save) -> bool:
        return Clock.NUMBER.read(save) is not None and save in positions

    def claim(save: Save) -> tuple[bool | int, ...]:
        """A numbered save comes before last.pth, which is written over."""
        return save.health.is_good, save.training_state > 0, is_numbered(save), -len(save.path.name)

    originals: dict[Save, Save] = {}
    standing: set[Save] = set()
    for save in sorted(saves, key=claim, reverse=True):
        twins = [twin for twin in copies.get(save, ()) if twin in standing]
        at_its_moment = [twin for twin in twins if positions.get(twin) == positions.get(save)]
        if candidates := at_its_moment or ([] if is_numbered(save) else twins):
            originals[save] = candidates[0]
        else:
            standing.add(save)
    return originals
