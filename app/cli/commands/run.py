"""checkpoint-doctor run"""

from argparse import Namespace
from collections.abc import Iterator

from ....engine.base.paths import extended
from ....engine.tasks.run.run_model import run_model
from .. import text
from ..replies import Reply
from ..translating import request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request = request_of(arguments)
    result = run_model(request.open(extended(arguments.paths[0])), request.options, request.probe)
    yield Reply(result.to_json(), lambda: [*text.run(result), *text.wrapped(result.weights)])
