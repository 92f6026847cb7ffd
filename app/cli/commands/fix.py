"""checkpoint-doctor fix"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....engine.base.findings import BadRequest, Refusal
from ....engine.base.outcomes import outcome_of
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.pipeline import is_compiled, parts_of
from ....engine.tasks.plan import plan_for
from ....engine.tasks.repair.batch import repair_all
from ....engine.tasks.repair.carrying_out import carry_out
from .. import text
from ..destinations import destination_of
from ..replies import Reply, refused
from ..translating import paths_of, request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request, paths = request_of(arguments), paths_of(arguments)
    where = destination_of(arguments, request)
    if len(paths) == 1 and is_compiled(paths[0]):
        paths = [part.path for part in parts_of(paths[0])]

    def repair_one() -> Repair:
        plan = plan_for(request.input(paths[0]), request.options, request.probe)
        return carry_out(plan, where, save_recipe=arguments.save_recipe, dry_run=arguments.dry_run)

    if len(paths) == 1:
        yield _repaired(paths[0], outcome_of(repair_one))
        return
    if arguments.save_recipe or where.names_a_file:
        title = f"There are {len(paths)} checkpoints"
        raise BadRequest.of("bad-request", title, "OUT must be a folder, with no --save-recipe.")
    inputs = request.inputs(paths)
    for path, outcome in repair_all(inputs, request.options, where, request.probe, dry_run=arguments.dry_run):
        yield _repaired(path, outcome)


def _repaired(path: Path, outcome: Repair | Refusal) -> Reply:
    if isinstance(outcome, Refusal):
        return refused(outcome, path)
    return Reply({"path": str(path), **outcome.to_json()}, partial(text.repair, outcome))
