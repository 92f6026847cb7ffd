"""The Keys page."""

from pathlib import Path

import pytest
import torch
from checkpoint_doctor.widgets.dialogs.architecture_picker import ArchitecturePicker
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from checkpoint_doctor.widgets.views.keys.key_table import pieces, shortened
from checkpoint_doctor.widgets.views.keys.keys_view import RenameDialog
from helpers import assert_same, load, prefixed, save
from models import Transformer, trained
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtTest import QAbstractItemModelTester, QTest
from PySide6.QtWidgets import QApplication

TWINS = """
from torch import nn

class Chain(nn.Module):
    def __init__(self, defined, used):
        super().__init__()
        for name in defined:
            self.add_module(name, nn.Linear(6, 6))
        self.used = used

    def forward(self, x):
        for name in self.used:
            x = getattr(self, name)(x).tanh()
        return x

def source():
    return Chain(["u", "t", "s"], ["u", "t", "s"])

def target():
    return Chain(["z", "x", "y"], ["x", "z", "y"])
"""


def current_keys(app):
    return list(app.document.snapshot.checkpoint.weights.entries)


def test_the_part_that_differs_is_marked_and_outlasts_the_rest():
    marked = pieces("encoder.layers.11.attention.query.weight", "encoder.layers.11.attention.key.weight")
    assert marked == [("encoder.layers.11.attention", False), ("query", True), ("weight", False)]
    assert ".".join(text for text, _ in shortened(marked, 20)) == "…ention.query.weight"


@pytest.mark.parametrize("old, renamed", [("weight", ["w"]), ("fc", ["w.weight", "w.bias"])])
def test_renaming_one_key_or_layer_renames_no_other(app, state, old, renamed):
    state = {"weight": torch.ones(2), **state, **prefixed(state, "teacher.")}
    app.drop(save(state))
    app.menu("Keys")
    app.press(app.select_keys(old), "F2")
    dialog = app.dialog(RenameDialog)
    app.type(dialog.name, "w")
    app.press(dialog.name, "Return")
    assert [key for key in current_keys(app) if key not in state] == renamed


def test_names_are_copied_and_a_selection_is_kept_alone(app, state):
    app.drop(save(state))
    app.menu("Keys")
    table = app.select_keys("fc")
    app.press(table, "Ctrl+C")
    assert QGuiApplication.clipboard().text() == "fc.weight\nfc.bias"
    assert table.contextMenuPolicy() == Qt.ActionsContextMenu
    app.view.keys.commands["Keep only these"].trigger()
    app.wait()
    assert current_keys(app) == ["fc.weight", "fc.bias"]


def test_one_pair_of_a_group_is_unticked_by_the_mouse(app, capfd):
    state = trained(Transformer()).state_dict()
    app.drop(save({key.replace("blocks", "layers"): value for key, value in state.items()}))
    app.choose_architecture(save(state, "target.pt"))
    app.next("Review 28 pairs")
    table = app.view.keys.table
    QAbstractItemModelTester(table.rows, QAbstractItemModelTester.FailureReportingMode.Warning)
    assert "qt.modeltest" not in capfd.readouterr().err
    group = table.rows.index([row.ours for row in app.key_rows()].index("layers.*.up"), 0)
    table.expand(group)
    cell = table.visualRect(table.rows.index(1, 0, group))
    QTest.mouseClick(table.viewport(), Qt.LeftButton, pos=QPoint(cell.left() + 12, cell.center().y()))
    assert group.data(Qt.CheckStateRole) == Qt.PartiallyChecked
    app.next("Apply 26 pairs")
    assert [key for key in current_keys(app) if key not in state] == ["layers.1.up.weight", "layers.1.up.bias"]
    app.next("Drop 2 rejected keys")
    app.menu("Diagnosis")
    assert app.codes == {"missing-keys"}


def test_keys_are_paired_by_a_pattern_by_selection_and_by_choosing_a_layer(app):
    state = trained(Transformer()).state_dict()
    hidden = {k.replace("query", "zz").replace("key", "mm").replace("value", "aa"): v for k, v in state.items()}
    hidden = {key.replace("attn.out", "attn.yy"): value for key, value in hidden.items()}
    app.drop(save(hidden, "in.safetensors"))
    app.choose_architecture(save(state, "target.pt"))
    app.menu("Keys")
    keys = app.view.keys
    app.click(keys.by_pattern)
    app.type(keys.old, "blocks.*.attn.zz")
    app.type(keys.new, "blocks.*.attn.query")
    app.wait()
    assert keys.preview.text().startswith("4 keys would change; 4 of them")
    app.click(keys.rename)
    app.press(app.select_keys("blocks.*.attn.mm", "blocks.*.attn.key"), "Ctrl+P")
    for block in range(2):
        keys.filter_by(f"blocks.{block}.attn.aa")
        app.wait()
        app.press(app.select_keys(f"blocks.{block}.attn.aa"), "Return")
        menu = QApplication.activePopupWidget()
        next(action for action in menu.actions() if action.text().startswith(f"blocks.{block}.attn.value")).trigger()
        menu.close()
        app.wait()
    app.next("Apply")
    app.export("out.pt")
    assert_same(load("out.pt"), state)


@pytest.fixture
def twins(app):
    """Two models whose layers are paired wrongly by their order, both chosen in the window."""
    Path("twins.py").write_text(TWINS)
    models = {}
    exec(TWINS, models)
    source = models["source"]()
    app.drop(save(source.state_dict()))
    app.choose_architecture("twins.py:target")
    app.next("Review")
    app.click(app.view.keys.difference.source)
    picker = app.dialog(ArchitecturePicker)
    picker.search.setText("twins.py:source")
    app.click(picker.confirm)
    return source, models["target"]()


def assert_same_outputs(source, target, path):
    target.load_state_dict(load(path))
    x = torch.randn(2, 6)
    torch.testing.assert_close(target(x), source(x))


@pytest.mark.framework
def test_a_run_shows_where_the_outputs_part_and_repairs_the_pairs(app, twins):
    panel = app.view.keys.difference
    app.click(panel.compare)
    assert panel.mark.state == "error" and "different" in [layer.state for layer in panel.bars.layers]
    app.click(panel.search)
    app.click(app.dialog(ReviewDialog).confirm)
    assert panel.mark.state == "good" and {layer.state for layer in panel.bars.layers} == {"same"}
    assert app.state == "pending"


@pytest.mark.framework
def test_an_export_of_wrong_pairs_is_stopped_by_its_run_and_offers_the_repair(app, twins):
    app.next("Apply")
    assert app.view.header.next.text() == "Check by running both"
    app.menu("Export…")
    app.click(app.dialog(ExportDialog).confirm)
    assert not Path("in-fixed.pt").exists()
    app.click(app.view.page.refusal.cards[0].buttons[0])
    app.click(app.dialog(ReviewDialog).confirm)
    assert "same-outputs" in app.view.current.attempt.ending.export.proof.checks and app.state == "good"
    assert_same_outputs(*twins, "in-fixed.pt")
