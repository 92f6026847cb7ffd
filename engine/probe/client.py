"""The engine's handle on a framework: which interpreter runs it, and for how long."""

import sys
from dataclasses import dataclass
from typing import Any

from .interpreters import find_interpreters
from .runner import ProbeFailed, run_job


@dataclass(frozen=True)
class Probe:
    python: str | None = None  # None: ours, or in the standalone app the best that can be found
    timeout: float = 60  # seconds that building a model may take

    def interpreter(self) -> str:
        if self.python:
            return self.python
        if not getattr(sys, "frozen", False):
            return sys.executable
        found = find_interpreters()
        if not found:
            raise ProbeFailed("No Python interpreter was found", "a framework")
        return found[0].path

    def run(self, job: str, request: dict[str, Any], timeout: float | None = None, label: str = "") -> Any:
        return run_job(self.interpreter(), job, request, timeout, label)
