"""checkpoint-doctor values"""

from argparse import Namespace
from collections.abc import Iterator

from ....engine.base.paths import extended
from ....engine.base.wording import printable
from ....engine.formats.opening import open_checkpoint
from ....engine.tasks.inspect.values import look_up
from ..replies import Reply


def replies(arguments: Namespace) -> Iterator[Reply]:
    found = look_up(open_checkpoint(extended(arguments.paths[0])), arguments.key, arguments.slice)
    yield Reply(found.to_json(), lambda: map(printable, found.lines()))
