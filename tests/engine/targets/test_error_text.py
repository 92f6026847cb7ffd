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


def wanted_by(text, state):
    slots = parse_error(text).against(open_checkpoint(save(state))).slots
    return {key: slot.shape for key, slot in slots.items()}


def shapes_of(model):
    return {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}


def test_what_a_lenient_load_returns_is_a_target():
    model, state = layers("stem", 3), layers("body", 3).state_dict()
    assert wanted_by(repr(model.load_state_dict(state, strict=False)), state).keys() == shapes_of(model).keys()


def test_two_errors_about_one_file_are_refused_and_one_about_another_file_is_passed_over():
    state = layers("body", 7).state_dict()
    first, second = error_of(layers("stem", 7), state), error_of(layers("body", 3), state)
    with pytest.raises(BadRequest, match="2 different errors"):
        wanted_by(f"{first}\n{second}", state)
    other = error_of(layers("stem", 7), layers("trunk", 7).state_dict())
    assert wanted_by(f"{second}\n{other}\n{second}", state) == shapes_of(layers("body", 3))


def test_the_mixed_lines_of_several_ranks_are_one_error():
    model, state = layers("stem", 3), layers("body", 7).state_dict()
    lines = [f"[rank{rank}]: {line}" for line in error_of(model, state).splitlines() for rank in (1, 0)]
    assert wanted_by("\n".join(lines), state).keys() == shapes_of(model).keys()


def test_the_error_about_instance_norm_statistics_is_a_target():
    state = dict(nn.Sequential(nn.InstanceNorm1d(3, affine=True, track_running_stats=True)).state_dict())
    del state["0.num_batches_tracked"]
    model = nn.Sequential(nn.InstanceNorm1d(3, affine=True))
    assert wanted_by(error_of(model, state), state) == shapes_of(model)


def test_the_errors_of_torch_before_0_4_are_targets():
    model = layers("stem", 3)
    wrapped = repr(KeyError('unexpected key "module.stem.weight" in state_dict'))
    assert wanted_by(wrapped, prefixed(model.state_dict())) == shapes_of(model)
    record = repr(KeyError('unexpected key "epoch" in state_dict'))
    assert wanted_by(record, {"epoch": 3, "state_dict": model.state_dict()}) == shapes_of(model)
    missing = repr(KeyError("missing keys in state_dict: \"{'aux.bias'}\""))
    assert wanted_by(missing, model.state_dict()) == shapes_of(model) | {"aux.bias": None}
    resized = (
        "RuntimeError: While copying the parameter named fc.weight, whose dimensions in the model are "
        "torch.Size([3, 6]) and whose dimensions in the checkpoint are torch.Size([7, 6])."
    )
    assert wanted_by(resized, layers("stem", 7).state_dict()) == shapes_of(model)
    with pytest.raises(BadRequest, match="only in part"):
        wanted_by('unexpected key "body.weight" in state_dict', layers("body", 3).state_dict())


def test_mindspores_errors_are_targets():
    state = layers("stem", 7).state_dict()
    resized = (
        "RuntimeError: For 'load_param_into_net', fc.weight in the argument 'net' should have the same shape as "
        "fc.weight in the argument 'parameter_dict'. But got its shape (3, 6) in the argument 'net' and shape (7, 6) "
        "in the argument 'parameter_dict'.May you need to check whether the checkpoint you loaded is correct"
    )
    assert wanted_by(resized, state) == shapes_of(layers("stem", 3))
    unfilled = f"[WARNING] ME(1:2,MainProcess) {list(prefixed(state, 'net.'))} are not loaded."
    assert list(wanted_by(unfilled, state)) == list(prefixed(state, "net."))
