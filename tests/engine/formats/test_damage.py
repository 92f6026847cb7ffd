"""Cut and corrupted files, and the limits."""

import gzip
import json
import os
import pickle
import struct
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.engine.base import limits
from helpers import assert_same, doctor, fixed, flip, raw, refused, save
from samples import field


def written(form, tensors):
    if form == "mindspore":
        doctor("fix", save(tensors), "-o", "in.ckpt", "--to", form, "--no-verify")
        return Path("in.ckpt")
    return save(tensors, "in.safetensors" if form == "safetensors" else "in.pt", legacy=form == "legacy")


@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors", "mindspore"])
def test_every_whole_tensor_of_a_cut_file_is_salvaged(form):
    tensors = {f"layer{n}.weight": torch.randn(40, 40) for n in range(6)}
    path = written(form, tensors)
    path.write_bytes(left := path.read_bytes()[: path.stat().st_size * 6 // 10])
    whole = {name: tensor for name, tensor in tensors.items() if raw(tensor).numpy().tobytes() in left}
    lost = set(refused(path).finding("truncated")["keys"])
    # MindSpore has no index, so only the tensor at the cut has a name.
    assert lost == ({"layer3.weight"} if form == "mindspore" else tensors.keys() - whole.keys())
    assert_same(fixed(path, "--accept", "truncated"), whole)


@pytest.mark.parametrize("form", ["zip", "legacy", "mindspore"])
def test_a_preallocated_download_gives_no_tensor_that_ends_in_its_zeros(form):
    tensors = {f"layer{n}.weight": torch.randn(40, 40) for n in range(6)}
    size = (path := written(form, tensors)).stat().st_size
    os.truncate(path, size * 6 // 10)
    os.truncate(path, size)
    kept = fixed(path, "--accept", "truncated")
    assert len(kept) == 3
    assert_same(kept, {name: tensors[name] for name in kept})


def test_a_bad_crc_is_traced_to_its_tensor_and_stops_an_export(state):
    flip(path := save(state), state["fc.weight"])
    assert doctor("diagnose", path, "--quick").codes() == set()
    assert doctor("diagnose", path, "--deep").finding("checksum")["keys"] == ["fc.weight"]
    assert refused(path).codes() == refused(path, "--dtype", "float64").codes() == {"checksum"}


def test_zero_crcs_are_healthy(state):
    torch.serialization.set_crc32_options(False)
    try:
        path = save(state)
    finally:
        torch.serialization.set_crc32_options(True)
    assert doctor("diagnose", path, "--deep").codes() == set()


def test_mindspore_byte_counts():
    def entry(name, size):
        return field(1, field(1, name) + field(2, field(1, 4) + field(2, b"Float32") + field(3, bytes(size))))

    Path("in.ckpt").write_bytes(entry(b"short.weight", 12) + entry(b"right.weight", 16))
    assert refused("in.ckpt").finding("damaged")["keys"] == ["short.weight"]


def safetensors_file(header, data):
    text = json.dumps(header).encode()
    Path("in.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return "in.safetensors"


def byte_range(start, stop):
    return {"dtype": "U8", "shape": [stop - start], "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    "header",
    [
        {"a": byte_range(0, 2), "b": byte_range(3, 5)},
        {"a": byte_range(0, 5), "b": byte_range(0, 5)},
        {"a": byte_range(0, 4)},
        {"a": byte_range(0, 5), "__metadata__": {"epoch": 3}},
    ],
    ids=["gap", "alias", "trailing", "metadata"],
)
def test_headers_that_the_library_refuses_are_mended(header):
    path = safetensors_file(header, bytes(range(5)))
    with pytest.raises(Exception, match="deserializing header"):
        torch.load(path)
    expected = {k: torch.arange(*v["data_offsets"], dtype=torch.uint8) for k, v in header.items() if "shape" in v}
    assert_same(fixed(path, out="out.safetensors"), expected)


def test_overlapping_tensors_need_review():
    path = safetensors_file({"a": byte_range(0, 3), "b": byte_range(2, 5)}, bytes(5))
    assert refused(path).finding("bad-header")["fix"]["safety"] == "review"


def gzipped(data, times):
    return gzipped(gzip.compress(data), times - 1) if times else data


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\2" + b"]" * 5000 + b"a" * 4999 + b".",
        struct.pack("<Q", 1 << 40) + b'{"a":',
        b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0),
        gzipped(b"x", limits.WRAPPINGS + 2),
    ],
    ids=["nesting", "header", "tensors", "wrappings"],
)
def test_input_past_a_limit_is_refused(content):
    Path("in").write_bytes(content)
    assert doctor("diagnose", "in").codes() == {"over-limit"}


def test_nesting_just_below_the_limit_is_exported():
    tree = torch.ones(1)
    for _ in range(limits.NESTING - 10):
        tree = {"a": tree}
    assert doctor("fix", save(tree, device="cuda:0"), "-o", "out.pt", "--no-verify").status == 0
    assert_same(torch.load("out.pt"), tree)


def test_the_unpacked_size_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1 << 20)
    Path("in.gz").write_bytes(gzip.compress(bytes(2 << 20)))
    assert doctor("diagnose", "in.gz").codes() == {"over-limit"}


def test_a_declared_size_is_not_allocated():
    Path("in.pkl").write_bytes(b"\x80\4" + pickle.BINBYTES8 + struct.pack("<Q", 1 << 50) + b".")
    assert doctor("diagnose", "in.pkl").codes() == {"truncated"}
    path = safetensors_file({"a": byte_range(0, 1 << 39)}, b"")
    assert doctor("diagnose", path, "--deep").codes() == {"truncated"}
