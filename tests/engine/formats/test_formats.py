"""Every other format, and files as they really arrive."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from helpers import assert_same, doctor, fixed, flip, refused, save
from samples import ARRAYS, TENSORS, WRITERS, field, sample, write_gguf, write_onnx


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_exports_its_values(name):
    assert_same(fixed(sample(name), out="out.safetensors"), TENSORS)


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"shards", "model.index"}))
def test_formats_are_told_by_content(name):
    form = doctor("inspect", sample(name))["format"]
    assert doctor("inspect", Path(name).rename("модель 模型 (1)"))["format"] == form


@pytest.mark.parametrize("array", [np.arange(6, dtype=">i4").reshape(2, 3), np.asfortranarray(ARRAYS["kernel"])])
def test_npy_byte_and_axis_order(array):
    np.save("a.npy", array)
    assert fixed("a.npy").tolist() == array.tolist()


def test_a_dict_saved_as_npy():
    np.save("a.npy", ARRAYS)
    assert_same(fixed("a.npy"), TENSORS)


def test_gguf_blocks_are_unpacked_by_a_cast():
    kind = gguf.GGMLQuantizationType.Q8_0
    write_gguf("q.gguf", kind)
    assert [t["shape"] for t in doctor("inspect", "q.gguf")["tensors"]] == [[32, 64], [64]]
    assert refused("q.gguf").codes() == {"unsupported-tensor"}
    expected = {name: gguf.dequantize(gguf.quantize(array, kind), kind) for name, array in ARRAYS.items()}
    assert_same(fixed("q.gguf", "--dtype", "float32"), expected)


def test_onnx_external_data():
    write_onnx("m.onnx", save_as_external_data=True, location="m.data", size_threshold=1000)
    assert_same(fixed("m.onnx"), TENSORS)
    Path("m.data").unlink()
    assert refused("m.onnx").finding("missing-shard")["keys"] == ["kernel"]


def test_tensorflow_opens_by_its_data_file_and_has_checksums():
    data = sample("model.index").with_suffix(".data-00000-of-00001")
    assert_same(fixed(data), TENSORS)
    flip(data, TENSORS["bias"])
    assert doctor("diagnose", data, "--deep").finding("checksum")["keys"] == ["bias"]


def in_tar(path):
    with tarfile.open("packed", "w:gz") as archive:
        archive.add(path, f"run/{path}")


def in_zip(path):
    with zipfile.ZipFile("packed", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path)
        archive.writestr("README.txt", "hello")
        archive.writestr(f"__MACOSX/._{path}", b"\0\5\x16\7")


def compressed(library):
    return lambda path: Path("packed").write_bytes(library.compress(path.read_bytes()))


@pytest.mark.parametrize("pack", [in_tar, in_zip, *map(compressed, (gzip, bz2, lzma))])
@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt", "flat.safetensors"])
def test_wrapped_files(name, pack):
    pack(sample(name))
    assert doctor("diagnose", "packed").codes() == {"wrapped"}
    assert_same(fixed("packed"), TENSORS)


def test_a_torch_zip_that_was_unpacked_or_zipped_again():
    shutil.unpack_archive(sample("zip.pt"), "unpacked", "zip")
    again = shutil.make_archive("again", "zip", "unpacked")
    rootless = shutil.make_archive("rootless", "zip", "unpacked/zip")
    for path, code in (
        ("unpacked", "wrapped"),
        ("unpacked/zip", "wrapped"),
        (again, "recompressed"),
        (rootless, "wrapped"),
    ):
        assert doctor("diagnose", path).codes() == {code}
        assert_same(fixed(path), TENSORS)


LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 440473133\n"


@pytest.mark.parametrize(
    "content, code, said",
    [
        (b"", "empty-file", "empty"),
        (LFS.encode(), "lfs-pointer", "440,473,133"),
        (LFS.replace("\n", "\r\n").encode("utf-8-sig"), "lfs-pointer", "git lfs pull"),
        (LFS.encode("utf-16"), "lfs-pointer", "440,473,133"),
        (b"\n<!DOCTYPE html><title>Quota exceeded</title>", "web-page", "Quota exceeded"),
        (b"Entry not found", "web-page", "Entry not found"),
        (b"https://example.org/model.pt\n", "not-a-checkpoint", "example.org/model.pt"),
        (b"../../blobs/0a1b2c", "not-a-checkpoint", "link"),
        (bytes(5000), "not-a-checkpoint", "zeros"),
        (b"\xd8\x5e\x3a\x7f" + bytes(range(99)), "not-a-checkpoint", "encrypted"),
        (field(1, 0) + field(2, field(1, b"fc.weight")), "not-a-checkpoint", "strategy"),
        (b'{"model_type": "bert"}', "not-a-checkpoint", "no format"),
    ],
)
def test_what_is_no_checkpoint_gets_its_cause(content, code, said):
    Path("model.pt").write_bytes(content)
    for command in ("diagnose", "inspect", "stats"):
        result = doctor(command, "model.pt")
        assert result.status == 1 and said in result.finding(code)["message"]
    assert refused("model.pt", "--accept", "all").codes() >= {code}


def test_a_misleading_suffix_is_named():
    assert doctor("diagnose", sample("flat.safetensors").rename("model.pt")).codes() == {"wrong-extension"}


def test_a_torch_file_without_tensors_is_still_a_checkpoint():
    assert fixed(save({"epoch": 3, "size": torch.Size([2])})) == {"epoch": 3, "size": torch.Size([2])}
