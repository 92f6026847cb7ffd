"""Seeded round trips through every writer, and cuts and flips at random places."""

from pathlib import Path

import pytest
import torch
from helpers import assert_same, doctor, fixed, load, save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import TENSORS, WRITERS, sample

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=[*HealthCheck])
COMMON = [torch.float64, torch.float32, torch.float16, torch.int64, torch.int16, torch.int8, torch.uint8]
DTYPES = {
    "torch": [*COMMON, torch.bfloat16, torch.float8_e5m2, torch.uint32, torch.complex128],
    "torch-legacy": [*COMMON, torch.bfloat16, torch.complex64],
    "safetensors": [*COMMON, torch.bfloat16, torch.float8_e4m3fn, torch.uint64],
    "npz": [*COMMON, torch.complex64],
}


@st.composite
def views(draw, dtypes):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(st.lists(st.integers(0, 5), max_size=4))
    count = torch.Size(shape).numel() * dtype.itemsize
    data = torch.tensor([*draw(st.binary(min_size=count, max_size=count)), *bytes(16)], dtype=torch.uint8)
    tensor = data[: count + 16].view(dtype)[: count // dtype.itemsize].reshape(shape)
    tensor = tensor.permute(draw(st.permutations(range(len(shape)))))
    return tensor[tuple(slice(draw(st.integers(0, 1)), None, draw(st.integers(1, 2))) for _ in shape)]


@pytest.mark.parametrize("form", DTYPES)
@SEEDED
@given(st.data())
def test_round_trips(form, data):
    names = st.text("ab0._ é模/=", min_size=1, max_size=6).map("layer.{}".format)
    tensors = data.draw(st.dictionaries(names, views(DTYPES[form]), min_size=1, max_size=4))
    out = f"out.{'pt' if form.startswith('torch') else form}"
    assert_same(fixed(save(tensors, device="cuda:0"), "--to", form, "--accept", "non-finite", out=out), tensors)


SINGLE_FILES = sorted(WRITERS.keys() - {"shards"})


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_a_cut_never_gives_wrong_values(name):
    whole = sample(name).read_bytes()

    @SEEDED
    @given(st.integers(0, len(whole) - 1))
    def cut(size):
        Path(name).write_bytes(whole[:size])
        result = doctor("fix", name, "-o", "out.safetensors", "--accept", "all", "--force", "--no-verify")
        assert result.status in (0, 1)
        for key, tensor in load("out.safetensors").items() if not result.status else ():
            assert_same(tensor, TENSORS[key])

    cut()


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_a_flip_gives_a_finding_or_a_file(name):
    whole = sample(name).read_bytes()
    edges = st.integers(0, min(len(whole), 700) - 1)

    @SEEDED
    @given(edges | edges.map(lambda place: len(whole) - 1 - place) | st.integers(0, len(whole) - 1), st.integers(0, 7))
    def flip(place, bit):
        Path(name).write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
        result = doctor("fix", name, "-o", "out.pt", "--deep", "--force", "--no-verify")
        assert result.status == 0 or (result.status == 1 and result.codes("error"))
        if not result.status and name == "zip.pt":  # its checksums cover every value
            assert_same(load("out.pt"), TENSORS)

    flip()
