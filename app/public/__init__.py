"""Says why a checkpoint will not load, repairs it, and loads it into a live model.

The names in `__all__` are the API and keep working in later releases. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "CheckpointError",
    "Diff",
    "Evaluation",
    "Finding",
    "Report",
    "Run",
    "TrainingRun",
    "diagnose",
    "diff",
    "evaluate",
    "load_into",
    "overview",
    "repair",
    "run",
    "settle",
    "training_runs",
    "values",
]

if TYPE_CHECKING:
    from .app.api import (
        CheckpointError,
        Diff,
        Evaluation,
        Finding,
        Report,
        Run,
        TrainingRun,
        diagnose,
        diff,
        evaluate,
        load_into,
        overview,
        repair,
        run,
        settle,
        training_runs,
        values,
    )
else:

    def __getattr__(name: str) -> object:
        """Imports the API on first use, so that the window and the command line start without waiting for it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(".app.api", __name__), name)

    def __dir__() -> list[str]:
        return __all__
