"""Asks where the slim copies of a run should go, and says what they will hold."""

import os
from collections import Counter
from itertools import chain, count
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QFormLayout, QWidget

from ...engine.base.wording import counted
from ...engine.tasks.training.review import Review
from ...engine.tasks.training.slimming import Treatment, treatments_of
from ..common.controls import Dialog, field, label, path_row


class SlimDialog(Dialog):
    chosen = Signal(object, bool)  # It carries the folder, and whether each copy is to be proved.

    def __init__(self, parent: QWidget, review: Review) -> None:
        super().__init__(parent, "Make slim copies", "Write the copies")
        self.folder = field("Folder", "A new or an empty folder", str(_free_folder(review)))
        self.verify = QCheckBox("&Load each slim copy with the real framework, which takes some seconds for each")
        self.verify.setChecked(True)
        counts = Counter(treatments_of(review).values())
        form = QFormLayout()
        form.addRow("Into the folder", path_row(self.folder, "Write the copies into", "folder"))
        for treatment in Treatment:
            if counts[treatment]:
                form.addRow(counted(counts[treatment], "save"), label(treatment.value))
        note = "The best save and the one to resume from stay whole. No save is changed or deleted."
        self.lay_out(form, self.verify, label(note, muted=True))
        self.folder.textChanged.connect(lambda text: self.confirm.setEnabled(bool(text.strip())))
        self.accepted.connect(self._choose)

    def _choose(self) -> None:
        self.chosen.emit(Path(self.folder.text().strip()).expanduser().absolute(), self.verify.isChecked())


def _free_folder(review: Review) -> Path:
    """The copies go beside the run's folder, since inside it they would be taken for more saves."""
    run = Path(os.path.commonpath([one.folder for one in review.runs]))
    endings = chain(["slim"], (f"slim-{number}" for number in count(2)))
    return next(folder for ending in endings if not (folder := run.parent / f"{run.name}-{ending}").exists())
