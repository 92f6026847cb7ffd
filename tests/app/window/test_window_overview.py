"""A file opens on the page that has something to say about it, and each page offers the right next step."""

import math
from pathlib import Path

import torch
from checkpoint_doctor.app.window.pages.registry import PAGES
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.widgets.common.icons import icon
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import RefusalDialog
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from checkpoint_doctor.widgets.views.tensors.tensor_rows import COLUMNS
from helpers import prefixed, save
from models import Net, Transformer
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QLabel


def texts(widget):
    return [label.text() for label in widget.findChildren(QLabel) if label.isVisible()]


def choose(app, spec):
    app.document.choose_target(TargetRequest(str(spec)))
    app.wait()


def test_an_unknown_healthy_file_says_what_it_is_and_what_takes_its_space(app):
    model = Transformer()
    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    record = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3, "losses": [3.0, 2.0, 1.5]}
    app.drop(save(record))
    page = app.view.page
    assert app.view.current.title == "Overview" and app.state == "sound"
    assert page.sentence.text().startswith("A transformer") and "saved at epoch 3" in page.facts.text()
    assert {"Weights", "Optimizer state", "No NaN or infinity", "No known unsafe code", "lr"} <= set(texts(page))
    assert page.chart.curve.points == [(1, 3.0), (2, 2.0), (3, 1.5)]
    rows = {node.label: node.value.block for node in page.tree.rows.root.children}
    assert (rows["blocks"].copies, rows["blocks"].description) == (len(model.blocks), "Transformer block")
    app.press(page.tree, "Home")
    for keys in ("Return", "Down", "Return"):
        app.press(page.tree, keys)
    assert app.view.current.title == "Tensors" and app.view.tensors.name == "model/embed.weight"


def test_a_file_with_a_problem_opens_on_its_diagnosis_and_stays_there_once_fixed(app, state):
    app.drop(save(prefixed(state), device="cuda:0"))
    assert app.view.current.title == "Diagnosis"
    app.menu("Fix all safe")
    assert app.view.current.title == "Diagnosis" and app.state == "pending"


def test_nan_leads_from_the_overview_to_the_tensor(app, state):
    state["fc.weight"][0, 0] = math.nan
    app.drop(save(state))
    assert app.view.current.title == "Diagnosis"
    assert "No NaN or infinity" not in texts(app.go_to("Overview"))
    app.click(app.view.header.other)
    assert app.view.current.title == "Diagnosis"
    app.next("Show tensors")
    assert app.view.tensors.name == "fc.weight"


def test_the_sidebar_lists_only_the_pages_that_have_something_to_say(app):
    Path("notes.pt").write_text("This is no checkpoint.")
    app.drop("notes.pt")
    assert app.pages == ["Diagnosis"]


def test_every_page_has_a_title_of_its_own_and_an_icon(app):
    assert len({page.title for page in PAGES}) == len(PAGES)
    assert not any(icon(page.icon).isNull() for page in PAGES)


def test_where_the_file_is_probably_right_the_filled_button_changes_the_model(app, state):
    app.drop(save(state))
    choose(app, save(Net(classes=9).state_dict(), "model.pt"))
    assert "probably right" in app.card("shape-mismatch").finding.detail
    assert "model" in app.view.header.next.text() and "Resize" in app.card("shape-mismatch").buttons[1].text()


def test_a_new_head_is_one_problem_with_one_fix(app, state):
    state["classifier.weight"] = torch.ones(3, 7)
    del state["fc.weight"], state["fc.bias"]
    app.drop(save(state))
    choose(app, f"{Path(__file__).parents[2] / 'models.py'}:Net")
    (problem,) = app.document.problems
    app.click(next(button for button in app.card(problem.code).buttons if "new head" in button.text()))
    app.click(app.dialog(ReviewDialog).confirm)
    assert app.changes == ["Start a new head"] and app.state == "pending"
    assert set(app.document.snapshot.checkpoint.weights.tensors) == set(Net().state_dict())


def test_an_error_offers_the_way_on(app, state):
    app.drop(save(state))
    app.paste("This is neither a path nor an error.")
    (card,) = app.dialog(RefusalDialog).findings.cards
    app.click(next(button for button in card.buttons if button.text() == "Open another file…"))
    app.choose_file(save(state, "other.pt"))
    assert app.document.path.name == "other.pt"


def test_the_tensors_table_fits_a_laptop_and_has_a_context_menu(app, state):
    app.window.resize(1366, 768)
    app.drop(save(state))
    page = app.go_to("Tensors")
    assert {"Shape", "Values", "Std", "Type"} <= set(page.table.shown_columns)
    assert page.table.horizontalScrollBar().maximum() == 0
    page.table.header().setSortIndicator(COLUMNS.index("Norm"), Qt.DescendingOrder)
    app.wait()
    assert "Norm" in page.table.shown_columns
    node = page.table.rows.root.children[0]
    page.menu_for(node).actions()[0].trigger()
    assert QApplication.clipboard().text() == node.value
    narrow = len(page.table.shown_columns)
    app.click(page.widen)
    assert len(page.table.shown_columns) > narrow
