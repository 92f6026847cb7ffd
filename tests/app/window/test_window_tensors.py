"""The Tensors and Details tabs."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.edits.cast import Cast
from checkpoint_doctor.widgets.views.details.metadata_panel import MetadataDialog
from checkpoint_doctor.widgets.views.tensors.colour_bar import OUTLIER
from checkpoint_doctor.widgets.views.tensors.tensor_rows import COLUMNS
from helpers import save
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QImage
from PySide6.QtTest import QAbstractItemModelTester, QTest
from PySide6.QtWidgets import QApplication
from safetensors import safe_open
from safetensors.torch import save_file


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


def test_the_keyboard_sorts_too(app, tensors):
    tensors.sort.setCurrentText("Sort by Max |x|")
    app.wait()
    assert tensors.table.visible_names()[:2] == ["model/layers.2.weight", "model/layers.5.weight"]


def test_a_zoomed_histogram_is_counted_exactly(app, tensors):
    histogram = tensors.inspector.histogram
    tensors.go_to("model/layers.0.weight")
    tensors.plots.setCurrentWidget(histogram)
    app.wait()
    histogram.log.setChecked(True)
    histogram.plot.zoomed.emit(QRectF(0, 0, 0.5, 1))
    app.wait()
    values = torch.load("in.pt")["model"]["layers.0.weight"]
    assert histogram.bars[0][1].sum() == ((values >= 0) & (values <= 0.5)).sum()


def test_the_heatmap_opens_on_the_nan_and_any_plane_can_be_read(app, tensors):
    heatmap = tensors.inspector.heatmap
    weight = torch.load("in.pt")["model"]["layers.2.weight"]
    app.until(lambda: heatmap.caption.text() == "[3, 11, 7] = nan")
    heatmap.picker.indices[0].setValue(1)
    app.wait()
    assert heatmap.picture.cells[11, 7] == heatmap.grid.cells.value(11, 7) == weight[1, 11, 7]
    heatmap.picker.boxes[0].setCurrentIndex(0)
    app.wait()
    np.testing.assert_array_equal(heatmap.picture.cells, weight[:, 11])
    app.type(heatmap.index, "2, -1, 4\r")
    app.wait()
    assert heatmap.caption.text() == f"[2, 29, 4] = {weight.numpy()[2, 29, 4]!s}"
    QTest.keyClick(heatmap.grid, Qt.Key_Right, Qt.ShiftModifier)
    QTest.keyClick(heatmap.grid, Qt.Key_C, Qt.ControlModifier)
    app.wait()
    assert np.float32(QApplication.clipboard().text().split("\t")).tolist() == weight[2, 29, 4:6].tolist()


def test_a_lone_outlier_is_ringed_and_leaves_the_rest_its_colours(app):
    weight = torch.randn(3000, 700) / 10
    weight[1234, 567] = 900
    app.drop(save({"w.weight": weight}))
    app.menu("Tensors")
    heatmap = app.view.tensors.inspector.heatmap
    app.until(lambda: heatmap.picture and heatmap.caption.text() == "[1234, 567] = 900.0")
    assert heatmap.picture.rows.step > 1 and heatmap.bar.limit < 1
    image = QImage.fromData(heatmap.png()).convertToFormat(QImage.Format_RGBX8888)
    assert (np.frombuffer(image.bits(), "u1").reshape(-1, 4)[:, :3] == OUTLIER).all(1).any()
    heatmap.grid.go_to(0, 0)
    heatmap.plot.clicked.emit(567.2, 1234.9)
    app.wait()
    assert heatmap.grid.position == (1234, 567)


def test_the_grid_reaches_the_far_end_of_a_long_vector(app):
    app.drop(save({"ids": torch.arange(1_000_000, dtype=torch.int32)}))
    app.menu("Tensors")
    inspector = app.view.tensors.inspector
    app.until(lambda: inspector.heatmap.picture)
    app.click(inspector.to_largest)
    app.until(lambda: inspector.heatmap.caption.text() == "[999999] = 999999")
    assert inspector.heatmap.grid.cells.block.values.size < 200


def test_a_click_on_the_profile_goes_to_the_tensor(app, tensors):
    profile = tensors.inspector.profile
    tensors.plots.setCurrentWidget(profile)
    app.wait()
    assert "layers.5.weight" in profile.caption.text()
    profile.plot.picked.emit(5)
    app.wait()
    assert tensors.name == "model/layers.5.weight"


def test_before_and_after_a_fix(app, tensors):
    histogram = tensors.inspector.histogram
    tensors.plots.setCurrentWidget(histogram)
    app.document.apply([("Cast", [Cast("bfloat16")])])
    app.wait()
    assert len(histogram.bars) == 2 and "before the change" in histogram.caption.text()


def test_the_plot_and_the_table_are_saved(app, tensors):
    app.click(tensors.inspector.save)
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


def test_details_show_a_pickled_models_modules(app):
    app.drop(save(torch.nn.Sequential(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, dilation=3)), torch.nn.ReLU())))
    app.menu("Details")
    (model,) = app.view.details.modules.rows.root.children
    kind, settings = model.children[0].children[0].value
    assert app.view.details.modules.isVisible() and kind == "Conv2d" and "dilation=(3, 3)" in settings


def test_metadata_is_changed_added_and_removed(app, state):
    save_file(state, "in.safetensors", {"format": "pt", "note": "old", "path": "private"})
    app.drop("in.safetensors")
    app.menu("Details")
    metadata = app.view.details.metadata

    def press_on(key, keys):
        metadata.tree.go_to([[node.label for node in metadata.tree.rows.root.children].index(key)])
        app.press(metadata.tree, keys)

    press_on("format", "Del")
    assert app.changes == []
    press_on("path", "Del")
    press_on("note", "F2")
    app.dialog(MetadataDialog).value.setPlainText("<b>new</b>")
    app.click(app.dialog(MetadataDialog).confirm)
    app.click(metadata.add)
    app.type(app.dialog(MetadataDialog).key, "licence")
    app.type(app.dialog(MetadataDialog).value, "MIT")
    app.click(app.dialog(MetadataDialog).confirm)
    app.export("out.safetensors")
    with safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt", "note": "<b>new</b>", "licence": "MIT"}


def test_a_quantized_weight_is_shown_as_the_weight(app):
    integers = torch.randint(-127, 128, (8, 16), dtype=torch.int8)
    app.drop(save({"fc.weight": integers, "fc.weight_scale": torch.tensor(0.25)}))
    app.menu("Tensors")
    heatmap = app.view.tensors.inspector.heatmap
    app.until(lambda: heatmap.picture)
    assert app.view.tensors.names == ["fc.weight"] and heatmap.picture.cells.tolist() == (integers / 4).tolist()


def test_every_kind_of_tensor_can_be_looked_at(app):
    odd = {
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 4),
        "flags": torch.eye(3).bool(),
        "complex": torch.tensor([1 + 2j, 0]),
        "huge": torch.tensor([[1e308, -1e308]], dtype=torch.float64),
        "void": torch.full((2, 2), math.nan),
        "deep": torch.ones(2, 1, 3, 1, 2, 2),
    }
    app.drop(save(odd))
    app.menu("Tensors")
    page = app.view.tensors
    captions = []
    for name in odd:
        page.go_to(name)
        for plot in (page.inspector.histogram, page.inspector.heatmap):
            page.plots.setCurrentWidget(plot)
            app.wait()
            plot.grab()
        app.wait()
        captions.append(page.inspector.heatmap.caption.text().rpartition(" = ")[2])
    assert captions == ["3", "It has no values that can be read.", "True", "(1+2j)", "1e+308", "nan", "1.0"]
