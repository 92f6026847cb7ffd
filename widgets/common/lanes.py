"""Names the lanes of background work. Each lane is one thread, which takes its jobs in turn."""

from typing import Literal

# A scan reads the values of the file in view, and a sweep reads those of the other files.
ScanLane = Literal["scan", "sweep"]
# The user waits for these, so the status bar shows the first of them that is busy, and Esc stops it.
AwaitedLane = Literal["export", "run", "outputs", "compare", "target", "engine", "dialog", "review", ScanLane]
# These only fill a view, and a new job on one of them usually replaces the last.
ViewLane = Literal[
    "copy",
    "details",
    "find",
    "gap",
    "histogram",
    "import",
    "keys",
    "layers",
    "locate",
    "model details",
    "overview",
    "picture",
    "preview",
    "profile",
    "tensors",
    "values",
    "watch",
]
Lane = AwaitedLane | ViewLane
