"""One file in the window, from the drop to the export."""

import math
import os
import runpy
import shutil
import threading
from pathlib import Path

import pytest
import torch
import transformers
from checkpoint_doctor.app.window.application import FileOpener
from checkpoint_doctor.app.window.state import document
from checkpoint_doctor.app.window.state.settings import Settings
from checkpoint_doctor.widgets.dialogs.architecture_picker import ArchitecturePicker
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.help_dialog import HelpDialog, help_text
from checkpoint_doctor.widgets.dialogs.interpreter_dialog import InterpreterDialog
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import CrashDialog, QuestionDialog, RefusalDialog
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from helpers import TESTS, assert_same, load, prefixed, save
from models import Net, Tied, Transformer, trained
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QFileOpenEvent, QGuiApplication
from PySide6.QtWidgets import (
    QAbstractItemView,
    QAbstractSpinBox,
    QComboBox,
    QHeaderView,
    QInputDialog,
    QLabel,
    QLineEdit,
    QPushButton,
)
from samples import TENSORS, WRITERS, sample


def test_drop_fix_undo_redo_export(app, state):
    app.drop(save({"epoch": 3, "state_dict": prefixed(state)}, "best.pth", "cuda:0"))
    assert "best.pth" in app.window.windowTitle() and app.view.header.headline.text().startswith("Will not load")
    assert app.codes == {"device-storage", "wrapper-prefix"}
    app.click(app.card("device-storage").buttons[0])
    assert app.codes == {"wrapper-prefix"} and app.changes == ["Move to CPU"]
    app.menu("Undo")
    assert app.codes == {"device-storage", "wrapper-prefix"} and app.changes == []
    app.menu("Redo")
    app.menu("Fix all safe")
    app.choose_architecture(save(state, "target.pt"))
    assert app.state == "pending" and app.window.isWindowModified()
    app.export("out.safetensors")
    assert_same(load("out.safetensors"), state)
    assert app.state == "unproved" and not app.window.isWindowModified()
    app.click(app.view.sidebar.removers[0])
    assert app.codes == {"device-storage"} and app.state == "error" and app.changes == ["Remove prefix"]


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_opens_by_a_drop(app, name):
    app.drop(sample(name))
    for page in ("Keys", "Tensors", "Details"):
        app.menu(page)
    assert sorted(app.view.tensors.names) == sorted(TENSORS)


def test_a_file_that_is_no_checkpoint(app):
    Path("model.pt").write_text("<html><title>Sign in</title>")
    app.drop("model.pt")
    assert app.codes == {"web-page"} and not app.view.header.model.isVisible()


def test_the_example_is_named_and_fitted_to_another_class_count(app):
    app.click(app.window.welcome.example)
    assert "resnet18" in app.card("detected").finding.title
    app.choose_architecture("torchvision:resnet18")
    assert app.document.request.args == {"num_classes": 7}
    app.menu("Choose the model…")
    (picker := app.dialog(ArchitecturePicker)).args.clear()
    app.click(picker.confirm)
    assert app.card("shape-mismatch").buttons[0].text() == "Use num_classes=7"
    app.click(app.card("shape-mismatch").buttons[1])
    app.click(app.dialog(ReviewDialog).confirm)
    assert list(app.export("out.safetensors").untrained) == ["fc.weight", "fc.bias"]
    assert load("out.safetensors")["fc.bias"].shape == (1000,)


@pytest.mark.framework
def test_a_model_file_that_raises_is_shown_and_the_app_lives_on(app, state):
    Path("model.py").write_text("def Net(): raise ValueError('no GPU')")
    app.drop(save(state))
    app.menu("Choose the model…")
    (picker := app.dialog(ArchitecturePicker)).search.setText("model.py:Net")
    assert "runs this class's code" in picker.problem.text()
    app.click(picker.confirm)
    assert "no GPU" in app.view.page.problems.cards[0].finding.detail
    assert app.document.target is None and app.document.snapshot
    app.menu("Choose the model…")
    assert "model.py:Net" in app.dialog(ArchitecturePicker).list.currentItem().text()


def test_a_renaming_is_reviewed_saved_and_replayed(app):
    fused = trained(Transformer(fused=True))
    app.drop(save(prefixed(fused.state_dict())))
    app.choose_architecture(save(Transformer().state_dict(), "target.pt"))
    app.next("Fix 1 problem")
    app.next("Review")
    app.next("Apply")
    app.go_to("Diagnosis")
    app.review("unconfirmed-layout")
    app.menu("Save the recipe…")
    app.choose_file("recipe.json")
    app.drop(shutil.copy("in.pt", "other.pt"))
    app.menu("Apply a recipe…")
    app.choose_file("recipe.json")
    app.export("out.pt")
    (model := Transformer()).load_state_dict(load("out.pt"))
    torch.testing.assert_close(model(ids := torch.arange(6)[None]), fused(ids))


def test_a_tied_conflict_offers_each_choice(app):
    app.drop(save(state := Tied().state_dict() | {"head.weight": torch.randn(20, 6)}))
    app.choose_architecture(save(Tied().state_dict(), "target.pt"))
    app.review("tied-conflict")
    app.export("out.pt")
    assert torch.equal(load("out.pt")["head.weight"], state["embed.weight"])


def test_positions_are_extended_without_a_target(app):
    transformers.GPT2Model(transformers.GPT2Config(n_positions=16, n_embd=8, n_layer=1, n_head=2)).save_pretrained(
        "model"
    )
    app.drop("model")
    app.menu("Extend positions…")
    (question := app.dialog(QInputDialog)).setIntValue(40)
    question.accept()
    app.wait()
    app.click(app.dialog(ReviewDialog).confirm)
    assert app.export("longer/").untrained == {"wpe.weight": "rows 16 to 39"}
    assert transformers.GPT2Model.from_pretrained("longer").wpe.num_embeddings == 40


def test_names_are_converted_to_mindspore_for_review(app, state):
    app.drop(save(state))
    app.menu("Convert names to MindSpore…")
    app.click(app.dialog(ReviewDialog).confirm)
    assert "bn.moving_variance" in app.document.snapshot.checkpoint.tensors


@pytest.mark.framework
def test_a_pickled_model_may_stay_a_model(app):
    app.drop(save(trained(), device="cuda:0"))
    app.menu("Export…")
    app.click(app.dialog(ExportDialog).tiles["The same objects"])
    app.export("out.pt", verify=True, start=None)
    assert isinstance(torch.load("out.pt", weights_only=False), Net)


def test_an_export_with_errors_left_says_what_stands_in_its_way(app, state):
    os.truncate(path := save(state), 2500)
    app.drop(path)
    app.menu("Export…")
    dialog = app.dialog(ExportDialog)
    assert dialog.preview.obstacles[0].code == "truncated" and not dialog.confirm.isEnabled()


def test_values_are_checked_in_the_background(app, state):
    state["fc.bias"][1] = math.nan
    app.drop(save(state))
    app.click(app.card("non-finite").buttons[0])
    assert app.view.tensors.names == ["fc.bias"]


def test_engine_work_is_off_the_gui_thread_and_can_be_cancelled(app, state):
    Path("model.py").write_text("import time\ndef Net(): time.sleep(600)")
    app.drop(save(state))
    app.menu("Choose the model…")
    (picker := app.dialog(ArchitecturePicker)).search.setText("model.py:Net")
    picker.accept()
    app.until(lambda: app.controller.status.text.text().startswith("Building"))
    app.click(app.controller.status.cancel_button)
    assert not app.document.is_busy and not app.window.findChildren(RefusalDialog)


def test_an_unexpected_error_is_shown_with_details(app, state, monkeypatch):
    def broken(*_):
        raise RuntimeError(f"on the GUI thread: {threading.current_thread() is threading.main_thread()}")

    monkeypatch.setattr(document, "take_snapshot", broken)
    app.controller.workspace.open([save(state)])
    app.until(lambda: bool(app.window.findChildren(CrashDialog)))
    dialog = app.dialog(CrashDialog)
    assert "on the GUI thread: False" in dialog.details.toPlainText()
    dialog.close()


def test_a_prompt_before_fixes_are_lost(app, state):
    app.drop(save(state, device="mps"))
    app.menu("Fix all safe")
    for button, stays in (("dismiss", True), ("confirm", False)):
        app.window.close()
        app.click(getattr(app.dialog(QuestionDialog), button))
        assert app.window.isVisible() == stays


def test_a_notice_when_the_file_changes(app, state):
    app.drop(save(state))
    save(state, device="cuda:0")
    app.until(app.view.stale.isVisible)
    app.next("Reload")
    assert app.codes == {"device-storage"} and not app.view.stale.isVisible()


def test_reports_and_labels_keep_a_files_text_as_text(app):
    app.drop(save({"module.<b>x</b>.weight": torch.ones(1)}, "<i>.pt"))
    assert all(label.textFormat() == Qt.PlainText for label in app.window.findChildren(QLabel) if "<" in label.text())
    app.menu("Copy the report as Markdown")
    assert r"\<b\>x" in QGuiApplication.clipboard().text()
    app.menu("Save the report as HTML…")
    app.choose_file("report.html")
    assert "&lt;b&gt;x" in Path("report.html").read_text()


def test_every_control_has_a_name_and_every_page_fits_a_small_screen(app, state):
    app.drop(save(prefixed(state), device="cuda:0"), save(state, "other.pt"))
    app.menu("Fix all safe")
    for page in ("Keys", "Overview", "Tensors", "Details", "All files", "Diagnosis", "Export…"):
        app.menu(page)
    controls = [w for kind in (QLineEdit, QComboBox, QAbstractItemView) for w in app.window.findChildren(kind)]
    controls += [button for button in app.window.findChildren(QPushButton) if not button.text()]
    inner = [w for w in controls if isinstance(w, QHeaderView) or isinstance(w.parent(), QAbstractSpinBox)]
    inner += [w for w in controls if w.window().windowType() == Qt.Popup]
    assert [w for w in controls if w not in inner and not w.accessibleName()] == []
    half_of_full_hd = QSize(960, 510)  # at 200 %, less a title bar
    for top in (app.window, app.dialog(ExportDialog)):
        assert top.minimumSizeHint().boundedTo(half_of_full_hd) == top.minimumSizeHint()


def test_the_file_open_event_of_macos(app, state):
    assert FileOpener(app.window).eventFilter(app.window, QFileOpenEvent(str(save(state))))
    app.wait()
    assert app.document.path.name == "in.pt"


@pytest.mark.framework
def test_choices_are_remembered(app, state):
    app.drop(path := save(state))
    app.menu("Dark theme")
    app.menu("Python environment…")
    (dialog := app.dialog(InterpreterDialog)).table.setCurrentItem(first := dialog.table.topLevelItem(0))
    python = first.text(0)
    app.click(dialog.confirm)
    app.window.close()
    settings = Settings(Path(shutil.copy("settings.ini", "copy.ini")))
    assert (settings.recent, settings.theme, settings.python) == ([str(path.absolute())], "dark", python)
    assert not settings.layout("window").isEmpty()


def test_the_export_form_remembers(app, state):
    app.drop(save(state))
    app.menu("Export…")
    form = app.dialog(ExportDialog)
    app.click(form.tiles["Inference"])
    form.dtype.setCurrentText("float16")
    form.path.setText("half.safetensors")
    app.click(form.dismiss)
    app.menu("Export…")
    form = app.dialog(ExportDialog)
    assert (form.path.text(), form.dtype.currentText()) == ("half.safetensors", "float16")
    app.click(form.tiles["Inference"])
    app.export("half.safetensors", start=None)
    app.drop(save(state, "other.pt"))
    app.menu("Export…")
    form = app.dialog(ExportDialog)
    assert form.tiles["Inference"].isChecked() and form.choice.dtype is None


def test_the_preview_is_what_is_written_and_left_out(app, state):
    average = trained().state_dict()
    app.drop(save({"model": state, "ema": average, "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}}))
    app.menu("Export…")
    form = app.dialog(ExportDialog)
    assert form.preview.sizes.keys() == {"Weights", "EMA copy", "Optimizer state"} and not form.preview.left_out
    app.click(form.tiles["Inference"])
    form.weights.setCurrentText("ema")
    app.wait()
    assert form.preview.sizes.keys() == {"Weights"} and "model/conv.weight" in form.preview.left_out[1].title
    form.verify.setChecked(False)
    assert "optimizer/state/0/exp_avg" in app.finish_export().outcome.listing
    assert_same(load("in-fixed.safetensors"), average)


def test_the_help_is_the_manuals_page_and_is_searched(app):
    assert runpy.run_path(TESTS.parent / "scripts/build_help.py")["help_text"]() == help_text()
    app.press(app.window, "F1")
    dialog = app.dialog(HelpDialog)
    app.type(dialog.search, "ctrl+pgup\r")
    assert dialog.text.textCursor().selectedText() == "Ctrl+PgUp"


def test_settings_of_version_1_open_whole():
    settings = Settings(Path(shutil.copy(TESTS / "stored/settings-1.ini", "old.ini")))
    assert settings.recent == ["/data/a, b.pt", "/data/模型.ckpt"]
    assert (settings.theme, settings.python) == ("dark", "/opt/env/bin/python")


def test_an_unchecked_box_can_be_seen_after_each_change_of_theme(app, state):
    app.drop(save(state))
    app.menu("Export…")
    dialog = app.dialog(ExportDialog)
    for theme in ("dark", "light", "dark"):
        app.controller.set_theme(theme)
        app.wait()
        image = dialog.grab().toImage()
        box = dialog.overwrite.geometry()
        shades = [image.pixelColor(box.left() + x, box.center().y()).lightness() for x in range(-2, 8)]
        assert max(shades) - min(shades) > 50 and (shades[0] < 128) == (theme == "dark")
