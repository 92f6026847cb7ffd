"""A portable program computes what the model does at any batch size, or it is not written."""

import os
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import doctor, save

pytestmark = pytest.mark.framework

NET = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 3)
        self.second = nn.Linear(6, 3)

    def forward(self, x):
        return {result}
"""
READER = """
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 4)

    def forward(self, input_ids, attention_mask=None):
        vectors = self.embed(input_ids)
        if attention_mask is not None:
            vectors = vectors * attention_mask[..., None]
        return {"total": vectors.sum(1), "nothing": None}
"""


def export(code, out, *words):
    Path("net.py").write_text(code)
    exec(code, names := {})
    model = names["Net"]().eval()
    return model, doctor("fix", save(model.state_dict()), "-o", out, "--arch", "net.py:Net", *words)


def run_onnx(path, **inputs):
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    return torch.from_numpy(onnxruntime.InferenceSession(path).run(None, arrays)[0])


@pytest.mark.framework
def test_len_of_a_tensor_leaves_the_batch_free_and_no_local_path_is_kept():
    model, result = export(NET.format(result="self.first(x.view(len(x), -1))"), "m.onnx", "--input", "1x2x3")
    assert {"same-outputs", "free-batch", "program-runs"} <= set(result["proof"]["checks"])
    x = torch.randn(7, 2, 3)
    assert torch.allclose(run_onnx("m.onnx", x=x), model(x), atol=1e-5)
    assert b"net.py" not in Path("m.onnx").read_bytes()


@pytest.mark.framework
def test_token_ids_get_a_mask_and_a_free_length():
    model, result = export(READER, "m.onnx")
    ids, mask = torch.randint(30, (4, 21)), torch.randint(2, (4, 21))
    assert torch.allclose(run_onnx("m.onnx", input_ids=ids, attention_mask=mask), model(ids, mask)["total"], atol=1e-5)
    exec(result["snippet"], names := {})
    assert [output.name for output in names["model"].get_outputs()] == ["total"]


@pytest.mark.framework
def test_the_batch_of_a_model_that_takes_sequences_first_is_its_second_axis():
    code = NET.replace("nn.Linear(6, 3)", "nn.GRU(6, 3)", 1).format(result="self.first(x)[0][-1]")
    model, _ = export(code, "m.onnx", "--input", "5x1x6")
    x = torch.randn(5, 7, 6)
    assert torch.allclose(run_onnx("m.onnx", x=x), model(x), atol=1e-5)


@pytest.mark.framework
def test_a_torch_export_program_keeps_neither_paths_nor_the_users_input():
    np.savez("private.npz", x=np.full((2, 6), 1234.5, "float32"))
    model, result = export(NET.format(result="self.first(x)"), "m.pt2", "--input", "private.npz")
    exec(result["snippet"], names := {})
    x = torch.randn(9, 6)
    assert torch.allclose(names["model"](x), model(x), atol=1e-6)
    with zipfile.ZipFile("m.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"net.py" not in content and os.getcwd().encode() not in content
    assert np.float32(1234.5).tobytes() not in content


@pytest.mark.framework
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("self.first(x) if x.max() > 50 else self.second(x)", "branches on the values"),
        ("nn.functional.dropout(self.first(x))", "other outputs at each call"),
    ],
)
def test_a_model_that_no_program_can_stand_for_is_refused_with_the_reason(result, reason):
    _, outcome = export(NET.format(result=result), "m.pt2", "--input", "4x6")
    assert reason in outcome.finding("no-program")["message"]
    assert not Path("m.pt2").exists()


@pytest.mark.framework
def test_a_batch_that_the_code_fixes_is_named():
    _, result = export(NET.format(result="torch.stack([self.first(row) for row in x])"), "m.pt2", "--input", "3x6")
    assert "3 × 6" in result.finding("fixed-batch")["message"]
    assert "free-batch" not in result["proof"]["checks"]


@pytest.mark.parametrize("words", [["-o", "m.onnx"], ["-o", "m.pt2", "--dry-run"], ["-o", "code", "--to", "code"]])
def test_weights_alone_give_no_program(state, words):
    assert doctor("fix", save(state), *words).codes() == {"no-model"}
    assert os.listdir() == ["in.pt"]
