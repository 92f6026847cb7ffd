"""The revision on screen is the one that is exported, whatever jobs overlap."""

import gc
import math
import random
import weakref
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.app.window.actions import export_plan
from checkpoint_doctor.app.window.state import document, value_scan
from checkpoint_doctor.engine.edits.keys import Drop, Rename
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import QuestionDialog, RefusalDialog
from driver import run_events
from helpers import assert_same, doctor, load, prefixed, save


def start_choosing(app, path):
    app.controller.actions.targets.choose(app.document, TargetRequest(str(path)) if path else None)


def cancel(app):
    app.until(app.controller.status.cancel_button.isVisible)
    app.click(app.controller.status.cancel_button, wait=False)


def test_a_fix_that_was_undone_is_not_exported(app, hold, state):
    app.drop(save(prefixed(state)))
    app.menu("Fix all safe")
    diagnosis = hold(document, "take_snapshot")
    app.menu("Undo", wait=False)
    app.until(diagnosis.reached.is_set)
    app.menu("Export…", wait=False)
    diagnosis.released.set()
    app.wait()
    app.export("out.pt", start=None)
    assert_same(load("out.pt"), prefixed(state))
    assert app.changes == []


def test_an_undone_fix_that_is_needed_stops_the_export_until_it_is_ticked(app, state):
    app.drop(save(state, device="cuda:0"))
    app.menu("Fix all safe")
    app.menu("Undo")
    app.menu("Export…")
    form = app.dialog(ExportDialog)
    assert not form.confirm.isEnabled()
    app.click(form.panel.offers["device-storage"])
    app.export("out.pt", start=None)
    assert app.changes == ["Move to CPU"]


def test_an_export_started_during_a_diagnosis_has_the_last_edit(app, hold, state):
    app.drop(save(state))
    diagnosis = hold(document, "take_snapshot")
    app.view.keys.edited.emit("Drop", [Drop(["fc.bias"])])
    app.until(diagnosis.reached.is_set)
    app.menu("Export…", wait=False)
    diagnosis.released.set()
    app.wait()
    app.export("out.pt", start=None)
    assert load("out.pt").keys() == state.keys() - {"fc.bias"}


def test_a_second_edit_during_the_first_is_kept(app, hold, state):
    app.drop(save(prefixed(state), device="cuda:0"))
    diagnosis = hold(document, "take_snapshot")
    app.click(app.card("device-storage").buttons[0], wait=False)
    app.until(diagnosis.reached.is_set)
    app.click(app.card("wrapper-prefix").buttons[0], wait=False)
    diagnosis.released.set()
    app.wait()
    assert app.changes == ["Move to CPU", "Remove prefix"] and app.codes == set()


def test_an_edit_made_while_a_target_is_built_is_kept(app, hold, state):
    app.drop(save(prefixed(state), device="cuda:0"))
    building = hold(document, "resolve")
    start_choosing(app, save(state, "target.pt"))
    app.until(building.reached.is_set)
    app.click(app.card("device-storage").buttons[0], wait=False)
    building.released.set()
    app.wait()
    assert app.changes == ["Move to CPU"] and app.document.target.name == "target.pt"


@pytest.mark.parametrize("stage, prefix", [("resolve", "old."), ("take_snapshot", "new.")])
def test_after_a_cancelled_change_of_target_the_export_is_for_the_model_on_screen(app, hold, state, stage, prefix):
    app.drop(save(state))
    app.choose_architecture(save(prefixed(state, "old."), "old.pt"))
    job = hold(document, stage)
    start_choosing(app, save(prefixed(state, "new."), "new.pt"))
    app.until(job.reached.is_set)
    cancel(app)
    job.released.set()
    app.wait()
    assert app.view.header.model.text() == f"{prefix}pt"
    assert app.state == ("error" if stage == "resolve" else "unchecked")
    app.export("out.pt")
    assert_same(load("out.pt"), prefixed(state, prefix))


def test_cancelling_a_rescan_leaves_a_file_with_nan_red(app, hold, state):
    state["fc.bias"][1] = math.nan
    app.drop(save(prefixed(state)))
    scan = hold(value_scan, "measure")
    app.menu("Fix all safe", wait=False)
    app.until(scan.reached.is_set)
    app.until(lambda: not app.document.is_busy)
    cancel(app)
    scan.released.set()
    app.wait()
    assert app.document.value_findings is None
    assert app.state == "error" and app.codes == {"non-finite"}


def test_a_cancelled_first_scan_is_not_checked(app, hold, state):
    scan = hold(value_scan, "measure")
    app.controller.workspace.open([save(state)])
    app.until(scan.reached.is_set)
    cancel(app)
    scan.released.set()
    app.wait()
    assert app.state == "unchecked"
    app.next("Check the values")
    assert app.state == "sound"


def test_an_edit_that_does_not_fit_is_taken_back_alone(app, hold, state):
    app.drop(save(state))
    diagnosis = hold(document, "take_snapshot")
    app.document.apply([("Fits", [Drop(["fc.bias"])])])
    app.document.apply([("Clashes", [Rename({"fc.weight": "bn.weight"})])])
    diagnosis.released.set()
    app.wait()
    assert "bn.weight" in app.dialog(RefusalDialog).findings.cards[0].finding.detail
    assert app.changes == ["Fits"] and app.document.is_diagnosed and not app.document.undo.canRedo()


def test_an_edit_during_an_export_is_not_called_exported(app, hold, state):
    app.drop(save(state))
    app.menu("Export…")
    (form := app.dialog(ExportDialog)).verify.setChecked(False)
    export = hold(export_plan.OfferedExport, "run")
    app.click(form.confirm, wait=False)
    app.until(export.reached.is_set)
    app.document.apply([("Drop", [Drop(["fc.bias"])])])
    export.released.set()
    app.wait()
    assert app.state == "pending" and "fc.bias" in load("in-fixed.pt")


def test_quitting_during_an_export_asks_first(app, hold, state):
    app.drop(save(state))
    app.menu("Export…")
    export = hold(export_plan.OfferedExport, "run")
    app.click(app.dialog(ExportDialog).confirm, wait=False)
    app.until(export.reached.is_set)
    for button, stays in (("dismiss", True), ("confirm", False)):
        app.window.close()
        app.click(getattr(app.dialog(QuestionDialog), button), wait=False)
        assert app.window.isVisible() == stays
    export.released.set()
    app.wait()
    assert not list(Path().glob("*fixed*"))


def compare_with_command_line(app, name):
    """Both export the same tensors, or both refuse."""
    app.wait()
    for refusal in app.window.findChildren(RefusalDialog):
        refusal.close()
    app.menu("Save the recipe…")
    app.choose_file(f"{name}.json")
    model = app.view.header.model.text()
    arch = ["--arch", model] if app.document.target else []
    result = doctor("fix", "in.pt", "-o", f"{name}-cli.pt", "--recipe", f"{name}.json", "--no-verify", *arch)
    app.menu("Export…")
    form = app.dialog(ExportDialog)
    form.path.setText(f"{name}.pt")
    form.verify.setChecked(False)
    app.wait()
    assert form.confirm.isEnabled() == (result.status == 0), result.text
    if result.status:
        app.click(form.dismiss)
    else:
        app.finish_export()
        assert_same(load(f"{name}.pt"), load(f"{name}-cli.pt"))
    return result.status == 0


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_actions_exports_what_the_command_line_does(app, state, seed):
    chance = random.Random(seed)
    app.drop(save(prefixed(state), device="cuda:0"))
    wider = state | {"fc.weight": torch.ones(9, state["fc.weight"].shape[1]), "fc.bias": torch.ones(9)}
    targets = [None, save(state, "a.pt"), save(prefixed(state, "net."), "b.pt"), save(wider, "c.pt")]

    def fix_one():
        snapshot = app.document.snapshot
        finding = chance.choice([None, *snapshot.diagnosis.steps])
        if finding:
            steps = [*snapshot.diagnosis.before(finding), finding]
            app.document.add_changes([document.Change.of(step) for step in steps])

    def remove_one():
        if app.document.changes:
            app.document.remove_change(chance.choice(app.document.changes))

    actions = [
        fix_one,
        fix_one,
        remove_one,
        app.controller.actions.fixes.fix_all_safe,
        app.document.undo.undo,
        app.document.undo.redo,
        lambda: start_choosing(app, chance.choice(targets)),
        app.controller.status.cancel,
    ]
    for number in range(5):
        for _ in range(6):
            chance.choice(actions)()
            run_events(chance.choice([0, 0, 20]))  # so that some jobs end, and some are overtaken
        compare_with_command_line(app, f"out{number}")
    app.choose_architecture("a.pt")
    while app.document.changes:
        app.document.remove_change(app.document.changes[-1])
    app.menu("Fix all safe")
    assert compare_with_command_line(app, "last")


def test_no_card_keeps_the_index_of_a_closed_file(app, state):
    app.drop(save(prefixed(state)))
    assert app.card("wrapper-prefix")
    source = weakref.ref(app.document.source)
    app.menu("Close")

    def is_freed():
        gc.collect()
        return source() is None

    app.until(is_freed)
    assert not app.cards
