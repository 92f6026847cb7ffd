"""For every format: a file that is cut, or flipped where a checksum covers it, never gives a green export."""

import bz2
import gzip
import hashlib
import lzma
import random
import shutil
import zlib
from pathlib import Path

import h5py
import joblib
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from helpers import assert_same, doctor, load, save
from samples import ARRAYS, TENSORS, WRITERS, module, sample

TRIES = 10
KERNEL = ARRAYS["kernel"].tobytes()


def exported_program():
    class Affine(torch.nn.Module):
        def forward(self, x):
            return x @ self.kernel + self.bias

    model = module()
    model.__class__ = Affine
    torch.export.save(torch.export.export(model, (torch.ones(1, 32),)), "model.pt2")
    return "model.pt2"


def by_joblib(name, compress):
    return joblib.dump(ARRAYS, name, compress=compress)[0]


def compressed(name, compress):
    Path(name).write_bytes(compress(sample("flat.safetensors").read_bytes()))
    return name


def packed_shards(kind):
    return shutil.make_archive("packed", kind, sample("shards"))


def mindspore_with_crc():
    data = (path := sample("mindspore.ckpt")).read_bytes()
    path.write_bytes(data + b"crc_num" + zlib.crc32(data).to_bytes(10))
    return path


def mindspore_safetensors():
    crc = zlib.crc32(b"".join(name.encode() + ARRAYS[name].tobytes() for name in sorted(ARRAYS)))
    safetensors.torch.save_file(TENSORS, "ms.safetensors", {"format": "ms", "crc_num": str(crc)})
    return "ms.safetensors"


def hdf5_with_fletcher32():
    with h5py.File("checked.h5", "w") as file:
        for name, array in ARRAYS.items():
            file.create_dataset(name, data=array, fletcher32=True, chunks=array.shape)
    return "checked.h5"


def onnx_with_sha1():
    model = onnx.load(sample("model.onnx"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for tensor in model.graph.initializer:
        tensor.external_data.add(key="checksum", value=hashlib.sha1(Path("weights").read_bytes()).hexdigest())
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


def distributed():
    dcp.save(dict(TENSORS), checkpoint_id="dcp", no_dist=True)
    return "dcp"


def zero():
    Path("zero").mkdir()
    shapes = [{name: tensor.shape for name, tensor in TENSORS.items()}]
    save({"module": {}, "param_shapes": shapes}, "zero/mp_rank_00_model_states.pt")
    flat = torch.cat([tensor.flatten() for tensor in TENSORS.values()])
    state = {"zero_stage": 2, "partition_count": 1, "single_partition_of_fp32_groups": [flat]}
    save({"optimizer_state_dict": state}, "zero/zero_pp_rank_0_mp_rank_00_optim_states.pt")
    return "zero"


def lone_array():
    np.save("kernel.npy", ARRAYS["kernel"])
    return "kernel.npy"


# How to make each, and the file to damage if that is not the one that is opened.
SOURCES = {name: (lambda name=name: sample(name), None) for name in WRITERS} | {
    "shards": (lambda: sample("shards"), "shards/model-00001-of-00002.safetensors"),
    "tensorflow data": (lambda: sample("model.index"), "model.data-00000-of-00001"),
    "pt2": (exported_program, None),
    "npy": (lone_array, None),
    "joblib": (lambda: by_joblib("model.joblib", 0), None),
    "joblib zlib": (lambda: by_joblib("model.joblib", 3), None),
    "gzip": (lambda: compressed("model.gz", gzip.compress), None),
    "bzip2": (lambda: compressed("model.bz2", bz2.compress), None),
    "xz": (lambda: compressed("model.xz", lzma.compress), None),
    "tar": (lambda: packed_shards("tar"), None),
    "zip": (lambda: packed_shards("zip"), None),
    "mindspore crc": (mindspore_with_crc, None),
    "mindspore safetensors": (mindspore_safetensors, None),
    "fletcher32": (hdf5_with_fletcher32, None),
    "onnx data": (onnx_with_sha1, "weights"),
    "dcp": (distributed, "dcp/__0_0.distcp"),
    "zero": (zero, "zero/zero_pp_rank_0_mp_rank_00_optim_states.pt"),
}
# Checksums cover all that matters in these, names and shapes too; in the second group, only the values.
COVERED = ["zip.pt", "script.pt", "stored.npz", "deflated.npz", "model.keras", "model.index", "agent.zip", "pt2"]
COVERED += ["joblib zlib", "gzip", "bzip2", "xz", "zip", "tensorflow data", "onnx data", "dcp", "zero"]
VALUES_COVERED = ["mindspore crc", "mindspore safetensors", "fletcher32"]


class Trial:
    def __init__(self, name):
        make, damaged = SOURCES[name]
        self.path = make()
        self.file = Path(damaged or self.path)
        self.data = self.file.read_bytes()
        self.random = random.Random(name)
        self.whole = self.export(self.data)
        assert self.whole, "the sound file is exported"

    def export(self, data):
        """None if it is refused, with a finding that says why."""
        self.file.write_bytes(data)
        result = doctor("fix", self.path, "-o", "out.pt", "--force", "--no-verify", "--accept", "own-format")
        if result.status:
            assert result.status == 1 and result.codes("error"), result.text
            return None
        exported = load("out.pt")
        return exported if isinstance(exported, dict) else {"": exported}

    def flipped(self, place):
        data = bytearray(self.data)
        data[place] ^= 1 << self.random.randrange(8)
        return data

    def places(self):
        """Anywhere, and near both ends, where the indexes are."""
        edge = min(len(self.data), 400)
        near = [self.random.randrange(edge) for _ in range(TRIES // 2)]
        anywhere = [self.random.randrange(len(self.data)) for _ in range(TRIES // 2)]
        return [*near, *anywhere, *(len(self.data) - 1 - place for place in near), len(self.data) - 1]


@pytest.mark.parametrize("name", SOURCES)
def test_a_cut_file(name):
    trial = Trial(name)
    for size in trial.places():
        exported = trial.export(trial.data[:size])
        if exported is not None:
            assert not any(trial.data[size:]), f"cut to {size} bytes, it lost more than its padding"
            assert_same(exported, trial.whole)


@pytest.mark.parametrize("name", COVERED + VALUES_COVERED)
def test_a_flipped_bit(name):
    trial = Trial(name)
    if (start := trial.data.find(KERNEL)) >= 0:
        for _ in range(3):
            assert trial.export(trial.flipped(start + trial.random.randrange(len(KERNEL)))) is None
    else:
        assert name in COVERED
    if name in COVERED:
        for place in trial.places():
            if (exported := trial.export(trial.flipped(place))) is not None:  # such as a bit of a file's date
                assert_same(exported, trial.whole)
