"""What the terminal shows, exit statuses, interpreters and the desktop entry."""

import hashlib
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.engine.base.findings import Finding
from checkpoint_doctor.engine.checks import report
from checkpoint_doctor.engine.probe.interpreters import find_interpreters
from helpers import COMMAND, doctor, prefixed, save


def test_exit_statuses(state):
    def status(*words):
        return subprocess.run([*COMMAND, *words], capture_output=True).returncode

    save(state, "good.pt"), save(state, "bad.pt", "cuda:0")
    assert [status("diagnose", name) for name in ("good.pt", "bad.pt", "absent.pt")] == [0, 1, 2]
    assert (status("inspect", "bad.pt"), status("fix", "good.pt"), status("--version")) == (0, 2, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_a_command_is_suggested():
    done = subprocess.run(COMMAND, env={}, capture_output=True, text=True)
    assert done.returncode == 2 and "diagnose PATH" in done.stderr


def test_the_real_start_up_opens_the_paths_given(state):
    process = subprocess.Popen([*COMMAND, save(state)], stderr=subprocess.PIPE, text=True)
    settings = Path(os.environ["XDG_CONFIG_HOME"], "checkpoint-doctor/settings.ini")
    for _ in range(1200):
        if process.poll() is not None or (settings.exists() and "in.pt" in settings.read_text()):
            break
        time.sleep(0.05)
    process.terminate()
    assert "Traceback" not in process.communicate()[1] and process.returncode == 0 and "in.pt" in settings.read_text()


def test_inspect_lists_every_tensor_with_its_hash():
    tensor = torch.randn(3, 4).T
    (row,) = doctor("inspect", save({"a": [{"b": tensor}]}, device="mps"), "--hash")["tensors"]
    assert (row["name"], row["shape"], row["device"]) == ("a/0/b", [4, 3], "mps")
    assert row["sha256"] == hashlib.sha256(tensor.numpy().tobytes()).hexdigest()


def test_a_diagnosis_reads_like_the_window(state):
    text = doctor("diagnose", save(prefixed(state), device="cuda:0"), as_json=False).text
    assert "Will not load on a CPU: 2 problems, 2 safe to fix" in text and "Safe fix: Move to CPU" in text


@pytest.mark.parametrize("words", ["inspect", "stats", "diagnose --deep", "diff other.pt", "fix -o out.pt --no-verify"])
def test_a_name_cannot_drive_the_terminal(words):
    save({"module.\x1b[2J\nforged.weight": torch.tensor([torch.nan])}, "in.pt")
    save({"a": torch.ones(1)}, "other.pt")
    text = doctor(*words.split(), "in.pt", as_json=False).text
    assert text.strip() and "\x1b" not in text and "\nforged" not in text


def test_reports_keep_text_as_text():
    findings = [Finding("x", "error", "<img src=x> [a](b)", "# *c*")]
    assert "<img" not in report.as_html("<img>", "", findings)
    assert r"\<img src=x\> \[a\](b)" in report.as_markdown("a", "", findings)


def test_interpreters_are_found_with_their_frameworks():
    venv.create(".venv")
    found = {one.origin: one for one in find_interpreters(Path("model.py"))}
    assert found["beside the model"].frameworks == "no framework"
    assert any(one.versions.get("torch") == torch.__version__.partition("+")[0] for one in found.values())


def test_the_desktop_entry_is_installed_and_removed():
    files = [Path(file) for file in doctor("desktop", "install")["files"]]
    assert all(file.is_relative_to(os.environ["XDG_DATA_HOME"]) for file in files)
    assert "MimeType=application/x-pytorch-checkpoint" in files[0].read_text()
    doctor("desktop", "remove")
    assert not any(file.exists() for file in files)
