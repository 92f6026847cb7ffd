"""checkpoint-doctor average"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from ....engine.tasks.average.checkpoints import average
from .. import text
from ..destinations import destination_of
from ..replies import Reply
from ..translating import paths_of, request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request = request_of(arguments)
    inputs = request.inputs(paths_of(arguments))
    where = destination_of(arguments, request)
    result = average(inputs, arguments.share, request.options, where, request.probe, arguments.dry_run)
    yield Reply(result.to_json(), partial(text.repair, result))
