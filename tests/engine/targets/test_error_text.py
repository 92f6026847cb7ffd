"""A pasted error counts only if it says all that the model expects."""

from pathlib import Path

import pytest
from checkpoint_doctor.engine.base.findings import BadRequest
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.targets.error_text import parse_error
from helpers import assert_same, fixed, prefixed, refused, save
from torch import nn


def layers(first, classes):
    return nn.ModuleDict({first: nn.Linear(4, 6), "fc": nn.Linear(6, classes)})


def error_of(model, state):
    with pytest.raises(RuntimeError) as caught:
        model.load_state_dict(state)
    return f"RuntimeError: {caught.value}"


@pytest.mark.parametrize("first", ["stem", "body"])
def test_an_error_cut_inside_a_line_is_never_taken_as_whole(first):
    model, state = layers("stem", 3), layers(first, 7).state_dict()
    text, checkpoint = error_of(model, state), open_checkpoint(save(state))
    wanted = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    taken = 0
    for size in range(len(text) + 1):
        error = parse_error(text[:size])
        # What ends just where a line of keys ends cannot be told from a whole error.
        if error is None or text[:size].rstrip().endswith('".'):
            continue
        try:
            slots = error.against(checkpoint).slots
        except BadRequest:
            continue
        taken += 1
        assert slots.keys() == wanted.keys(), text[:size]
        assert all(slot.shape in (None, wanted[key]) for key, slot in slots.items()), text[:size]
    assert taken


def test_shortened_lists_count_if_one_prefix_explains_them():
    state = (model := layers("stem", 3)).state_dict()
    text = error_of(model, saved := prefixed(state, "backbone."))
    for size in (text.index('"fc.bias'), text.index('"backbone.fc.bias') + 5):
        Path("error.txt").write_text(text[:size])
        assert_same(fixed(save(saved), "--arch", "error.txt"), state)


def test_an_error_with_a_line_of_another_kind_is_refused():
    model, state = layers("stem", 3), layers("stem", 7).state_dict()
    Path("error.txt").write_text(error_of(model, {**state, "stem.bias": 1.0}))
    assert "only in part" in refused(save(state), "--arch", "error.txt").finding("bad-target")["message"]
