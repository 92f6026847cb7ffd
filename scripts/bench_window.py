"""First paint, the longest stall of the event loop, and how soon Cancel acts.

Usage: xvfb-run python scripts/bench_window.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from checkpoint_doctor.app.window.application import create_window, fill
from checkpoint_doctor.app.window.controller import WindowController
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication
from synthetic import layers, write

# The real start-up, left as soon as the first widget has been painted.
UNTIL_PAINTED = """
import os, sys
from checkpoint_doctor.app.launch import main
def watch(event, arguments):
    if welcome := sys.modules.get("checkpoint_doctor.widgets.views.welcome"):
        if hasattr(welcome, "Welcome"):
            welcome.Welcome.paintEvent = lambda *_: os._exit(0)
sys.addaudithook(watch)
main()
"""


def first_paint() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", UNTIL_PAINTED], check=True, timeout=30)
    return time.perf_counter() - start


def run(controller: WindowController, action: Callable[[], object], most: float = 600) -> tuple[float, float]:
    """Seconds until the window is idle again, and the longest gap between ticks of a 2 ms timer."""
    loop, ticks, idle = QEventLoop(), [time.perf_counter()], 0

    def tick() -> None:
        nonlocal idle
        ticks.append(time.perf_counter())
        idle = 0 if controller.workspace.jobs.active else idle + 1
        if idle > 5 or ticks[-1] - ticks[0] > most:
            loop.quit()

    timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(tick)
    timer.start()
    QTimer.singleShot(0, action)
    loop.exec()
    timer.stop()
    return ticks[-1 - idle] - ticks[0], max(b - a for a, b in pairwise(ticks))


def export(controller: WindowController) -> None:
    controller.file_actions.export()
    dialog = controller.window.findChildren(ExportDialog)[-1]
    dialog.overwrite.setChecked(True)
    dialog.verify.setChecked(False)
    dialog.accept()


def stalls(controller: WindowController, many: Path, large: Path) -> None:
    view, workspace = controller.view, controller.workspace
    steps: dict[str, Callable[[], object]] = {
        "open 100,000 tensors": lambda: workspace.open([many]),
        "fix all safe": view.fix_all_safe,
        "choose a target": lambda: view.document.choose_target(TargetRequest(str(many)), workspace.probe),
        "Keys": lambda: view.tabs.setCurrentWidget(view.keys),
        "preview a rename": lambda: view.keys.old.setText("blocks"),
        "Tensors": lambda: view.tabs.setCurrentWidget(view.tensors),
        "sort": lambda: view.tensors.table.header().setSortIndicator(11, Qt.SortOrder.DescendingOrder),
        "filter": lambda: view.tensors.filter.setText("layer3"),
        "clear the filter": view.tensors.filter.clear,
        "profile": lambda: view.tensors.plots.setCurrentIndex(2),
        "undo": workspace.undo.undo,
        "Details": lambda: view.tabs.setCurrentWidget(view.details),
        "export": lambda: export(controller),
        "close": lambda: workspace.close(view.document),
        "open 128,000 × 4,096": lambda: workspace.open([large]),
        "its profile": lambda: view.tabs.setCurrentWidget(view.tensors),
        "its heatmap": lambda: view.tensors.plots.setCurrentIndex(1),
        "its histogram": lambda: view.tensors.plots.setCurrentIndex(0),
    }
    for name, step in steps.items():
        seconds, stall = run(controller, step)
        print(f"{name:24}{seconds:6.1f} s; longest stall {stall * 1000:4.0f} ms", flush=True)


def cancels(controller: WindowController, many: Path) -> None:
    workspace = controller.workspace
    tries: list[tuple[str, Callable[[], object], float]] = [("an export", lambda: export(controller), 0.4)]
    tries += [("opening", lambda: workspace.open([many]), 0.1)]
    tries += [(f"opening, {n / 2} s in", lambda: controller.view.document.load(), n / 2) for n in range(1, 30, 4)]
    for name, action, delay in tries:
        run(controller, action, delay)
        print(f"cancel {name:24}{run(controller, workspace.jobs.cancel)[0] * 1000:5.0f} ms", flush=True)
        time.sleep(1)


def main(folder: Path) -> None:
    os.environ["XDG_CONFIG_HOME"] = str(folder)
    print(f"first paint: {statistics.median(first_paint() for _ in range(9)):.2f} s")
    many = write(folder / "many.pt", layers(100_000, (8, 8)))
    large = write(folder / "large.pt", {"embed.weight": (128_000, 4096)})
    os.sync()
    application = QApplication([])
    controller = fill(create_window(Settings(folder / "settings.ini")))
    controller.window.show()
    application.processEvents()
    stalls(controller, many, large)
    cancels(controller, many)
    controller.workspace.shut_down()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
