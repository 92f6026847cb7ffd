"""The Tensors and Details tabs."""

import math
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from checkpoint_doctor.widgets.views.tensor_rows import COLUMNS
from helpers import save
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QImage
from PySide6.QtTest import QAbstractItemModelTester
from PySide6.QtWidgets import QInputDialog


@pytest.fixture
def tensors(app):
    state = {f"layers.{n}.weight": torch.randn(4, 30, 20) * (50 if n == 5 else 1) for n in range(8)}
    state["layers.2.weight"][3, 11, 7] = math.nan
    app.drop(save({"model": state, "epoch": 12, "args": {"lr": 0.1}, "losses": [2.0, 1.5, 1.2]}))
    app.menu("Tensors")
    return app.view.tensors


def test_the_item_model_keeps_qts_contract(tensors, capfd):
    QAbstractItemModelTester(tensors.table.rows, QAbstractItemModelTester.FailureReportingMode.Warning)
    assert "qt.modeltest" not in capfd.readouterr().err and len(tensors.names) == 8


def test_filter_and_sort(app, tensors):
    tensors.table.header().setSortIndicator(COLUMNS.index("Std"), Qt.DescendingOrder)
    app.wait()
    assert tensors.table.visible_names()[0] == "model/layers.5.weight"
    app.type(tensors.filter, "lay*.7")
    app.wait()
    assert tensors.names == ["model/layers.7.weight"]


def test_a_zoomed_histogram_is_counted_exactly(app, tensors):
    tensors.histogram.log.setChecked(True)
    tensors.histogram.plot.zoomed.emit(QRectF(0, 0, 0.5, 1))
    app.wait()
    values = torch.load("in.pt")["model"]["layers.0.weight"]
    assert tensors.histogram.bars[0][1].sum() == ((values >= 0) & (values <= 0.5)).sum()


def test_the_heatmap_opens_on_the_nan_and_reads_under_the_cursor(app, tensors):
    tensors.go_to("model/layers.2.weight")
    tensors.plots.setCurrentWidget(heatmap := tensors.heatmap)
    app.wait()
    heatmap.plot.hovered.emit(7.5, 11.5)
    assert heatmap.caption.text() == "[11, 7] = nan"
    heatmap.indices[0].setValue(1)
    app.wait()
    assert heatmap.picture.cells[11, 7] == torch.load("in.pt")["model"]["layers.2.weight"][1, 11, 7]


def test_a_click_on_the_profile_goes_to_the_tensor(app, tensors):
    tensors.plots.setCurrentWidget(tensors.profile)
    app.wait()
    assert "layers.5.weight" in tensors.profile.caption.text()
    tensors.profile.plot.picked.emit(5)
    app.wait()
    assert tensors.name == "model/layers.5.weight"


def test_before_and_after_a_fix(app, tensors):
    app.menu("Cast floats…")
    (question := app.dialog(QInputDialog)).setTextValue("bfloat16")
    question.accept()
    app.wait()
    app.click(app.dialog(ReviewDialog).confirm)
    assert len(tensors.histogram.bars) == 2 and "before the fix" in tensors.histogram.caption.text()


def test_the_plot_and_the_table_are_saved(app, tensors):
    tensors._save()
    app.choose_file("plot.png")
    tensors.csv_wanted.emit()
    app.choose_file("table.csv")
    assert QImage("plot.png").width() > 100 and len(Path("table.csv").read_text().splitlines()) == 9


def test_details_show_the_record_and_plot_its_history(app, tensors):
    app.menu("Details")
    details = app.view.details
    assert {node.label: node.value for node in details.tree.rows.root.children}["epoch"] == "12"
    assert details.series == {"losses": [2.0, 1.5, 1.2]}
    assert details.plot.view.getPlotItem().items[0].yData.tolist() == [2.0, 1.5, 1.2]
