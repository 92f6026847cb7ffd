"""Whatever a file holds is exported or named, and what is only new or unusual is not called damaged."""

import gzip
import io
import json
import os
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import gguf
import h5py
import joblib
import numpy as np
import onnx
import pytest
import torch
from checkpoint_doctor.engine.base import limits
from checkpoint_doctor.engine.core import scratch
from checkpoint_doctor.engine.formats.pickles import dense_records, machine
from helpers import assert_same, doctor, fixed, refused, save
from onnx import helper, numpy_helper
from samples import ARRAYS, TENSORS, sample


def left_out(path, *words):
    result = doctor("fix", path, "-o", "out.pt", "--force", "--no-verify", *words)
    assert result.status == 0, result.text
    return {entry["name"] for entry in result["left_out"]}


def tar_of(name, files):
    with tarfile.open(name, "w") as archive:
        for file in files:
            archive.add(file)
    return Path(name)


def test_an_archives_other_members_are_named():
    Path("model_config.yaml").write_text("width: 8\n")
    Path("tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    path = tar_of("in.nemo", ["model_config.yaml", "tokenizer.model", save(TENSORS, "model_weights.ckpt")])
    assert left_out(path, "--weights-only") == {"model_config.yaml", "tokenizer.model"}


def test_external_data_in_an_archive_is_not_named_as_left_out():
    onnx.save(onnx.load(sample("model.onnx")), "m.onnx", save_as_external_data=True, location="a.bin", size_threshold=0)
    assert left_out(tar_of("in.tar", ["a.bin", "m.onnx"])) == left_out(tar_of("in.tar", ["m.onnx", "a.bin"])) == set()
    assert_same(torch.load("out.pt"), TENSORS)


def test_a_tar_that_ends_between_two_members_is_cut():
    path = tar_of("in.tar", [save(TENSORS, "a.pt"), save(TENSORS, "b.pt")])
    with tarfile.open(path) as archive:
        second = archive.getmember("b.pt").offset
    os.truncate(path, second)
    assert "truncated" in refused(path).codes()


def test_links_in_a_tar_are_followed_inside_it():
    Path("blobs").mkdir()
    save(TENSORS, "blobs/abc.txt")
    Path("model.pt").symlink_to("blobs/abc.txt")
    assert_same(fixed(tar_of("in.tar", ["model.pt", "blobs"])), TENSORS)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zips_with_zip64_fields_a_comment_and_any_compression(method):
    with mock.patch("zipfile.ZIP64_LIMIT", 100), zipfile.ZipFile("in.zip", "w", method) as archive:
        archive.comment = b"weights"
        archive.writestr("läsmig.txt", "x" * 200)
        archive.write(sample("flat.safetensors"))
    assert left_out("in.zip") == {"läsmig.txt"}
    assert_same(torch.load("out.pt"), TENSORS)


def test_the_extra_files_and_code_of_torchscript_are_named():
    torch.jit.script(torch.nn.Linear(2, 2)).save("in.pt", _extra_files={"config.txt": "{}"})
    assert left_out("in.pt", "--weights-only") == {"(code)", "in/extra/config.txt"}


@pytest.mark.parametrize("name", ["in.pt", "in.npy"])
def test_a_second_save_to_the_same_file_is_named(name):
    for count in (1, 2):
        with open(name, "ab") as file:
            if name == "in.npy":
                np.save(file, ARRAYS["bias"])
            else:
                torch.save(TENSORS, file, _use_new_zipfile_serialization=False)
        assert len(left_out(name)) == count - 1


def test_tensors_in_odd_places_of_a_pickle_are_named():
    weight = torch.nn.Parameter(torch.ones(2))
    weight.scale = torch.full((3,), 2.0)
    path = save({"fc.weight": weight, "by_tensor": {torch.zeros(5): 1}})
    listed = {tensor["name"]: tensor["shape"] for tensor in doctor("inspect", path)["tensors"]}
    assert sorted(listed[name] for name in left_out(path)) == [[3], [5]]


def onnx_file(nodes=(), **parts):
    onnx.save(helper.make_model(helper.make_graph(list(nodes), "g", [], [], **parts)), "in.onnx")
    return "in.onnx"


def constant(name, array):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def test_onnx_constants_are_exported_or_named():
    nodes = [constant("fc.weight", ARRAYS["kernel"]), constant("/fc/Constant_output_0", np.array([1, -1]))]
    words = numpy_helper.from_array(np.array(["a"], object), "words")
    path = onnx_file(nodes, initializer=[numpy_helper.from_array(ARRAYS["bias"], "fc.bias"), words])
    assert left_out(path) == {"/fc/Constant_output_0", "words", "(graph)"}
    assert_same(torch.load("out.pt"), {"fc.weight": TENSORS["kernel"], "fc.bias": TENSORS["bias"]})


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_an_onnx_sparse_initializer_is_the_dense_tensor(indices):
    values = numpy_helper.from_array(np.array([3, 4], "f4"), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    assert_same(fixed(onnx_file(sparse_initializer=[sparse])), {"w": torch.tensor([[0.0, 3, 0], [0, 0, 4]])})


def test_onnx_data_is_found_in_a_subfolder_and_never_outside():
    Path("model/data").mkdir(parents=True)
    model = onnx.load(sample("model.onnx"))
    onnx.save(model, "model/in.onnx", save_as_external_data=True, location="data/w.bin", size_threshold=0)
    assert_same(fixed("model/in.onnx"), TENSORS)
    Path("model/data/w.bin").rename("www.bin")
    Path("model/in.onnx").write_bytes(Path("model/in.onnx").read_bytes().replace(b"data/w.bin", b"../www.bin"))
    assert "missing-shard" in refused("model/in.onnx").codes()


def test_an_onnx_initializer_that_became_a_node_is_damage():
    data = bytearray(sample("model.onnx").read_bytes())
    data[data.index(b"\x12\x01g") + 3] ^= 0x20
    Path("model.onnx").write_bytes(data)
    assert refused("model.onnx").codes() == {"damaged"}


def test_hdf5_links():
    with h5py.File("in.h5", "w") as file:
        file["embed/kernel"] = ARRAYS["kernel"]
        file["head/kernel"] = file["embed/kernel"]
        file["alias"] = h5py.SoftLink("/embed")
        file["embed/up"] = file["/"]
        file["far"] = h5py.ExternalLink("other.h5", "/")
        file["note"] = "text"
    assert left_out("in.h5") == {"far", "note"}
    assert_same(torch.load("out.pt"), dict.fromkeys(["embed/kernel", "head/kernel", "alias/kernel"], TENSORS["kernel"]))


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 1), ("bz2", 1), ("lzma", 1), ("xz", 1)], ids=str)
def test_joblib(compress):
    arrays = ARRAYS | {"fortran": np.asfortranarray(ARRAYS["kernel"]), "empty": np.ones((0, 2)), "one": np.array(2)}
    others = {"names": np.array(["ab", "c"]), "objects": np.array([1, "a"], object), "rows": np.ones(2, "i4,f8")}
    joblib.dump(others | arrays, "in.joblib", compress=compress)
    plain = {"names": ["ab", "c"], "objects": [1, "a"], "rows": [(1, 1.0)] * 2}
    assert_same(fixed("in.joblib"), plain | {name: np.array(array, order="C") for name, array in arrays.items()})


def test_code_in_a_joblib_array_of_objects_is_found():
    joblib.dump({"a": ARRAYS["bias"], "b": np.array([os.mkdir], object)}, "in.joblib")
    assert "executes-code" in refused("in.joblib").codes()


@pytest.mark.parametrize("name", ["bcomplex32", "bits16", "bits4x2"])
def test_torchs_undecoded_dtypes_are_copied(name):
    raw = torch.arange(32, dtype=torch.uint8)
    copy = fixed(save({"a.weight": raw.view(getattr(torch, name))}))["a.weight"]
    assert copy.dtype == getattr(torch, name) and torch.equal(copy.view(torch.uint8), raw)


def with_unknown_type(form):
    """A file in which the type of "kernel" is one from the future."""
    if form == "npz":
        np.savez("in.npz", kernel=np.zeros(4, "V2"), bias=ARRAYS["bias"])
        return Path("in.npz")
    if form == "torch":
        path = save(TENSORS | {"kernel": torch.zeros(4, dtype=torch.uint16)}, legacy=True)
        old, new = b"uint16\n", b"uint19\n"
    elif form == "safetensors":
        path = save(TENSORS | {"kernel": torch.zeros(4, dtype=torch.int16)}, "in.safetensors")
        old, new = b'"I16"', b'"I19"'
    elif form == "onnx":
        path = sample("model.onnx")
        old, new = b"\x10\x01B\x06kernel", b"\x10\x63B\x06kernel"
    else:
        path = sample("model.gguf")
        old, new = (b"kernel" + struct.pack("<IQQI", 2, 64, 32, code) for code in (0, 99))
    path.write_bytes(path.read_bytes().replace(old, new))
    return path


@pytest.mark.parametrize("form", ["torch", "safetensors", "npz", "onnx", "gguf"])
def test_an_unknown_dtype_is_neither_damage_nor_bytes(form):
    result = refused(path := with_unknown_type(form))
    assert result.finding("unknown-dtype")["keys"] == ["kernel"] and "damaged" not in result.codes()
    assert_same(fixed(path, "--accept", "unknown-dtype"), {"bias": TENSORS["bias"]})


def test_a_gguf_type_that_the_library_cannot_unpack():
    kind = gguf.GGMLQuantizationType.Q8_K
    writer = gguf.GGUFWriter("in.gguf", "llama")
    writer.add_tensor("a.weight", np.ones((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert doctor("stats", "in.gguf").status == doctor("diagnose", "in.gguf", "--deep").status == 0


@pytest.mark.parametrize(
    "name, data",
    [
        ("LZ4", b"\x04\x22\x4d\x18\x64\x40\xa7"),
        ("Darknet", struct.pack("<iiiq", 0, 2, 0, 32013312) + ARRAYS["bias"].tobytes()),
        ("Darknet", struct.pack("<4i", 0, 1, 0, 0) + ARRAYS["bias"].tobytes()),
        ("Lua Torch", struct.pack("<iii3si13s", 4, 1, 3, b"V 1", 13, b"nn.Sequential")),
        ("Lua Torch", struct.pack("<5i5s", 3, 1, 2, 2, 5, b"model")),
        ("MXNet", struct.pack("<3Q", 0x112, 0, 2)),
        ("Caffe", b"\x0a\x03net\x1a\x04data\xa2\x06\x0a\x0a\x02c1\x12\x04ReLU"),
        ("Caffe", b"\x0a\x03net\x12\x0c\x12\x01a\x1a\x01b\x22\x02c1\x28\x04"),
        ("not a checkpoint", b"x^2 is no zlib stream"),
    ],
)
def test_other_formats_are_named(name, data):
    Path("in.bin").write_bytes(data)
    assert name in doctor("diagnose", "in.bin").finding("not-a-checkpoint")["message"]


def test_an_orbax_folder_is_named():
    Path("save/state").mkdir(parents=True)
    Path("save/_CHECKPOINT_METADATA").write_text(json.dumps({}))
    assert "orbax" in doctor("diagnose", "save").finding("not-a-checkpoint")["message"]


def test_a_full_disk_is_not_damage(monkeypatch):
    class Full(io.BytesIO):
        write = mock.Mock(side_effect=OSError(28, "No space left on device"))

    Path("in.gz").write_bytes(gzip.compress(sample("zip.pt").read_bytes()))
    monkeypatch.setattr(scratch, "_in_use", {})
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    result = doctor("diagnose", "in.gz")
    assert result.codes() == {"over-limit"} and "No space" in result.text


def test_too_many_views_are_refused_before_they_are_read(monkeypatch):
    path = save(list(torch.zeros(300, 1)))
    monkeypatch.setattr(machine, "MANY_TENSORS", 10)
    dense = dense_records.Dense
    monkeypatch.setattr(dense_records, "Dense", read := mock.Mock(wraps=dense))
    monkeypatch.setattr(limits, "TENSORS", 299)
    assert doctor("diagnose", path).codes() == {"over-limit"} and read.call_count < 20
    monkeypatch.setattr(dense_records, "Dense", dense)
    monkeypatch.setattr(limits, "TENSORS", 300)
    assert doctor("diagnose", path).status == 0


@pytest.mark.parametrize("legacy", [False, True])
def test_tensor_records_that_are_read_in_one_go(legacy):
    """Past 256 objects the memo's steps grow, and sizes are written in one, two or four bytes."""
    whole = torch.randn(70_000)
    shapes = [(), (3,), (2, 300), (2, 3, 4), (1, 2, 3, 4, 5), (0, 2)]
    tensors = {f"t{n}": torch.randn(shapes[n % len(shapes)]) for n in range(60)}
    tensors |= {"far": whole[66_000:], "near": whole[:9:2], "again": tensors["t7"], "turned": tensors["t2"].T}
    tensors["learns"] = torch.ones(2, requires_grad=True)
    copy = fixed(save(tensors, device="xpu:1", legacy=legacy))
    assert_same(copy, tensors)
    assert copy["learns"].requires_grad and copy["again"].data_ptr() == copy["t7"].data_ptr()
