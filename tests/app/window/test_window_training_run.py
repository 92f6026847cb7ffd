"""The Training run and Compare pages, used with the mouse and the keyboard."""

import math
import os
import shutil
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.engine.edits.cast import Cast
from checkpoint_doctor.widgets.dialogs.slim_dialog import SlimDialog
from checkpoint_doctor.widgets.views.files.file_names import fitted, split_names
from helpers import load, save
from models import Net, trained
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QPushButton


def button(view, text):
    return next(one for one in view.findChildren(QPushButton) if one.text() == text and one.isVisible())


def click_tab(tabs, text):
    place = next(place for place in range(tabs.count()) if tabs.tabText(place).startswith(text))
    QTest.mouseClick(tabs, Qt.LeftButton, pos=tabs.tabRect(place).center())


def headline(app):
    return app.view.header.headline.text()


@pytest.fixture
def run(app):
    """Forty files, of which epoch 27 scores best and those from epoch 33 on hold NaN."""
    Path("run").mkdir()
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(1, 38):
        model(torch.randn(2, 3, 8, 8)).sum().backward()
        optimizer.step()
        state = {key: value.clone() for key, value in model.state_dict().items()}
        if epoch >= 33:
            state["fc.weight"][2, 5] = math.nan
        scores = {"val_acc": 0.9 - abs(epoch - 27.2) / 100, "val_loss": abs(epoch - 20) + 1}
        save({"model": state, "optimizer": optimizer.state_dict(), "epoch": epoch, **scores}, f"run/e{epoch}.pt")
    for epoch, name in ((37, "last"), (27, "best"), (27, "best_backup")):
        shutil.copy(f"run/e{epoch}.pt", f"run/{name}.pt")
    app.drop("run")
    return app.view.page


def test_job_where_a_run_broke_which_save_is_best_which_are_copies_and_slim_copies_of_the_rest(app, run):
    assert (app.state, headline(app)) == ("error", "Training broke at epoch 33: 6 of 40 saves hold NaN")
    assert [marker.text for marker in run.chart.curve.markers] == ["Best: epoch 27", "Last good: epoch 32"]
    click_tab(run.saves.filters, "Copies")
    copies = dict(zip(run.saves.table.texts("File"), run.saves.table.texts("Note"), strict=True))
    assert copies == {"last.pt": "Same as epoch 37", **dict.fromkeys(("best.pt", "best_backup.pt"), "Same as epoch 27")}

    app.click(button(run, "Make slim copies…"))
    dialog = app.dialog(SlimDialog)
    app.click(dialog.verify)
    app.click(dialog.confirm)
    assert headline(app).startswith("Wrote 32 of 40 saves") and len(os.listdir("run")) == 40
    assert [epoch for epoch in range(1, 33) if "optimizer" in load(f"run-slim/e{epoch}.pt")] == [27, 32]


def test_the_lines_that_resume_a_run_do_so(app, run):
    app.next("Resume from epoch 32")
    model = Net()
    names = {"torch": torch, "model": model, "optimizer": torch.optim.Adam(model.parameters())}
    exec(run.lines.toPlainText(), names)
    assert torch.equal(model.fc.weight, load("run/e32.pt")["model"]["fc.weight"])
    assert names["start_epoch"] == 33 and names["optimizer"].state[model.fc.weight]["step"] == 32


def test_the_first_nan_is_one_click_away_and_only_visited_saves_are_opened_in_full(app, run):
    app.click(button(run, "Show the first NaN"))
    app.until(lambda: app.view.tensors.inspector.heatmap.caption.text() == "[2, 5] = nan")
    assert [document.path.name for document in app.controller.workspace.documents] == ["best.pt", "e33.pt"]


def test_the_best_three_by_the_chosen_metric_are_averaged(app, run):
    app.press(run.metrics, "Down")
    app.click(button(run, "Average the best…"))
    app.export("mean.pt", start=None)
    expected = sum(load(f"run/e{epoch}.pt")["model"]["fc.weight"] for epoch in (19, 20, 21)) / 3
    torch.testing.assert_close(load("mean.pt")["fc.weight"], expected)


def test_a_selection_stays_with_its_saves_through_a_sort_and_any_two_can_be_compared(app, run):
    table = run.saves.table
    for keys in ("Down", "Shift+Down"):
        app.press(table, keys)
    chosen = {save.path.name for save in table.selected()}
    table.sort.setCurrentText("Sort by val_acc")
    assert table.texts("Epoch")[:4] == ["27", "27", "27", "28"]
    assert len(chosen) == 2 and {save.path.name for save in table.selected()} == chosen
    app.click(run.saves.jobs["compare"])
    assert {app.view.page.before.currentText(), app.view.page.after.currentText()} == chosen


def test_names_keep_the_words_in_which_they_differ(qt):
    names = [f"leafvit_small_patch16_seed{seed}_augreg_in21k_epoch{epoch}.pth" for seed in (41, 42) for epoch in (1, 2)]
    shown = "".join(stretch.text for stretch in fitted(split_names(names)[names[2]], 190, qt.font()))
    assert "seed42" in shown and "epoch1" in shown and "…" in shown


def test_job_what_a_fine_tune_changed_against_its_base(app):
    base = trained().state_dict()
    tuned = base | {"fc.weight": base["fc.weight"].clone()}
    tuned["fc.weight"][3, 6] += 2
    app.drop(save(tuned, "tuned.pt"))
    app.document.apply([("Cast", [Cast("float16")])])  # The page compares what is on disk, and not this.
    app.menu("Compare with…")
    app.choose_file(save(base, "base.pt"))
    page = app.view.page
    assert headline(app) == "Only fc changed" and page.before.currentText() == "base.pt"
    assert page.table.texts("Tensor") == ["fc.weight"]
    assert page.story.text() == "Row 3 alone changed. The largest difference is 2 at [3, 6]."
    assert page.heatmap.picture.cells[3, 6] == pytest.approx(2)

    QTest.mouseClick(page.bars, Qt.LeftButton, pos=QPoint(5, 40))
    assert page.table.texts("Tensor") == ["conv.weight", "conv.bias"]
    app.click(page.swap)
    assert page.heatmap.picture.cells[3, 6] == pytest.approx(-2)


def test_renamed_layers_are_paired_on_request(app, state):
    renamed = {key.replace("fc.", "head."): value for key, value in state.items()}
    app.drop(save(state, "a.pt"), save(renamed, "b.pt"))
    app.go_to("Compare")
    app.next("Pair renamed layers")
    assert headline(app) == "All tensors are identical"
