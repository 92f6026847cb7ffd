"""Reading and repairing what torch.save writes."""

import argparse
import collections
import enum
import io
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import arch, assert_same, doctor, fixed, prefixed, refused, save
from models import Net, Tied, trained

FORMS = pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])


@FORMS
@pytest.mark.parametrize("device", ["cuda:3", "mps", "xla:0", "npu:0"])
def test_device_tags_are_an_error_and_the_fix_loads(state, device, legacy):
    path = save(state, device=device, legacy=legacy)
    if not torch.accelerator.is_available():
        with pytest.raises((RuntimeError, ImportError, AssertionError)):
            torch.load(path)
    assert device in doctor("diagnose", path).finding("device-storage")["message"]
    assert_same(fixed(path), state)


@pytest.mark.framework
def test_the_main_job_is_proved_by_a_strict_load(state):
    path = save({"epoch": 3, "state_dict": prefixed(state)}, device="cuda:0")
    before = path.read_bytes()
    result = doctor("fix", path, "-o", "out.pt", *arch("Net"))
    assert (result["applied"], result["proof"]["level"]) == (["device-storage", "wrapper-prefix"], "strict-load")
    scope = {"model": Net()}
    exec(result["snippet"], scope)
    assert_same(scope["model"].state_dict(), state)
    assert path.read_bytes() == before


@FORMS
@pytest.mark.parametrize("protocol", range(1, 6))
def test_every_pickle_protocol(state, protocol, legacy):
    path = save(state, legacy=legacy, pickle_protocol=protocol)
    try:
        torch.load(path)
        expected = set()
    except pickle.UnpicklingError:
        expected = {"pickled-objects"}
    assert doctor("diagnose", path).codes() == expected
    assert_same(fixed(path), state)


@FORMS
def test_views_strides_and_flags(legacy):
    base = torch.randn(6, 5, 4)
    tensors = {
        "slice": base[2:4, 1:3],
        "permuted": base.permute(2, 0, 1),
        "expanded": base[0, 0].expand(3, 4),
        "stepped": base[::2, :, ::3],
        "channels_last": torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "conjugate": torch.randn(3, dtype=torch.complex64).conj(),
        "scalar": base[1, 1, 1],
        "empty": torch.zeros(0, 3),
    }
    assert_same(fixed(save(tensors, legacy=legacy)), tensors)


def test_ties_stay_ties_and_flat_formats_get_every_name():
    path = save(Tied().state_dict())
    state = fixed(path)
    assert state["head.weight"].data_ptr() == state["embed.weight"].data_ptr()
    Tied().load_state_dict(fixed(path, out="out.safetensors"))


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "uint16", "complex128", "bool"])
def test_unusual_dtypes(dtype):
    tensors = {"a.weight": (torch.rand(4, 3) * 9).to(getattr(torch, dtype))}
    assert_same(fixed(save(tensors, device="cuda:0")), tensors)


@pytest.mark.framework
def test_sparse_nested_and_quantized_tensors_pass_the_proof():
    dense = torch.randn(4, 4).relu()
    tensors = {
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "per_tensor": torch.quantize_per_tensor(dense, 0.1, 3, torch.quint8),
        "per_channel": torch.quantize_per_channel(dense, torch.rand(4) + 0.1, torch.zeros(4).long(), 0, torch.qint8),
        "nested": torch.nested.nested_tensor([dense[0], dense[1, :2]]),
    }
    assert doctor("fix", save(tensors, device="cuda:0"), "-o", "out.pt")["proof"]["level"] == "loader"
    out = torch.load("out.pt")
    assert torch.equal(out["coo"].to_dense(), dense) and torch.equal(out["csr"].to_dense(), dense)
    assert all(torch.equal(out[key].dequantize(), tensors[key].dequantize()) for key in ("per_tensor", "per_channel"))
    assert torch.equal(out["nested"][1], dense[1, :2])
    assert refused("in.pt", out="out.safetensors").codes() >= {"unsupported-tensor"}


def test_module_versions_follow_a_rename():
    def quantized():
        return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 3)))

    model, other, x = quantized(), quantized(), torch.randn(2, 4)
    other.load_state_dict(fixed(save(torch.nn.ModuleDict({"module": model}).state_dict())))
    assert torch.equal(other(x), model(x))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "module._orig_mod.", "module.module."])
def test_stacked_wrappers(state, prefix):
    assert_same(fixed(save(prefixed(state, prefix))), state)


def test_wrappers_inside_a_name(state):
    inner = {"_fsdp_wrapped_module." + k.replace(".", "._checkpoint_wrapped_module."): v for k, v in state.items()}
    assert_same(fixed(save(inner)), state)


def test_names_change_by_whole_segments_only():
    tensors = {"submodule.weight": torch.rand(2), "module_list.0.weight": torch.rand(2), "a.module.w": torch.rand(2)}
    assert_same(fixed(save(tensors)), tensors)


def test_a_prefix_is_added_when_the_target_has_it(state):
    assert_same(fixed(save(state), "--arch", save(prefixed(state), "target.pt")), prefixed(state))


def test_two_tensors_never_end_under_one_name():
    path = save({"_orig_mod.fc.weight": torch.rand(2), "fc.weight": torch.rand(2)})
    assert doctor("diagnose", path).finding("wrapper-prefix")["fix"] is None
    assert len(fixed(path)) == 2


def test_a_training_record_keeps_its_optimizer():
    model = trained().train()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 3, 8, 8)).sum().backward()
    optimizer.step()
    record = {"epoch": 4, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    path = save(record | {"model": prefixed(record["model"])}, device="cuda:1")
    assert_same(fixed(path), record)
    assert_same(fixed(path, "--weights-only"), record["model"])


class Colour(enum.Enum):
    RED = 1


def test_objects_become_plain_data(state):
    extras = {
        "args": argparse.Namespace(lr=0.1, out=Path("runs/a")),
        "best": np.float32(0.5),
        "curve": np.arange(3.0),
        "counts": collections.defaultdict(int, a=1),
        "colour": Colour.RED,
    }
    path = save({"model": state, **extras})
    assert doctor("diagnose", path).codes() == {"pickled-objects"}
    plain = {"args": {"lr": 0.1, "out": "runs/a"}, "best": 0.5, "curve": np.arange(3.0), "counts": {"a": 1}}
    assert_same(fixed(path), {"model": state, **plain, "colour": 1})


@FORMS
def test_a_pickled_model_whose_class_is_gone(monkeypatch, legacy):
    monkeypatch.setitem(sys.modules, "gone", module := types.ModuleType("gone"))
    module.Model = type("Model", (Net,), {"__module__": "gone"})
    model = trained(module.Model())
    model.register_buffer("cache", torch.rand(2), persistent=False)
    path = save(model, device="cuda:0", legacy=legacy)
    monkeypatch.delitem(sys.modules, "gone")
    assert "cache" in doctor("diagnose", path).finding("pickled-objects")["message"]
    assert_same(fixed(path), model.state_dict())


@FORMS
@pytest.mark.parametrize("protocol", [2, 4])
def test_keep_objects_leaves_a_model_that_runs(legacy, protocol):
    model, x = trained(), torch.randn(2, 3, 8, 8)
    model.device, model.note = torch.device("cuda:0"), "trained on cuda:0"
    path = save(model, device="cuda:0", legacy=legacy, pickle_protocol=protocol)
    assert doctor("fix", path, "--keep-objects", "-o", "out.pt")["proof"]["level"] == "re-read"
    copy = torch.load("out.pt", weights_only=False)
    assert torch.equal(copy(x), model(x)) and (copy.device.type, copy.note) == ("cpu", model.note)


class Payload:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@FORMS
@pytest.mark.parametrize(
    "call",
    [(os.mkdir, ("ran",)), (subprocess.Popen, (["mkdir", "ran"],)), (eval, ("__import__('os').mkdir('ran')",))],
    ids=["os", "class", "eval"],
)
def test_code_is_named_and_never_run(state, call, legacy):
    path = save({"model": state, "hook": Payload(*call)}, legacy=legacy)
    assert "executes-code" in refused(path).codes() & refused(path, "--keep-objects", "--accept", "all").codes()
    assert_same(fixed(path, "--accept", "executes-code"), {"model": state})
    assert not Path("ran").exists()


def test_cycles_and_shared_subtrees_are_walked_once(state):
    shared = [state["fc.bias"]]
    for _ in range(60):
        shared = [shared, shared]
    record = {"model": state, "shared": shared}
    record["self"] = record
    assert_same(fixed(save(record, device="cuda:0"))["model"], state)


def test_python_2_strings_and_arrays():
    def text(value):
        return pickle.SHORT_BINSTRING + bytes([len(value)]) + value

    values = np.array([1.5, -2], "<f4")
    dtype = (
        b"cnumpy\ndtype\n"
        + text(b"f4")
        + b"K\0K\1\x87R(K\3"
        + text(b"<")
        + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    )
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    array += b"(K\1K\2\x85" + dtype + b"\x89" + text(values.tobytes()) + b"tb"
    Path("old.pkl").write_bytes(data := b"\x80\2}" + text(b"w") + array + b"s.")
    assert_same(fixed("old.pkl"), pickle.loads(data, encoding="latin1"))


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles(protocol):
    values = {"a.weight": torch.randn(90, 90), "b": np.random.rand(70, 50).T, "c": np.arange(3, dtype="i2")}
    Path("in.pkl").write_bytes(pickle.dumps(values, protocol))
    assert_same(fixed("in.pkl"), values)


@pytest.mark.framework
def test_a_checkpoint_nested_in_bytes(state):
    inner = save(state, "inner.pt", device="cuda:0").read_bytes()
    Path("in.pkl").write_bytes(pickle.dumps({"module_": inner, "again": pickle.dumps({"w": torch.ones(2)})}))
    assert_same(fixed("in.pkl"), {"module_": state, "again": {"w": torch.ones(2)}})
    assert doctor("fix", "in.pkl", "--keep-objects", "-o", "out.pkl").status == 0
    assert_same(torch.load(io.BytesIO(pickle.loads(Path("out.pkl").read_bytes())["module_"])), state)


def test_the_earliest_tar():
    values, dumps = torch.arange(6.0), lambda value: pickle.dumps(value, 2)
    members = {
        "sys_info": dumps({}),
        "pickle": b"\x80\2}X\1\0\0\0wX\1\0\0\x002Qs.",
        "tensors": dumps(1) + dumps((2, 1, torch.FloatTensor)) + struct.pack("<i4x5q", 2, 3, 2, 1, 3, 0),
        "storages": dumps(1) + dumps((1, "cpu", torch.FloatStorage)) + struct.pack("<q", 6),
    }
    members["storages"] += values.numpy().tobytes() + dumps([])
    with tarfile.open("old.pt", "w") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    assert_same(fixed("old.pt"), {"w": values.reshape(2, 3).T})


@pytest.mark.parametrize("make", [torch.jit.script, lambda m: torch.jit.trace(m, torch.randn(1, 3, 8, 8))])
def test_torchscript_becomes_its_state_dict(make):
    make(model := trained()).save("in.pt")
    assert_same(fixed("in.pt", "--weights-only"), model.state_dict())


def test_a_torchscript_module_under_two_names():
    model = torch.nn.Sequential(shared := torch.nn.Linear(2, 2), shared)
    (scripted := torch.jit.script(model)).save("in.pt")
    assert_same(fixed("in.pt", "--weights-only"), scripted.state_dict())


def test_a_device_that_tracing_fixed_is_rewritten_for_review():
    class Adds(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.ones(3, device=x.device)

    model, x = Adds(3, 3), torch.randn(3)
    torch.jit.trace(model, x).save("cpu.pt")
    with zipfile.ZipFile("cpu.pt") as source, zipfile.ZipFile("in.pt", "w") as out:
        for name in source.namelist():
            out.writestr(name, source.read(name).replace(b'device("cpu")', b'device("cuda:0")'))
    assert refused("in.pt", "--keep-objects").codes() == {"device-in-code"}
    assert doctor("fix", "in.pt", "--keep-objects", "--accept", "device-in-code", "-o", "out.pt").status == 0
    assert torch.equal(torch.jit.load("out.pt")(x), model(x))


def test_torch_export():
    torch.export.save(torch.export.export(model := trained(), (torch.randn(1, 3, 8, 8),)), "in.pt2")
    assert_same(fixed("in.pt2"), model.state_dict())


def test_meta_tensors_have_no_values():
    assert refused(save(Net().to("meta").state_dict())).codes() >= {"no-values"}


def test_one_of_several_sets_must_be_chosen(state):
    ema = trained().state_dict()
    path = save({"model": prefixed(state), "model_ema": prefixed(ema)})
    assert refused(path, "--weights-only").finding("several-weight-sets")["keys"] == ["model", "model_ema"]
    assert_same(fixed(path, "--weights", "model_ema"), ema)
    assert_same(fixed(path), {"model": state, "model_ema": ema})
