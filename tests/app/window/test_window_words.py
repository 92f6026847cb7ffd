"""What the window says along the way is true, and enough to go on."""

from pathlib import Path

import pytest
import torch
from checkpoint_doctor.app.window.actions import evaluate_actions, export_plan
from checkpoint_doctor.app.window.main_window import MainWindow
from checkpoint_doctor.app.window.state.standing import standing_of
from checkpoint_doctor.engine.base.findings import Finding, Fix
from checkpoint_doctor.engine.edits.cast import Cast
from checkpoint_doctor.widgets.dialogs.evaluation_dialogs import EvaluateDialog
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.merge_dialog import MergeDialog
from checkpoint_doctor.widgets.views.frame.welcome import INVITATION
from helpers import TESTS, prefixed, save
from PIL import Image
from PySide6.QtWidgets import QFileDialog

MISSING = 'Error(s) in loading state_dict for Net:\n\tMissing key(s) in state_dict: "fc.weight".'


def test_a_path_that_waits_for_the_engine_is_said_to_be_opening(app):
    window = MainWindow(app.window.settings)
    window.give([Path("in.pt")])
    assert window.welcome.invitation.text() == "Opening…"
    window.deleteLater()
    app.drop("absent.pt")
    assert app.window.welcome.invitation.text() == INVITATION


def test_the_file_dialog_after_a_pasted_error_says_which_file_it_wants(app):
    app.paste(MISSING)
    dialog = app.dialog(QFileDialog)
    assert "raised the error" in dialog.windowTitle()
    dialog.close()


def test_the_header_says_that_an_export_is_running(app, hold, state):
    app.drop(save(state))
    app.menu("Export…")
    export = hold(export_plan.OfferedExport, "run")
    app.click(app.dialog(ExportDialog).confirm, wait=False)
    assert app.state == "unchecked" and app.view.header.next.text() == "Please wait…"
    app.menu("Stop", wait=False)
    export.released.set()
    app.wait()
    assert app.state == "sound"


def test_return_in_the_strength_field_merges(app, state):
    factors = {"fc.lora_A.weight": torch.randn(2, 8), "fc.lora_B.weight": torch.randn(5, 2)}
    app.drop(save(factors | {"fc.alpha": torch.tensor(2.0)}, "lora.safetensors"), save(state))
    strength = app.dialog(MergeDialog).strength
    strength.selectAll()
    app.type(strength, "0.5")
    app.wait()
    app.press(strength, "Return")
    assert app.changes == ["Merge lora.safetensors at strength 0.5"]


@pytest.mark.framework
def test_a_change_says_how_many_keys_it_drops_or_makes(app, state):
    del state["fc.bias"]
    app.drop(save(state | {"extra.weight": torch.randn(7, 7), "extra.bias": torch.randn(7)}))
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    app.review("missing-keys")
    app.review("unexpected-keys")
    assert app.changes == ["Initialise 1 key", "Drop 2 keys"]


def test_a_warning_is_not_said_to_stand_in_the_way():
    error = Finding("one", "error", "One", "", fix=Fix("Mend it", (), "safe", "lossless"))
    standing = standing_of([error, Finding("two", "warning", "Two", "")], [], "read")
    assert standing.detail == "1 safe to fix, and 1 warning to read"


@pytest.mark.framework
def test_a_file_that_will_not_load_has_no_score_as_it_is(app, state):
    for name in "abcde":
        Path("images", name).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(f"images/{name}/0.png")
    app.drop(save(prefixed(state)))
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    app.menu("Evaluate…")
    app.type(app.dialog(EvaluateDialog).data, "images")
    app.click(app.dialog(EvaluateDialog).confirm)
    scores = app.view.page.table
    assert scores.texts("File") == ["in.pt, as it is", "in.pt, with the safe fixes"]
    assert scores.texts("Accuracy") == ["not run", "20.00 %"]
    app.menu("Fix all safe")
    app.document.apply([("Cast", [Cast("float16")])])
    app.wait()
    stages = dict(evaluate_actions._stages("in", app.document, app.document.revision))
    assert list(stages) == ["in, before the changes", "in, with only the safe fixes", "in, after the changes"]
    assert [edit.code for edit in stages["in, before the changes"].edits] == ["wrapper-prefix"]
