"""checkpoint-doctor diagnose"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....engine.base.findings import Refusal, errors_in, obstacles
from ....engine.base.outcomes import outcome_of
from ....engine.base.wording import counted, printable
from ....engine.checks.report import facts
from ....engine.stats.training import training_of
from ....engine.tasks import checkpoint_paths
from ....engine.tasks.examine import Examination, examine
from ....engine.tasks.pipeline import Pipeline
from .. import text
from ..replies import Reply, refused
from ..translating import paths_of, request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request = request_of(arguments)
    paths = paths_of(arguments)
    healthy: dict[Path, int] = {}
    for path in paths:
        outcome = outcome_of(partial(examine, request, path, arguments.data_parallel_mode))
        if isinstance(outcome, Refusal):
            yield refused(outcome, path)
        elif isinstance(outcome, Pipeline):
            yield _pipeline(path, outcome)
        else:
            is_healthy = not obstacles(outcome.diagnosis.findings)
            if is_healthy:
                healthy[path] = outcome.source.modified
            yield _checkpoint(path, outcome, is_healthy)
    if len(paths) > 1:
        hint = "" if arguments.deep else " (add --deep to look for NaN too)"
        latest = checkpoint_paths.latest(healthy) or "none"
        yield Reply(None, lambda: [printable(f"Last healthy checkpoint: {latest}{hint}")])


def _pipeline(path: Path, pipeline: Pipeline) -> Reply:
    about_it = f"Pipeline · {counted(len(pipeline.parts), 'part')}"
    lines = partial(text.diagnosis, path, about_it, pipeline.findings, ())
    data = {"path": str(path), "format": "pipeline", **pipeline.to_json()}
    return Reply(data, lines, bool(errors_in(pipeline.findings)))


def _checkpoint(path: Path, examined: Examination, is_healthy: bool) -> Reply:
    result = examined.diagnosis
    data = {"path": str(path), "format": examined.edited.format, "healthy": is_healthy, **result.to_json()}
    data["training"] = training_of(examined.source).to_json()
    lines = partial(text.diagnosis, path, facts(examined.edited, result.share), result.findings, result.candidates)
    return Reply(data, lines, bool(result.errors))
