"""A guess stops the export until a run confirms it or the user accepts it by its own code."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.engine.checks.context import Options
from checkpoint_doctor.engine.checks.diagnosis import diagnose
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.engine.tasks.convert.conversion import compare_outputs
from checkpoint_doctor.engine.tasks.request import Request
from conversions import assert_computes_the_same, both_models, convert, is_proved, model_options, trained
from hand_written import Mirrored, NeedsNames, Reader
from helpers import TESTS, assert_same, doctor, load

pytestmark = pytest.mark.usefixtures("jobs")
RENAME = ["--accept", "renamed-keys"]
UPWARDS = {"names": "dec1,dec2,dec3"}


def test_layers_that_count_down_are_paired_by_their_order_and_as_a_guess():
    model = trained(Mirrored())
    words = [*model_options("--arch", Mirrored, UPWARDS), *RENAME]
    result = convert(*words)
    assert result.status == 1 and not Path("out.pt").exists()
    message = result.finding("unconfirmed-order")["message"]
    assert "--source-arch" in message and "--accept unconfirmed-order" in message
    assert any(
        line.startswith("up3.weight → dec1.weight") for line in result.finding("renamed-keys")["fix"]["evidence"]
    )
    result = convert(*words, "--accept", "unconfirmed-order", "--save-recipe", "recipe.json")
    assert result.status == 0 and result.codes("warning") == {"unconfirmed-order"}
    assert_computes_the_same(Mirrored(**UPWARDS), model, torch.randn(2, 6))
    replayed = doctor("fix", "in.pt", "-o", "again.pt", "--recipe", "recipe.json", "--no-verify")
    assert replayed.status == 0 and replayed.codes() == {"unconfirmed-order"}
    assert_same(load("again.pt"), load("out.pt"))


def test_a_decoder_in_a_file_with_no_order_may_count_down_too():
    trained(Mirrored(), "in.safetensors")
    result = doctor("diagnose", "in.safetensors", *model_options("--arch", Mirrored, {"names": "0,1,2"}))
    assert "unconfirmed-order" in result.codes("error")


@pytest.mark.parametrize("style", ["stacked", "by_head"])
def test_a_run_confirms_or_corrects_a_guessed_layout(style):
    model = trained(Reader(style))
    assert "unconfirmed-layout" in convert(*model_options("--arch", Reader, {}), *RENAME).codes("error")
    result = convert(*both_models(Reader, {"style": style}, {}), *RENAME)
    assert is_proved(result) and "unconfirmed-layout" not in result.codes()
    assert_computes_the_same(Reader(), model, torch.arange(8)[None])


def test_a_run_that_cannot_confirm_says_why_and_does_not_ask_for_the_source_again():
    trained(NeedsNames())
    result = convert(*both_models(NeedsNames, {}, UPWARDS), *RENAME)
    assert result.status == 1 and "--source-arch" not in result.text
    assert "--input" in result.finding("run-inconclusive")["message"]


def test_a_guess_outlives_its_fix_until_a_run_confirms_it():
    trained(Mirrored())
    spec = f"{TESTS / 'hand_written.py'}:Mirrored"
    revision = Request(TargetRequest(spec, UPWARDS), source_model=TargetRequest(spec)).open(Path("in.pt"))

    def errors(edits):
        return diagnose(replace(revision, edits=edits).replay(), revision.target).errors

    renames = errors(())[0].fix.edits
    assert [error.code for error in errors(renames)] == ["unconfirmed-order"]
    fix = compare_outputs(replace(revision, edits=renames), Options(), Probe()).fix
    assert fix.safety == "safe" and not errors((*renames, *fix.edits))
