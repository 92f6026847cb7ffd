"""Walks all edits: each states its effect, and each one that converts fails the proof when it is spoiled."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.base.edit import Edit, Effect
from checkpoint_doctor.engine.edits.base import apply_edits
from checkpoint_doctor.engine.edits.biases import AddZeroBias, SumBiases
from checkpoint_doctor.engine.edits.conventions import AdoptTorchLayout, Offset
from checkpoint_doctor.engine.edits.keys import Rename, RenamePattern
from checkpoint_doctor.engine.edits.layout import Fuse, Regroup, Reshape, Split, Transpose
from checkpoint_doctor.engine.edits.norms import FoldNorm, UnfoldNorm
from checkpoint_doctor.engine.edits.recipe import EDITS, recipe_text
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.probe.child import steps
from checkpoint_doctor.engine.targets.resolving import TargetRequest
from checkpoint_doctor.engine.tasks.convert import compare_models
from conversions import convert, model_options, trained
from hand_written import Mirrored, Normed
from helpers import save

A, B = "up1.weight", "up2.weight"
SAME = (Mirrored, {}, {})
FOLD = (Normed, {"eps": 1e-5}, {})
UNFOLD = (Normed, {}, {"eps": 1e-5})
HALVES = Split(A, ["top", "bottom"], [8, 8])
BIAS_HALVES = Split("up1.bias", ["top", "bottom"], [8, 8])
# Each of these ends in weights that load strictly. The edit that it is listed under has made them wrong.
SPOILED = {
    Rename: (SAME, [Rename({A: B, B: A})]),
    RenamePattern: (SAME, [RenamePattern("up1", "x"), RenamePattern("up2", "up1"), RenamePattern("x", "up2")]),
    Transpose: (SAME, [Transpose(A)]),
    Reshape: (SAME, [Transpose("stem.weight"), Reshape("stem.weight", [16, 6])]),
    Regroup: (SAME, [Regroup(A, blocks=[1, 0])]),
    Fuse: (SAME, [HALVES, Fuse(["bottom", "top"], A)]),
    Split: (SAME, [Fuse([A, B], "both"), Split("both", [B, A], [16, 16])]),
    Offset: (SAME, [Offset(A, 0.5)]),
    AddZeroBias: (
        SAME,
        [
            BIAS_HALVES,
            SumBiases(["top", "bottom"], "sum"),
            AddZeroBias("zeros", 8, A),
            Fuse(["sum", "zeros"], "up1.bias"),
        ],
    ),
    SumBiases: (SAME, [SumBiases(["up1.bias", "up2.bias"], "up1.bias"), AddZeroBias("up2.bias", 16, A)]),
    AdoptTorchLayout: (SAME, [Transpose(A), AdoptTorchLayout()]),
    FoldNorm: (FOLD, [FoldNorm("conv", "bn", eps=1.0)]),
    UnfoldNorm: (UNFOLD, [Offset("conv.bias", 1.0), UnfoldNorm("conv", "bn")]),
}


def concrete_edits(kind=Edit):
    for subclass in kind.__subclasses__():
        if not inspect.isabstract(subclass):
            yield subclass
        yield from concrete_edits(subclass)


def test_every_edit_is_listed_under_a_name_of_its_own_and_states_its_effect():
    assert set(concrete_edits()) == set(EDITS.values())
    assert all(isinstance(kind.effect, Effect | property) for kind in EDITS.values())


def test_every_edit_that_may_convert_has_a_spoiled_case():
    converting = {
        kind for kind in EDITS.values() if kind.effect is Effect.CONVERTS or isinstance(kind.effect, property)
    }
    assert converting <= SPOILED.keys()


@pytest.mark.parametrize("kind", SPOILED, ids=lambda kind: kind.op)
def test_a_spoiled_edit_fails_the_proof_though_no_run_was_asked_for(jobs, monkeypatch, kind):
    (model_class, source, target), edits = SPOILED[kind]
    assert any(isinstance(edit, kind) and edit.effect is Effect.CONVERTS for edit in edits)
    trained(model_class(**source))
    Path("recipe.json").write_text(recipe_text(edits))
    # Naming a source model would force the run, so it is found as a config or the catalogue would find it.
    request = TargetRequest(model_options("--arch", model_class, {})[1], source)
    monkeypatch.setattr(compare_models, "known_source", lambda revision: request)
    result = convert("--recipe", "recipe.json", *model_options("--arch", model_class, target))
    assert result.status == 1 and not Path("out.pt").exists()
    # The run refuses the outputs, or else it has found the mistake and offers to undo it.
    assert "comparing" in jobs and result.codes("error") & {"outputs-differ", "renamed-keys"}


def test_the_search_tries_each_step_as_the_engine_applies_it():
    state = {"a": torch.randn(4, 6), "b": torch.randn(4, 2), "c": torch.randn(4), "d": torch.randn(4)}
    tried = [
        steps.fuse(["a", "b"], "wide", axis=1),
        steps.regroup("wide", (2, 4), (1, 0), axis=1),
        steps.split("wide", ["left", "right"], [3, 5], axis=1),
        steps.transpose("left"),
        steps.reshape("right", (2, 10)),
        steps.sum_biases(["c", "d"], "sum"),
        steps.offset("sum", -1.0),
        steps.add_zero_bias("zeros", 3, "sum"),
        *steps.rename({"left": "right", "right": "left"}),
    ]
    expected = steps.applied({key: tensor.numpy() for key, tensor in state.items()}, tried)
    edits = [EDITS[step["op"]](**{name: step[name] for name in step if name != "op"}) for step in tried]
    tensors = apply_edits(open_checkpoint(save(state)), edits).weights.tensors
    assert tensors.keys() == expected.keys()
    for key, tensor in tensors.items():
        np.testing.assert_array_equal(tensor.values().reshape(tensor.shape), expected[key])
