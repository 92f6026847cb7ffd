"""Measures the first paint, the longest stall of the event loop, and how soon Cancel acts.

Usage: xvfb-run python scripts/bench_window.py [paint] [tensors] [run]
"""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from checkpoint_doctor.app.window.application import create_window, fill
from checkpoint_doctor.app.window.controller import WindowController
from checkpoint_doctor.app.window.main_window import MainWindow
from checkpoint_doctor.app.window.pages.overview import OverviewPage
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.views.tensors.tensor_rows import COLUMNS
from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication
from synthetic import layers, write

TENSORS = 30_000
SAVES = 500
IDLE_TICKS = 100  # The window gathers many changes into one late refresh, which must be timed too.
# This is the real start-up, which is left as soon as the drop target is painted.
UNTIL_PAINTED = """
import os, sys
from checkpoint_doctor.app.launch import main
def watch(event, arguments):
    if marks := sys.modules.get("checkpoint_doctor.widgets.common.marks"):
        if hasattr(marks, "Glyph"):
            marks.Glyph.paintEvent = lambda *_: os._exit(0)
sys.addaudithook(watch)
main()
"""


class CollectorClock:
    """Records the CPU time of each garbage collection, which stalls every thread."""

    def __init__(self) -> None:
        self.pauses: list[float] = []
        self.start = 0.0
        gc.callbacks.append(self.note)

    def note(self, phase: str, _: object) -> None:
        if phase == "start":
            self.start = time.thread_time()
        else:
            self.pauses.append(time.thread_time() - self.start)


def first_paint() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", UNTIL_PAINTED], check=True, timeout=30)
    return time.perf_counter() - start


class Timing(NamedTuple):
    seconds: float  # This is how long the window took to be idle again.
    stall: float  # This is the longest gap between two ticks of a 2 ms timer.
    busy: float  # This is the most CPU time that the GUI thread used in a gap. Other programs do not add to it.


def run(controller: WindowController, action: Callable[[], object], most: float = 600) -> Timing:
    """Does something in the window, and runs the event loop until no job is left or `most` seconds have passed."""
    loop = QEventLoop()
    ticks = [time.perf_counter()]
    cpu_ticks = [time.thread_time()]
    idle = 0

    def tick() -> None:
        nonlocal idle
        ticks.append(time.perf_counter())
        cpu_ticks.append(time.thread_time())
        idle = 0 if controller.workspace.jobs.active else idle + 1
        if idle > IDLE_TICKS or ticks[-1] - ticks[0] > most:
            loop.quit()

    timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(tick)
    timer.start()
    QTimer.singleShot(0, action)
    loop.exec()
    timer.stop()
    return Timing(ticks[-1 - idle] - ticks[0], longest_gap(ticks), longest_gap(cpu_ticks))


def longest_gap(ticks: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(ticks))


def time_steps(controller: WindowController, steps: dict[str, Callable[[], object]]) -> None:
    for name, step in steps.items():
        seconds, stall, busy = run(controller, step)
        print(
            f"{name:28}{seconds:6.1f} s; longest stall {stall * 1000:4.0f} ms, in CPU {busy * 1000:4.0f} ms", flush=True
        )


def show(controller: WindowController, title: str) -> None:
    next(page for page in controller.view.available if page.title == title).show()


def export(controller: WindowController) -> None:
    controller.actions.exports.export()
    dialog = controller.window.findChildren(ExportDialog)[-1]
    dialog.overwrite.setChecked(True)
    dialog.verify.setChecked(False)
    dialog.accept()


def stalls(controller: WindowController, many: Path, large: Path) -> None:
    view = controller.view
    workspace = controller.workspace
    header = view.tensors.table.header()
    steps: dict[str, Callable[[], object]] = {
        f"open {TENSORS:,} tensors": lambda: workspace.open([many]),
        "Overview": partial(show, controller, "Overview"),
        "unfold it": lambda: view.find_page(OverviewPage).view.unfold.click(),
        "Diagnosis": partial(show, controller, "Diagnosis"),
        "fix all safe": controller.actions.fixes.fix_all_safe,
        "choose a target": lambda: controller.actions.targets.choose(view.document, TargetRequest(str(many))),
        "Model": partial(show, controller, "Model"),
        "Keys": lambda: view.show_page(view.keys),
        "select all keys": view.keys.table.selectAll,
        "preview a rename": lambda: view.keys.old.setText("blocks"),
        "Tensors": lambda: view.show_page(view.tensors),
        "sort": lambda: header.setSortIndicator(COLUMNS.index("Std"), Qt.SortOrder.DescendingOrder),
        "filter": lambda: view.tensors.filter.setText("layer3"),
        "clear the filter": view.tensors.filter.clear,
        "profile": lambda: view.tensors.inspector.plots.setCurrentIndex(2),
        "undo": workspace.undo.undo,
        "Details": lambda: view.show_page(view.details),
        "export": lambda: export(controller),
        "close": lambda: workspace.close(view.document),
        "open 128,000 × 4,096": lambda: workspace.open([large]),
        "its profile": lambda: view.show_page(view.tensors),
        "its heatmap": lambda: view.tensors.inspector.plots.setCurrentIndex(0),
        "its histogram": lambda: view.tensors.inspector.plots.setCurrentIndex(1),
    }
    time_steps(controller, steps)


def run_stalls(controller: WindowController, folder: Path) -> None:
    """Opens a training run, and visits each page that it has."""
    time_steps(controller, {f"open a run of {SAVES} saves": lambda: controller.workspace.open([folder])})
    titles = [page.title for page in controller.view.available]
    time_steps(controller, {f"its {title}": partial(show, controller, title) for title in reversed(titles)})
    time_steps(controller, {"go to the next save": lambda: controller.workspace.step(1)})


def cancels(controller: WindowController, many: Path) -> None:
    workspace = controller.workspace
    tries: list[tuple[str, Callable[[], object], float]] = [("an export", lambda: export(controller), 0.4)]
    tries += [("opening", lambda: workspace.open([many]), 0.1)]
    tries += [(f"opening, {n / 2} s in", lambda: controller.view.document.load(), n / 2) for n in range(1, 10, 2)]
    for name, action, delay in tries:
        run(controller, action, delay)
        print(f"cancel {name:24}{run(controller, workspace.jobs.cancel).seconds * 1000:5.0f} ms", flush=True)
        time.sleep(1)


def timed_fill(window: MainWindow) -> WindowController:
    ticks = [time.thread_time()]
    timer = QTimer(interval=0)
    timer.timeout.connect(lambda: ticks.append(time.thread_time()))
    timer.start()
    controller = fill(window)
    timer.stop()
    print(f"building the pages: longest stall {longest_gap([*ticks, time.thread_time()]) * 1000:.0f} ms of CPU")
    return controller


def write_run(folder: Path) -> Path:
    folder.mkdir()
    for epoch in range(SAVES):
        write(folder / f"epoch={epoch}-val_loss={2 / (1 + epoch):.4f}.pt", layers(40, (8, 8)))
    return folder


def main(folder: Path, parts: list[str]) -> None:
    os.environ["XDG_CONFIG_HOME"] = str(folder)
    if "paint" in parts:
        print(f"first paint: {statistics.median(first_paint() for _ in range(9)):.2f} s")
    application = QApplication([])
    window = create_window(Settings(folder / "settings.ini"))
    window.show()
    application.processEvents()
    controller = timed_fill(window)
    clock = CollectorClock()
    if "tensors" in parts:
        many = write(folder / "many.pt", layers(TENSORS, (8, 8)))
        large = write(folder / "large.pt", {"embed.weight": (128_000, 4096)})
        os.sync()
        stalls(controller, many, large)
        cancels(controller, many)
        for document in list(controller.workspace.documents):
            controller.workspace.close(document)
    if "run" in parts:
        run_stalls(controller, write_run(folder / "run"))
    longest = max(clock.pauses, default=0)
    print(f"garbage collection: {sum(clock.pauses):.2f} s in all; longest {longest * 1000:.0f} ms")
    controller.workspace.shut_down()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), sys.argv[1:] or ["paint", "tensors", "run"])
