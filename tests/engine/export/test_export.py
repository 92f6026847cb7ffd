"""An export is whole, proved and never the source, or it does not exist."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
import torch
from checkpoint_doctor import repair
from checkpoint_doctor.engine.base.progress import Cancelled, Watcher, watched_by
from checkpoint_doctor.engine.export.writers.tensor_stream import TensorStream
from helpers import COMMAND, arch, assert_same, doctor, fixed, load, refused, save
from models import Net


def files():
    return sorted(os.listdir())


@pytest.mark.framework
@pytest.mark.parametrize("form", ["torch", "torch-legacy", "safetensors", "npz"])
def test_each_format_is_proved_and_its_snippet_runs(state, form):
    out = f'it\'s "out".{"pt" if form.startswith("torch") else form}'
    result = doctor("fix", save(state, device="cuda:0"), "-o", out, "--to", form)
    assert result["proof"]["level"] == "loader"
    exec(result["snippet"], scope := {"model": Net()})
    assert_same(scope["model"].state_dict(), state)


def test_the_source_is_never_the_output(state):
    before = (path := save(state, device="cuda:0")).read_bytes()
    os.symlink(path, "soft.pt")
    os.link(path, "hard.pt")
    assert [doctor("fix", path, "-o", out, "--force").status for out in (path, "soft.pt", "hard.pt")] == [2, 2, 2]
    assert path.read_bytes() == before


def test_an_existing_output_needs_force(state):
    Path("out.pt").write_text("mine")
    assert doctor("fix", save(state), "-o", "out.pt").status == 2 and Path("out.pt").read_text() == "mine"
    assert doctor("fix", "in.pt", "-o", "no/such/out.pt").status == 2


def test_a_dry_run_writes_nothing(state):
    assert doctor("fix", save(state, device="mps"), "-o", "out.pt", "--dry-run")["applied"] == ["device-storage"]
    assert files() == ["in.pt"]


def test_a_full_disk_keeps_the_old_output():
    path = save({"a.weight": torch.randn(1000, 1000)})
    Path("out.pt").write_text("mine")
    done = subprocess.run(
        [*COMMAND, "fix", path, "-o", "out.pt", "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and os.strerror(errno.EFBIG) in done.stderr and "Traceback" not in done.stderr
    assert files() == ["in.pt", "out.pt"] and Path("out.pt").read_text() == "mine"


def test_a_cancel_leaves_nothing(state):
    watcher = Watcher(lambda label, *_: label.startswith("Loading it") and watcher.stop.set())
    with watched_by(watcher), pytest.raises(Cancelled):
        repair(save(state), "out.pt")
    assert files() == ["in.pt"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_leaves_no_output_and_the_next_export_clears_up(state, how):
    process = subprocess.Popen([*COMMAND, "fix", save(state), "-o", "out.pt"])
    while files() == ["in.pt"] and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(how)
    assert process.wait() != 0 and not Path("out.pt").exists()
    fixed("in.pt")
    assert files() == ["in.pt", "out.pt"]


@pytest.mark.framework
def test_the_proof_catches_a_writer_that_changes_values(state, monkeypatch):
    chunks = TensorStream.chunks
    monkeypatch.setattr(TensorStream, "chunks", lambda *given: (chunk[::-1] for chunk in chunks(*given)))
    assert doctor("fix", save(state), "-o", "out.pt").codes() == {"proof-failed"}
    assert files() == ["in.pt"]


def test_without_a_framework_only_our_own_reread_is_claimed(state):
    venv.create("bare")
    proof = doctor("fix", save(state), "-o", "out.pt", "--python", "bare/bin/python")["proof"]
    assert proof["level"] == "re-read" and "torch is not installed" in proof["message"]


def test_a_repair_imports_no_framework(state):
    code = "import sys, checkpoint_doctor as d; d.repair('in.pt', 'out.safetensors', verify=False); print(*sys.modules)"
    save(state, device="cuda:0")
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "mindspore", "PySide6"} & set(modules)
    assert_same(load("out.safetensors"), state)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float64"])
def test_a_cast_rounds_as_torch_does_and_leaves_integers(state, dtype):
    expected = {k: v.to(getattr(torch, dtype)) if v.is_floating_point() else v for k, v in state.items()}
    assert_same(fixed(save(state), "--dtype", dtype), expected)


def test_a_cast_says_what_it_would_overflow_or_flush():
    path = save({"big.weight": torch.tensor([1e6, 1.0]), "small.weight": torch.tensor([1e-12, 1.0])})
    assert refused(path, "--dtype", "float16", "--accept", "all").finding("cast-overflow")["keys"] == ["big.weight"]
    path = save({"small.weight": torch.tensor([1e-12, 1.0])})
    assert "1 value would be flushed" in doctor("diagnose", path, "--dtype", "fp16").finding("cast")["message"]


@pytest.mark.framework
def test_untrained_tensors_are_listed(state):
    result = doctor("fix", save(state), "-o", "out.pt", *arch("Wider"), "--accept", "missing-keys")
    assert result["proof"]["level"] == "strict-load"
    assert list(result["untrained"]) == ["extra.0.weight", "extra.0.bias", "extra.1.weight", "extra.1.bias"]
