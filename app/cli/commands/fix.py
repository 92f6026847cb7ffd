"""checkpoint-doctor fix"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....engine.base.findings import BadRequest, Refusal
from ....engine.base.outcomes import outcome_of
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.pipeline import is_compiled, parts_of
from ....engine.tasks.repair.batch import repair_all
from ....engine.tasks.repair.pipeline import repair_input
from .. import text
from ..destinations import destination_of
from ..replies import Reply, refused
from ..translating import paths_of, request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request, paths = request_of(arguments), paths_of(arguments)
    where = destination_of(arguments, request)
    if len(paths) == 1 and is_compiled(paths[0]):
        paths = [part.path for part in parts_of(paths[0])]

    if len(paths) == 1:
        (given,) = request.inputs(paths)
        work = partial(
            repair_input, given, request.options, where, request.probe, arguments.save_recipe, arguments.dry_run
        )
        yield _repaired(paths[0], outcome_of(work))
        return
    if arguments.save_recipe or where.names_a_file:
        title = f"There are {len(paths)} checkpoints"
        raise BadRequest.of("bad-request", title, "OUT must be a folder, with no --save-recipe.")
    for path, outcome in repair_all(request.inputs(paths), request.options, where, request.probe, arguments.dry_run):
        yield _repaired(path, outcome)


def _repaired(path: Path, outcome: Repair | Refusal) -> Reply:
    if isinstance(outcome, Refusal):
        return refused(outcome, path)
    return Reply({"path": str(path), **outcome.to_json()}, partial(text.repair, outcome))
