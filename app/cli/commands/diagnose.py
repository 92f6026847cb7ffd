"""checkpoint-doctor diagnose"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....engine.base.findings import Refusal, errors_in, obstacles
from ....engine.base.outcomes import outcome_of
from ....engine.base.wording import counted
from ....engine.checks.report import facts
from ....engine.stats.training import training_of
from ....engine.tasks.examine import Examination, examine
from ....engine.tasks.pipeline import Pipeline
from .. import text
from ..replies import Reply, refused
from ..translating import paths_of, request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request = request_of(arguments)
    paths = paths_of(arguments)

    def diagnosed(path: Path) -> tuple[Path, Examination | Pipeline | Refusal, Reply]:
        outcome = outcome_of(partial(examine, request, path, arguments.data_parallel_mode))
        return path, outcome, _reply(path, outcome)

    if len(paths) == 1:
        yield diagnosed(paths[0])[2]
        return
    from .diagnose_several import with_review  # The diagnosis of one file starts sooner without it.

    yield from with_review(map(diagnosed, paths), arguments)


def _reply(path: Path, outcome: Examination | Pipeline | Refusal) -> Reply:
    if isinstance(outcome, Refusal):
        return refused(outcome, path)
    if isinstance(outcome, Pipeline):
        return _pipeline(path, outcome)
    return _checkpoint(path, outcome)


def _pipeline(path: Path, pipeline: Pipeline) -> Reply:
    about_it = f"Pipeline · {counted(len(pipeline.parts), 'part')}"
    lines = partial(text.diagnosis, path, about_it, pipeline.findings, ())
    data = {"path": str(path), "format": "pipeline", **pipeline.to_json()}
    return Reply(data, lines, bool(errors_in(pipeline.findings)))


def _checkpoint(path: Path, examined: Examination) -> Reply:
    result = examined.diagnosis
    is_healthy = not obstacles(result.findings)
    data = {"path": str(path), "format": examined.edited.format, "healthy": is_healthy, **result.to_json()}
    data["training"] = training_of(examined.source).to_json()
    lines = partial(text.diagnosis, path, facts(examined.edited, result.share), result.findings, result.candidates)
    return Reply(data, lines, bool(result.errors))
