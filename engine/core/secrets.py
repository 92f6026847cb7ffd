"""Finds access tokens and home folders in stored text, and gives the text back without them."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from ..base.lazy_pattern import lazy_pattern
from ..base.progress import cancellable
from .tensor import Tensor
from .tree import BRANCHES, children, like

Kind = Literal["secret", "home-path"]
REMOVED = "REMOVED"

_NAME = (
    r"(?:(?:hf|hub|auth|access|api|github|gh|bot|session|refresh|huggingface)[_-]?token|(?:api|access|secret|private"
    r"|wandb)[_-]?key|secret|passw(?:or)?d)"
)
_SECRET_NAME = lazy_pattern(rf"(?:.*[\W_])?{_NAME}", re.I)
_PLACEHOLDER = lazy_pattern(
    rf"{REMOVED}|[<$({{/~].*|.*(\s|your|xxx|\*\*\*).*|none|null|true|false|(?-i:[A-Z_]+)", re.I | re.S
)
# Each pattern's one group is the part to remove. Most providers start their tokens with a fixed prefix.
_TOKENS = [
    lazy_pattern(
        r"(?<![A-Za-z0-9])(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,}"
        r"|sk-(?=[\w-]{0,200}[A-Z])[\w-]{32,}|xox[abprs]-[\w-]{20,}|AKIA[A-Z0-9]{16}\b|AIza[\w-]{35})"
    ),
    lazy_pattern(r"://[^\s/:@]{1,100}:(?![<$({]|REMOVED)([^\s/@]{4,200})@"),
    # In a command line or in JSON, a value counts only if it is long and mixes letters with digits.
    lazy_pattern(
        rf"{_NAME}[\\\"']{{0,3}} ?[:= ] ?[\\\"']{{0,3}}((?=[\w+/-]{{0,99}}\d)(?=[\w+/-]{{0,99}}[a-z])\w[\w+/-]{{15,}})",
        re.I,
    ),
]
_HOME = lazy_pattern(r"((?<![\w./])/(?:home|Users)/[\w.@-]+|\b[A-Za-z]:[\\/]+Users[\\/]+[^\\/\"'\n]+)")
SHORTEST_TEXT = 6


def cleaned(name: Any, text: str, kind: Kind) -> str:
    """Returns the text without its secrets, or with `~` for each home folder. `name` is the key that it lies under."""
    if len(text) < SHORTEST_TEXT:
        return text
    if kind == "home-path":
        return _HOME.sub("~", text)
    if isinstance(name, str) and _SECRET_NAME.fullmatch(name) and not _is_placeholder(text):
        return REMOVED
    for pattern in _TOKENS:
        text = pattern.sub(_without_group, text)
    return text


def masked(name: Any, value: Any) -> Any:
    """Returns a stored value as it may be shown or printed, which is without any secret in it."""
    if isinstance(value, str):
        return cleaned(name, value, "secret")
    return without(value, "secret")


def _is_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(text))


def _without_group(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start(1)] + REMOVED + match.string[match.end(1) : match.end()]


def places_of(tree: Any, kind: Kind) -> Iterator[str]:
    """Gives the name of each entry of the tree that holds such text, as in `args/hub_token`."""
    seen = set()
    stack: list[tuple[str, Any]] = [("", tree)]
    while stack:
        home, branch = stack.pop()
        for key, value in cancellable(children(branch)):
            if type(value) is Tensor and "/" not in str(key) and "\\" not in str(key):  # Most entries are weights.
                continue
            is_branch = isinstance(value, BRANCHES) and id(value) not in seen
            is_found = _holds(key, value, kind) or (kind == "home-path" and _holds(None, key, kind))
            if not is_branch and not is_found:
                continue
            name = home + cleaned(None, cleaned(None, str(key), "secret"), "home-path")
            if is_found:
                yield name
            if is_branch:
                seen.add(id(value))
                stack.append((f"{name}/", value))


def _holds(name: Any, value: Any, kind: Kind) -> bool:
    return isinstance(value, str) and cleaned(name, value, kind) != value


def without(tree: Any, kind: Kind) -> Any:
    """Returns a copy of the tree with all such text cleaned. Lightning also has paths as the keys of a dict."""
    done: dict[int, Any] = {}

    def visit(name: Any, value: Any) -> Any:
        if isinstance(value, str):
            return cleaned(name, value, kind)
        if not isinstance(value, BRANCHES):
            return value
        if id(value) not in done:
            done[id(value)] = _rebuilt(value, visit, rename_keys=kind == "home-path")
        return done[id(value)]

    return visit(None, tree)


def _rebuilt(branch: Any, visit: Callable[[Any, Any], Any], *, rename_keys: bool) -> Any:
    if not isinstance(branch, dict):
        return type(branch)(visit(None, inner) for inner in branch)
    items = [(key, visit(key, inner)) for key, inner in cancellable(branch.items())]
    renamed = [(visit(None, key), inner) for key, inner in items] if rename_keys else items
    is_distinct = len(dict(renamed)) == len(items)
    return like(branch, renamed if is_distinct else items)
