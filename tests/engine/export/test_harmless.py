"""No output overwrites an input, and no interrupt, closed stream or odd path does harm."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import torch
from checkpoint_doctor.engine.base import paths
from helpers import COMMAND, assert_same, doctor, fixed, load, save

SHARDS = ("--shard-size", "1KB", "--no-verify", "--force")


def filled(value):
    return {f"l{i}.weight": torch.full((16, 16), float(value)) for i in range(4)}


def shard_values():
    return [float(tensor[0, 0]) for shard in Path().glob("out-*") for tensor in load(shard).values()]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("rename", range(1, 11, 3))
@pytest.mark.parametrize("fault, status, value", [("signal", 130, 2), ("error", 2, 1)])
def test_old_and_new_shards_are_never_mixed(monkeypatch, rename, fault, status, value):
    doctor("fix", save(filled(1)), "-o", "out.safetensors", *SHARDS)
    replace, calls = os.replace, []

    def faulty(*given):
        calls.append(given)
        if len(calls) == rename and fault == "error":
            raise PermissionError(13, "Access is denied")
        if len(calls) == rename:
            signal.raise_signal(signal.SIGTERM)
        replace(*given)

    monkeypatch.setattr(os, "replace", faulty)
    assert doctor("fix", save(filled(2)), "-o", "out.safetensors", *SHARDS).status == status
    assert shard_values() == [value] * 4 and not list(Path().glob(".checkpoint-doctor*"))


def test_a_batch_overwrites_no_file_of_another_input():
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    save(filled(2), "model/model.safetensors")
    assert (
        doctor("fix", save(filled(7), "model.safetensors"), "model", "-o", "model", "--force", "--no-verify").status
        == 2
    )
    assert_same(load("model/model.safetensors"), filled(2))


@pytest.mark.parametrize("recipe", ["sub/../out.pt", "absent/recipe.json"])
def test_a_recipe_that_cannot_be_saved_stops_the_export_first(recipe):
    Path("sub").mkdir()
    assert doctor("fix", save(filled(1)), "-o", "out.pt", "--save-recipe", recipe, "--force").status == 2
    assert sorted(os.listdir()) == ["in.pt", "sub"]


def test_a_recipe_cannot_take_the_name_of_a_shard():
    words = ["--save-recipe", "out.safetensors.index.json", *SHARDS]
    assert doctor("fix", save(filled(1)), "-o", "out.safetensors", *words).status == 2
    assert os.listdir() == ["in.pt"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP])
def test_the_child_and_what_it_started_end_with_the_parent(how, monkeypatch):
    # Only an installed library may start a program, so it is a library that hangs.
    Path(".lib").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(Path(".lib").absolute()))
    Path("model.py").write_text("from hanging import Net")
    code = "import os, subprocess, time\nother = subprocess.Popen(['sleep', '120'])\n"
    Path(".lib/hanging.py").write_text(
        code + "print(os.getpid(), other.pid, file=open('pids', 'w'), flush=True)\ntime.sleep(120)"
    )
    process = subprocess.Popen(
        [*COMMAND, "diagnose", save(filled(1)), "--arch", "model.py:Net"],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    until(lambda: Path("pids").exists() and Path("pids").read_text().endswith("\n"))
    started = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
    process.send_signal(how)
    process.wait()
    for child in started:
        try:
            until(lambda child=child: child.status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            assert not child.is_running()


@pytest.mark.framework
def test_a_folder_whose_name_is_not_utf8_holds_a_proved_export():
    (folder := Path(os.fsdecode(b"caf\xe9"))).mkdir()
    assert doctor("fix", save(filled(1)), "-o", folder / "out.pt")["proof"]["level"] == "loader"


def test_a_leading_dash_and_an_unexpanded_wildcard():
    save(filled(1), "-a.pt"), save(filled(1), "b[1].pt")
    assert [reply["path"] for reply in doctor("diagnose", "*.pt").lines] == ["-a.pt", "b[1].pt"]
    assert_same(fixed("b[1].pt"), filled(1))
    assert doctor("diagnose", "--", "-a.pt", as_json=False).status == 0


def test_a_full_disk_under_standard_output():
    with open("list.txt", "wb") as out:
        done = subprocess.run(
            [*COMMAND, "inspect", save(filled(1))],
            stdout=out,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)),
        )
    assert (done.returncode, done.stderr) == (2, b"The output cannot be written: File too large.\n")


def test_names_that_windows_reserves():
    assert all(map(paths.is_reserved, ["NUL", "con.pt", "aux.tar.gz", "COM1.pt", "a.", "a:b.pt"]))
    assert not any(map(paths.is_reserved, ["null.pt", "control.pt", "com10.pt", "模型.pt"]))


def test_an_empty_output_is_not_the_current_folder():
    with pytest.raises(SystemExit):
        doctor("fix", save(filled(1)), "-o", "")
    assert os.listdir() == ["in.pt"]


def test_a_dry_run_says_that_a_folder_is_taken():
    words = ["fix", save(filled(1)), "-o", "out/", "--no-verify"]
    assert doctor(*words, "--dry-run").status == doctor(*words).status == 0
    assert doctor(*words, "--dry-run").codes() == {"cannot-write"}
