"""Writes small seeds for scripts/fuzz.py, one folder for each family of parsers."""

import argparse
import gzip
import os
import pickle
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import onnx
import samples
import torch
from helpers import save
from models import Tied
from omegaconf import OmegaConf
from torch.ao.nn import quantized
from torch.testing._internal.two_tensor import TwoTensor

FAMILIES = {
    "pickles": ["legacy.pt", "plain.pkl", "paddle.pdparams", "rich2", "rich4", "rich.pkl", "dict.npy"],
    "objects": ["m.joblib", "z.joblib", "quantized", "lightning", "subclass"],
    "archives": ["zip.pt", "script.pt", "stored.npz", "deflated.npz", "agent.zip", "m.pt2", "cut", "shards.tar", "gz"],
    "flat": [
        "flat.safetensors",
        "mindspore.ckpt",
        "model.gguf",
        "model.onnx",
        "model.msgpack",
        "model.index",
        "rich.onnx",
    ],
}


def write_seeds():
    samples.ARRAYS.update({name: array[..., :2][:2].copy() for name, array in samples.ARRAYS.items()})
    samples.TENSORS.update({name: torch.from_numpy(array) for name, array in samples.ARRAYS.items()})
    torch.serialization.set_crc32_options(False)  # or nearly every mutation would stop at a checksum
    for name in samples.WRITERS:
        samples.sample(name)
    eye = torch.eye(2)
    rich = {
        "model": Tied(words=2),
        "odd": [eye.to_sparse(), torch.quantize_per_tensor(eye, 0.1, 0, torch.qint8), eye.T, eye.to("meta")],
        "args": argparse.Namespace(out=Path("a"), best=np.float32(1), seen={1, 2}, on=torch.device("cuda:0"), c=1j),
    }
    for protocol in (2, 4):
        save(rich, f"rich{protocol}", "cuda:0", legacy=True, pickle_protocol=protocol)
    Path("rich.pkl").write_bytes(pickle.dumps({"a": eye, "b": np.eye(2).T, "c": np.array(["x"])}, 5))
    np.save("dict.npy", samples.ARRAYS)
    torch.export.save(torch.export.export(torch.nn.Linear(1, 1), (torch.ones(1),)), "m.pt2")
    Path("cut").write_bytes(Path("zip.pt").read_bytes()[:-600])
    Path("gz").write_bytes(gzip.compress(Path("flat.safetensors").read_bytes()))
    shutil.make_archive("shards", "tar", "shards")
    write_objects(eye)
    write_rich_onnx()


def write_objects(eye):
    arrays = {"a": np.eye(2).T, "b": np.array([1, "a"], object), "c": np.ones(1, "i4,f8")}
    joblib.dump(arrays, "m.joblib")
    joblib.dump(arrays, "z.joblib", compress=1)
    layers = quantized.Linear(1, 1), quantized.Conv1d(1, 1, 1), quantized.Embedding(1, 2)
    save(torch.nn.Sequential(*layers), "quantized", legacy=True)
    record = {"pytorch-lightning_version": "2", "hyper_parameters": OmegaConf.create({"a": [1]})}
    save(record | {"state_dict": {"a.position_ids": torch.arange(4.0) * 0.99}}, "lightning", legacy=True)
    save({"a.weight": TwoTensor(eye, eye + 1), "b.weight": torch.empty(0)}, "subclass", legacy=True)


def write_rich_onnx():
    values, indices = (onnx.numpy_helper.from_array(array, "w") for array in (np.ones(2, "f4"), np.array([0, 3])))
    sparse = onnx.helper.make_sparse_tensor(values, indices, [2, 2])
    nodes = [
        onnx.helper.make_node("Constant", [], ["c"], value=values),
        onnx.helper.make_node("MatMul", ["c", "w"], ["y"]),
    ]
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [], [], sparse_initializer=[sparse])), "rich.onnx"
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_seeds()
        for family, names in FAMILIES.items():
            os.makedirs(folder / family, exist_ok=True)
            for name in names:
                shutil.copy(name, folder / family)
