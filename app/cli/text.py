"""Results as a terminal shows them. Names from a file pass through `printable`."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...engine.base.findings import Finding
from ...engine.base.verdict import MARKS, headline, worst
from ...engine.base.wording import counted, figure, printable, shape_text, short_list

if TYPE_CHECKING:  # a command imports only the task that it runs
    from ...engine.core.lineage import LeftOut
    from ...engine.targets.identify import Candidate
    from ...engine.tasks.fixing.fixes import Repair
    from ...engine.tasks.fixing.run_results import RunResult

MOST_EVIDENCE = 12


def wrapped(paragraph: str) -> Iterator[str]:
    width = min(shutil.get_terminal_size().columns, 110) - 2
    lines = textwrap.wrap(printable(paragraph), width, break_long_words=False, break_on_hyphens=False)
    return (f"  {line}" for line in lines)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    cells = [header, *(row if "".join(row).isprintable() else list(map(printable, row)) for row in rows)]
    widths = [min(max(map(len, column)), 80) for column in zip(*cells, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def findings(found: Sequence[Finding]) -> Iterator[str]:
    for finding in found:
        yield ""
        yield printable(f"{MARKS[finding.severity]} {finding.heading}  [{finding.severity}: {finding.code}]")
        yield from wrapped(f"{finding.detail} {finding.hint}".strip())
        if finding.symptom:
            yield from wrapped(f"You would see: {finding.symptom}")
        if (fix := finding.fix) and fix.safety == "safe":
            yield from wrapped(f"Safe fix: {fix.title}.")
        elif fix:
            yield from wrapped(f"Fix, for review: {fix.title} ({fix.cost}). Apply it with --accept {finding.code}")
            yield from (f"    {printable(line)}" for line in fix.evidence[:MOST_EVIDENCE])
            if len(fix.evidence) > MOST_EVIDENCE:
                yield f"    … {len(fix.evidence) - MOST_EVIDENCE:,} more, which --json lists"


def diagnosis(path: Path, facts: str, found: Sequence[Finding], candidates: Sequence[Candidate]) -> Iterator[str]:
    yield printable(f"{MARKS[worst(found)]} {path}: {headline(found)}")
    yield f"  {facts}"
    if best := [candidate.label for candidate in candidates if candidate.rank == 1 and candidate.fits]:
        yield from wrapped(f"Looks like: {short_list(best)}")
    # Only a model of the user's code has a verdict, and only its arguments come from many places.
    if candidates and candidates[0].verdict:
        yield from (printable(f"    {one.name} = {one.value!r}  ({one.origin})") for one in candidates[0].arguments)
    yield from findings(found)
    yield ""


def refusal(found: Sequence[Finding], path: Path | None) -> Iterator[str]:
    yield printable(f"Stopped{f' on {path}' if path else ''}.")
    yield from findings([f for f in found if f.severity != "info" and not f.is_safe_to_fix] or found)


def repair(result: Repair) -> Iterator[str]:
    yield from _repair(result)
    yield from findings(result.notices)


def _repair(result: Repair) -> Iterator[str]:
    for finding in result.applied:
        yield printable(f"✔ {finding.fix.title if finding.fix else ''}: {finding.heading}")
        if finding.is_caveat:
            yield from wrapped(f"{finding.detail} {finding.hint}".strip())
    yield from findings([f for f in result.diagnosis.findings if f not in result.applied and f.severity == "warning"])
    yield from left_out(result.left_out)
    if not (export := result.export):
        yield from wrapped(result.outputs.text if result.outputs else "")
        yield "A dry run: no checkpoint was written."
        return
    yield printable(f"Wrote {short_list([str(file) for file in export.files])}")
    hint = result.outputs.hint if result.outputs else ""
    for paragraph in (f"{export.proof.text} {hint}", *export.notes):
        yield from wrapped(paragraph)
    if export.untrained:
        yield f"  Untrained: {counted(len(export.untrained), 'tensor')}"
        yield from (printable(f"    {name}: {what}") for name, what in export.untrained.items())
    yield from ("", *(f"    {line}" for line in export.snippet.split("\n")))


def left_out(entries: Sequence[LeftOut]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in entries:
        by_reason.setdefault(reason, []).append(name)
    if entries:
        yield f"Left out ({len(entries):,}; --json lists them all):"
    for reason, names in by_reason.items():
        yield from wrapped(f"{reason}: {short_list(names, 6)}")


def run(result: RunResult) -> Iterator[str]:
    rows = (
        [
            one.name,
            shape_text(one.shape),
            *map(figure, (one.min, one.max, one.mean, one.std, one.nan, one.statistics_fit)),
        ]
        for one in result.layers
    )
    yield from table(["layer", "shape", "min", "max", "mean", "std", "nan", "statistics fit"], rows)
    yield ""
    yield printable(f"{MARKS[worst(result.findings)]} {result.model} on {result.input}: {headline(result.findings)}")
    if result.loss is not None:
        yield f"  Loss on plain English: {result.loss:.2f} (a blind guess: {result.chance_loss:.2f})"
    for sentence in result.not_checked:
        yield from wrapped(sentence)
    yield from findings(result.findings)
