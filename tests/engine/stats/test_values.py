"""Any slice of any tensor."""

import json
import math

import checkpoint_doctor
import pytest
import torch
from checkpoint_doctor.engine.base.findings import BadRequest
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.tasks.inspect.values import look_up
from helpers import doctor, save
from numpy import s_

VIEW = torch.arange(120.0).reshape(4, 5, 6).bfloat16().permute(2, 0, 1)


def values(tensor, text=""):
    found = look_up(open_checkpoint(save({"model": {"a.weight": tensor}})), "a.weight", text)
    return json.loads(json.dumps(found.to_json(), allow_nan=False))["values"]


@pytest.mark.parametrize(
    "text, index",
    [
        ("", s_[:]),
        ("1,0:2,-2:", s_[1, 0:2, -2:]),
        ("[-1, 2, 3]", s_[-1, 2, 3]),
        ("..., ::-2", s_[..., ::-2]),
        ("::4, 1", s_[::4, 1]),
        ("3:99, ..., 0", s_[3:99, ..., 0]),
        ("2:2", s_[2:2]),
    ],
)
def test_a_slice_is_what_python_gives(text, index):
    assert values(VIEW, text) == VIEW.float().numpy()[index].tolist()


@pytest.mark.parametrize("text", ["6", "0,0,0,0", "a", "::0", "1:2:3:4", "0,,1", "...,..."])
def test_a_bad_slice_is_refused(text):
    with pytest.raises(BadRequest, match="slice"):
        values(VIEW, text)


def test_every_kind_of_value_is_strict_json():
    assert values(torch.tensor([math.nan, -math.inf, 0.5])) == ["NaN", "-Infinity", 0.5]
    assert values(torch.tensor(2**62 + 1)) == 2**62 + 1
    assert values(torch.tensor(math.inf)) == "Infinity"
    assert values(torch.tensor([True, False])) == [True, False]
    assert values(torch.tensor([1 + 2j])) == [[1, 2]]


def test_only_the_slice_of_a_huge_tensor_is_read():
    huge = torch.arange(4.0).expand(1 << 30, 4)
    assert values(huge, "-1, 1:3") == [1, 2]
    with pytest.raises(BadRequest, match="too many"):
        values(huge)


def test_a_name_that_is_unclear_or_wrong_is_explained():
    checkpoint = open_checkpoint(save({"model": {"fc.bias": torch.ones(1)}, "ema": {"fc.bias": torch.zeros(1)}}))
    assert look_up(checkpoint, "ema/fc.bias").values == [0]
    with pytest.raises(BadRequest, match=r"model/fc\.bias, ema/fc\.bias"):
        look_up(checkpoint, "fc.bias")
    with pytest.raises(BadRequest, match=r"nearest names: model/fc\.bias"):
        look_up(checkpoint, "model/fc.bais")


def test_the_command_and_the_api():
    path = save({"a.weight": VIEW})
    assert doctor("values", path, "a.weight", "--slice", "-1,0:2,-2:")["values"] == VIEW[-1, 0:2, -2:].tolist()
    assert checkpoint_doctor.values(path, "a.weight", "1").tolist() == VIEW[1].tolist()
    assert doctor("values", path, "b.weight").status == 2


def test_a_reparametrized_weight_is_measured_and_read_as_the_weight():
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(40, 30))
    layer.parametrizations.weight.original1.data[3, 5] = 5000  # in a piece; the weight is normalized
    path = save(torch.nn.Sequential(layer).state_dict())
    rows = {row["name"]: row for row in doctor("stats", path)["tensors"]}
    assert rows["0.weight"]["max"] == pytest.approx(layer.weight.max().item())
    assert rows["0.parametrizations.weight.original1"]["part_of"] == "0.weight"
    assert "original1" not in doctor("stats", path, as_json=False).text
    assert doctor("values", path, "0.weight", "--slice", "3")["values"] == pytest.approx(layer.weight[3].tolist())
    assert "outlier" not in doctor("diagnose", path, "--deep").codes()
