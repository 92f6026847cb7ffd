"""Finds the finding codes that the engine's modules declare in their `CODES`."""

import difflib
import pkgutil
from collections.abc import Collection, Iterator, Mapping
from importlib import import_module

from ..base.findings import BadRequest

ENGINE = __name__.rsplit(".", 2)[0]
# The probe is not searched, since some of its modules import a framework.
_PACKAGES = ("checks", "tasks", "targets", "export", "formats", "matching", "edits", "stats", "groups", "core")


def declared_codes() -> Iterator[tuple[str, Mapping[str, str]]]:
    """Yields the name of each module that declares codes, such as `checks.keys.tied_weights`, with its codes."""
    for name in _PACKAGES:
        package = import_module(f"{ENGINE}.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if codes := vars(import_module(module.name)).get("CODES"):
                yield module.name.removeprefix(f"{ENGINE}."), codes


def require_known_codes(codes: Collection[str]) -> None:
    """Refuses a misspelt code, which would otherwise accept nothing and say nothing."""
    known = {"all"}
    modules = declared_codes()
    for code in codes:
        while code not in known:  # Modules are imported only until the code is found.
            module = next(modules, None)
            if module is None:
                (nearest,) = difflib.get_close_matches(code, known, n=1, cutoff=0)
                raise BadRequest.of("bad-request", f"No finding has the code {code}", f"Did you mean {nearest}?")
            known.update(module[1])
