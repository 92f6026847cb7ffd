"""checkpoint-doctor settle"""

from argparse import Namespace
from collections.abc import Iterator

from ....engine.base.paths import extended
from ....engine.base.wording import figure
from ....engine.tasks.run.evaluate import Data, parse_image_size, parse_normalization
from ....engine.tasks.settle import settle_all
from .. import text
from ..replies import Reply
from ..translating import request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    request = request_of(arguments)
    normalize = parse_normalization(arguments.normalize) if arguments.normalize else None
    size = parse_image_size(arguments.image_size) if arguments.image_size else None
    data = Data(arguments.data, normalize, image_size=size) if arguments.data else None
    settlements = settle_all(request.open(extended(arguments.paths[0])), data, request.probe, request.options)

    def lines() -> Iterator[str]:
        if not settlements:
            yield "None of the model's settings is a guess."
        for one in settlements:
            rows = [[repr(trial.value), figure(trial.loss), figure(trial.accuracy)] for trial in one.trials]
            yield from text.table([one.name, "loss", "accuracy"], rows)
            advice = "" if one.best is None else f" State it with --arch-arg {one.name}={one.best}."
            yield from text.wrapped(one.summary + advice)

    is_unsettled = any(one.best is None for one in settlements)
    yield Reply({"settlements": [one.to_json() for one in settlements]}, lines, is_unsettled)
