"""A file opens on the page that has something to say about it, and each page offers the right next step."""

import math
from pathlib import Path

import pytest
import torch
import transformers
from checkpoint_doctor.app.window.pages.registry import PAGES
from checkpoint_doctor.app.window.state import value_scan
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.widgets.common.icons import icon
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import RefusalDialog
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from checkpoint_doctor.widgets.views.files.file_names import fitted
from checkpoint_doctor.widgets.views.tensors.tensor_rows import COLUMNS
from helpers import TESTS, prefixed, save
from models import Attention, Net, Transformer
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


@pytest.mark.framework
def test_a_new_head_is_one_problem_with_one_fix(app, state):
    state["classifier.weight"] = torch.ones(3, 7)
    del state["fc.weight"], state["fc.bias"]
    app.drop(save(state))
    choose(app, f"{TESTS / 'models.py'}:Net")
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


def test_damaged_values_are_exported_only_once_the_user_has_chosen_to_keep_them(app, state):
    state["fc.weight"][0, 0] = math.nan
    app.drop(save(state))
    app.click(app.card("non-finite").buttons[1])
    review = app.dialog(ReviewDialog)
    assert "damaged" in review.cost.text()
    app.click(review.confirm)
    app.export("out.pt")
    assert app.state == "error" and torch.load("out.pt")["fc.weight"].isnan().any()


@pytest.mark.framework
def test_a_guess_is_never_green_and_its_next_step_is_to_confirm_it(app):
    model = Attention()
    renamed = torch.nn.ModuleDict({"aa": model.query, "bb": model.key, "cc": model.value, "dd": model.out})
    app.drop(save(renamed.state_dict()))
    choose(app, f"{TESTS / 'models.py'}:Attention")
    app.next("Review")
    app.next("Apply")
    page = app.go_to("Diagnosis")
    assert app.state == "unproved" and app.view.header.next.text() == "Choose the original model…"
    assert "Fits the model, by a guess" in texts(page)


def test_a_language_model_is_not_offered_an_accuracy(app):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).save_pretrained("llama")
    app.drop("llama")
    assert "Test run: not done" in texts(app.view.page)
    assert not [text for text in texts(app.view.page) if "Accuracy" in text]


def test_a_stored_token_is_shown_on_no_page(app, state):
    token = "hf_" + "aB3" * 12
    app.drop(save({"model": state, "args": {"hub_token": token}}))
    assert token[:12] not in " ".join(texts(app.go_to("Overview")))
    shown = [leaf.value for leaf in app.go_to("Details").tree.rows.root.leaves()]
    assert "REMOVED" in shown and token not in shown


def test_a_report_that_is_copied_before_the_values_are_read_says_so(app, hold, state):
    scan = hold(value_scan, "measure")
    app.window.give([save(state)])
    app.until(scan.reached.is_set)
    app.controller.actions.files.copy_report()
    assert "values were not read" in QApplication.clipboard().text()


def test_a_run_lists_a_files_own_pages_only_once_a_save_is_visited(app, state):
    Path("run").mkdir()
    for epoch in range(3):
        save({"model": state, "epoch": epoch}, f"run/epoch{epoch}.pt")
    app.drop("run")
    assert app.pages[0] == "Training run" and "Tensors" not in app.pages and not app.view.sidebar.export.isEnabled()
    (export,) = app.controller.menus.needs["export"]
    assert not export.isEnabled()
    app.menu("Overview")
    assert "Tensors" in app.pages and app.view.sidebar.export.isEnabled() and export.isEnabled()


def test_the_sidebar_keeps_the_word_that_tells_two_long_names_apart(app, state):
    app.drop(*(save(state, f"leafvit_small_patch16_seed{seed}_augmented_final_weights.pth") for seed in (41, 42)))
    name = app.view.sidebar.name
    assert "seed41" in [stretch.text for stretch in fitted(name.stretches, name.width(), name.font())]


@pytest.mark.framework
def test_a_test_run_that_finds_a_problem_is_not_headed_no_problems_found(app, state):
    state["conv.weight"] *= 100_000  # The weights still fit in float16, and the outputs do not.
    app.drop(save(state))
    choose(app, f"{TESTS / 'models.py'}:Net")
    app.go_to("Test run")
    app.next("Run the model")
    assert app.view.page.result.findings and app.view.header.headline.text() == "The test run found a problem"
