"""checkpoint-doctor diff"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from ....engine.base.paths import extended
from ....engine.tasks.inspect.diff import compare
from .. import text
from ..replies import Reply
from ..translating import request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    before, after = map(request_of(arguments).open, map(extended, arguments.paths))
    result = compare(before, after, match_names=bool({"renamed-keys", "all"} & set(arguments.accept)))
    yield Reply(result.to_json(), partial(text.comparison, result))
