"""checkpoint-doctor stats"""

from argparse import Namespace
from collections.abc import Iterator

from ....engine.base.paths import extended
from ....engine.core.checkpoint import Checkpoint
from ....engine.formats.opening import open_checkpoint
from ....engine.tasks.inspect.statistics import Statistics, measure
from .. import text
from ..replies import Reply


def replies(arguments: Namespace) -> Iterator[Reply]:
    checkpoint = open_checkpoint(extended(arguments.paths[0]))
    if arguments.csv:
        result = _measure_and_save(checkpoint, arguments)
    else:
        result = measure(checkpoint, with_histograms=arguments.json)

    def lines() -> Iterator[str]:
        yield from text.table(result.header, result.cells())
        yield from text.findings(result.findings)

    yield Reply(result.to_json() if arguments.json else None, lines, int(bool(result.findings)))


def _measure_and_save(checkpoint: Checkpoint, arguments: Namespace) -> Statistics:
    from ....engine.export.staging import require_writable, write_whole  # A plain listing starts sooner without it.

    require_writable(arguments.csv, checkpoint.files, arguments.force)
    result = measure(checkpoint)
    write_whole(arguments.csv, result.as_csv(), checkpoint.files, arguments.force)
    return result
