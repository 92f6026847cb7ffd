"""One small file of each format, by its maker's library where that is a test dependency. Each holds ARRAYS."""

import json
import pickle
import struct
import zipfile
from pathlib import Path

import gguf
import google_crc32c
import h5py
import msgpack
import numpy as np
import onnx
import torch
from checkpoint_doctor.engine.formats.other.protobuf import varint
from helpers import doctor, save

_random = np.random.default_rng(0)
ARRAYS = {name: _random.normal(size=shape).astype("f4") for name, shape in (("kernel", (32, 64)), ("bias", (64,)))}
TENSORS = {name: torch.from_numpy(array) for name, array in ARRAYS.items()}


def field(number, value):
    head = varint(number << 3 | (0 if isinstance(value, int) else 2))
    return head + (varint(value) if isinstance(value, int) else varint(len(value)) + value)


def module():
    made = torch.nn.Module()
    for name, tensor in TENSORS.items():
        made.register_parameter(name, torch.nn.Parameter(tensor))
    return made


def write_gguf(path, quantization=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list([str(n) for n in range(100)])
    for name, array in ARRAYS.items():
        writer.add_tensor(name, gguf.quantize(array, quantization) if quantization else array, raw_dtype=quantization)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_h5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("kernel", data=ARRAYS["kernel"], compression="gzip")
        file["bias"] = ARRAYS["bias"]


def write_keras(path):
    write_h5("weights.h5")
    with zipfile.ZipFile(path, "w") as archive:
        archive.write("weights.h5", "model.weights.h5")
        archive.writestr("metadata.json", '{"keras_version": "3"}')


def write_onnx(path, **options):
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in ARRAYS.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors)), path, **options)


def write_flax(path, arrays=ARRAYS):
    packed = {k: msgpack.ExtType(1, msgpack.packb((a.shape, a.dtype.name, a.tobytes()))) for k, a in arrays.items()}
    Path(path).write_bytes(msgpack.packb(packed))


def write_tensorflow(path):
    def block(entries):
        body = b"".join(b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in entries)
        return body + struct.pack("<II", 0, 1)

    def masked_crc(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    entries, data = [(b"", field(1, 1))], b""
    for name, array in sorted(ARRAYS.items()):
        masked = masked_crc(array.tobytes())
        shape = b"".join(field(2, field(1, size)) for size in array.shape)
        entry = field(1, 1) + field(2, shape) + field(4, len(data)) + field(5, array.nbytes) + b"\x35" + masked
        entries.append((name.encode(), entry))
        data += array.tobytes()
    table = block(entries)
    index = block([(b"~", varint(0) + varint(len(table)))])
    footer = (b"\0\0" + varint(len(table) + 5) + varint(len(index))).ljust(40, b"\0")
    blocks = b"".join(part + b"\0" + masked_crc(part + b"\0") for part in (table, index))
    Path(path).write_bytes(blocks + footer + struct.pack("<Q", 0xDB4775248B80FB57))
    Path(path).with_suffix(".data-00000-of-00001").write_bytes(data)


def write_stable_baselines(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps({"gamma": 0.99}))
        archive.write(save(TENSORS, "policy.pth"))


def write_shards(path):
    assert doctor("fix", save(TENSORS, "whole.pt"), "-o", path, "--shard-size", "1kB", "--no-verify").status == 0


WRITERS = {
    "zip.pt": lambda path: save(TENSORS, path),
    "legacy.pt": lambda path: save(TENSORS, path, legacy=True),
    "script.pt": lambda path: torch.jit.script(module()).save(path),
    "plain.pkl": lambda path: Path(path).write_bytes(pickle.dumps(ARRAYS)),
    "flat.safetensors": lambda path: save(TENSORS, path),
    "mindspore.ckpt": lambda path: doctor("fix", save(TENSORS, "t.pt"), "-o", path, "--to", "mindspore", "--no-verify"),
    "stored.npz": lambda path: np.savez(path, **ARRAYS),
    "deflated.npz": lambda path: np.savez_compressed(path, **ARRAYS),
    "paddle.pdparams": lambda path: Path(path).write_bytes(pickle.dumps(ARRAYS | {"StructuredToParameterName@@": {}})),
    "model.gguf": write_gguf,
    "model.h5": write_h5,
    "model.keras": write_keras,
    "model.onnx": write_onnx,
    "model.msgpack": write_flax,
    "model.index": write_tensorflow,
    "agent.zip": write_stable_baselines,
    "shards": write_shards,
}


def sample(name):
    WRITERS[name](name)
    return Path(name)
