"""checkpoint-doctor slim"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....engine.base.paths import extended
from ....engine.base.wording import printable
from ....engine.tasks.training.checking import check_save
from ....engine.tasks.training.review import review
from ....engine.tasks.training.slimming import Slimmed, slim, summary_of
from ..replies import Reply
from ..translating import paths_of, request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request = request_of(arguments)
    reviewed = review([check_save(request, path) for path in dict.fromkeys(paths_of(arguments))])
    reviewed = reviewed.ranked_by(arguments.metric or "")
    outcomes = []
    for outcome in slim(reviewed, extended(Path(arguments.output)), request.probe, verify=not arguments.no_verify):
        outcomes.append(outcome)
        yield Reply(outcome.to_json(), partial(_lines, outcome), int(outcome.refusal is not None))
    yield Reply(None, lambda: [summary_of(outcomes)])


def _lines(outcome: Slimmed) -> list[str]:
    return [printable(f"{outcome.save.path}: {outcome.text}")]
