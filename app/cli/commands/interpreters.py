"""checkpoint-doctor interpreters"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from ....engine.probe.interpreters import find_interpreters
from .. import text
from ..replies import Reply


def replies(_: Namespace) -> Iterator[Reply]:
    found = find_interpreters()
    rows = [[one.path, one.versions["python"], one.origin, one.frameworks] for one in found]
    yield Reply({"interpreters": [*map(asdict, found)]}, partial(text.table, ["path", "python", "from", "has"], rows))
