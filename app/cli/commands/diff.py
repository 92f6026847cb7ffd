"""checkpoint-doctor diff"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from ....engine.base.findings import errors_in
from ....engine.base.paths import extended
from ....engine.base.wording import figure, printable, shape_text, short_list
from ....engine.tasks.inspect.blocks import Synopsis, sum_up
from ....engine.tasks.inspect.diff import Comparison, Outcome, compare
from .. import text
from ..replies import Reply
from ..translating import request_of

MOST_OTHERS = 8  # An optimizer has two tensors for each weight, and would bury the weights.


def replies(arguments: Namespace) -> Iterator[Reply]:
    before, after = map(request_of(arguments).open, map(extended, arguments.paths))
    result = compare(before, after, match_names=bool({"renamed-keys", "all"} & set(arguments.accept)))
    synopsis = sum_up(result)
    status = int(bool(errors_in(result.findings)))
    data = result.to_json() | synopsis.to_json() if arguments.json else None
    yield Reply(data, partial(_lines, result, synopsis), status)


def _lines(result: Comparison, synopsis: Synopsis) -> Iterator[str]:
    weights = Comparison([pair for pair in result.pairs if pair.is_weight])
    if changed := weights.having(Outcome.CHANGED):
        rows = ([one.name, *map(figure, (one.largest, one.relative, one.cosine, one.non_finite))] for one in changed)
        yield from text.table(["changed", "largest difference", "relative norm", "cosine", "non-finite"], rows)
    for outcome in (Outcome.ADDED, Outcome.REMOVED, Outcome.UNREADABLE):
        yield from (printable(f"{outcome.name.lower()}: {pair.name}") for pair in weights.having(outcome))
    for entry in weights.reshaped:
        yield printable(f"reshaped: {entry['name']}  {shape_text(entry['from'])} → {shape_text(entry['to'])}")
    for entry in weights.retyped:
        yield printable(f"retyped: {entry['name']}  {entry['from']} → {entry['to']}")
    others = [pair.name for pair in result.pairs if not pair.is_weight and pair.outcome is not Outcome.IDENTICAL]
    if others:
        others.sort(key=lambda name: name.count("/"))
        yield printable(f"different, beside the weights: {short_list(others, MOST_OTHERS)}")
    yield printable(f"{synopsis.headline}. {synopsis.detail}")
    yield from text.findings(result.findings)
