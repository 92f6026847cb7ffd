"""Holds the engine's handle on a framework: which interpreter runs it, and for how long."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import field, replace
from typing import Any

from ..base.frozen import frozen
from .interpreters import find_interpreters, on_path
from .runner import Child, ProbeFailed, run_job


@frozen()
class Probe:
    python: str | None = None  # None: ours, or in the standalone app the best that can be found
    timeout: float = 60  # seconds that building a model may take
    waiting: dict[str, Child] = field(default_factory=dict, compare=False)  # started early, for one job each

    def interpreter(self) -> str:
        if self.python:
            return on_path(self.python)
        if not getattr(sys, "frozen", False):
            return sys.executable
        found = find_interpreters()
        if not found:
            raise ProbeFailed("No Python interpreter was found", "a framework")
        return found[0].path

    def run(self, job: str, request: dict[str, Any], timeout: float | None = None, label: str = "") -> Any:
        if child := self.waiting.pop(job, None):
            with closing(child):
                return child.run(job, request, timeout, label)
        return run_job(self.interpreter(), job, request, timeout, label)

    @contextmanager
    def warmed_up(self, job: str, framework: str) -> Iterator["Probe"]:
        """Yields a probe whose process for that job starts now, and imports the framework while we do other work."""
        if job in self.waiting and self.waiting[job].preload == framework:
            yield self
            return
        try:
            child = Child(self.interpreter(), framework)
        except ProbeFailed:  # the job itself will say so
            yield self
            return
        with closing(child):
            yield replace(self, waiting={job: child})
