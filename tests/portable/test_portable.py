"""The installed command on any system, with no framework. DOCTOR names another program to test, such as the app.

These need none of the other tests' fixtures: run them with `pytest --noconftest tests/portable`.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from checkpoint_doctor.engine.base.paths import extended, real_path
from checkpoint_doctor.engine.probe.interpreters import find_interpreters

COMMAND = [os.environ["DOCTOR"]] if "DOCTOR" in os.environ else [sys.executable, "-m", "checkpoint_doctor.app"]
ARRAYS = {"层.weight": np.arange(12, dtype="f4").reshape(3, 4), "fc.bias": np.ones(300, "f4")}
windows_only = pytest.mark.skipif(os.name != "nt", reason="only Windows does this")


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", **{f"module.{name}": array for name, array in ARRAYS.items()})


def run(*words):
    done = subprocess.run([*COMMAND, *map(str, words)], input=b"", capture_output=True)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done


def reply(*words):
    return json.loads(run(*words, "--json").stdout)


def fix(path, out, *words):
    return run("fix", path, "-o", out, "--no-verify", *words)


def assert_fixed(path):
    arrays = np.load(extended(Path(path)))
    assert {name: array.tolist() for name, array in arrays.items()} == {n: a.tolist() for n, a in ARRAYS.items()}


@pytest.mark.parametrize("between", ["a.pt", "a.safetensors"])
def test_a_repair_by_way_of_another_format(between):
    assert fix("in.npz", between).returncode == 0
    assert fix(between, "out.npz").returncode == 0
    assert_fixed("out.npz")
    assert not list(Path().glob(".checkpoint-doctor*"))


def test_a_proof_runs_in_the_users_interpreter():
    proof = reply("fix", "in.npz", "-o", "out.pt", "--python", sys.executable)["proof"]
    assert proof["level"] == "loader" or "torch is not installed" in proof["message"]


def test_statistics_of_a_large_tensor():
    values = np.random.default_rng(0).normal(size=1 << 22).astype("f2")
    np.savez("large.npz", weight=values)
    assert reply("stats", "large.npz")["tensors"][0]["max"] == values.max()


def test_redirected_output_holds_every_key_and_mark():
    assert "▲" in run("diagnose", "in.npz").stdout.decode()
    assert "层" in run("inspect", "in.npz").stdout.decode()


def test_a_closed_pipe_is_no_error():
    np.savez("many.npz", **{f"layer{n}.weight": np.ones(1) for n in range(3000)})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "inspect", "many.npz"], **pipes) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 0


def test_a_wildcard_that_no_shell_expanded():
    assert reply("diagnose", "*.npz")["path"] == "in.npz"


@pytest.mark.parametrize("folder", ["模型 é (1)", os.path.join(*["long" * 20] * 4)], ids=["unicode", "long"])
def test_unusual_paths(folder):
    extended(Path(folder)).mkdir(parents=True)
    first, second = Path(folder, "ü.pt"), Path(folder, "模.npz")
    assert fix("in.npz", first).returncode == 0
    assert fix(first, second).returncode == 0
    assert_fixed(second)


def test_a_recipe_finds_its_input_on_a_long_path():
    folder = Path(*["long" * 20] * 4)
    extended(folder).mkdir(parents=True)
    np.savez(extended(folder / "base.npz"), **{"fc.weight": np.zeros((3, 4), "f4")})
    halves = {"fc.lora_A.weight": np.ones((2, 4), "f4"), "fc.lora_B.weight": np.ones((3, 2), "f4")}
    np.savez("lora.npz", **halves)
    merge = ["--arch", folder / "base.npz", "--accept", "lora-adapter", "--lora-alpha", 2]
    assert fix("lora.npz", "first.npz", *merge, "--save-recipe", "merge.json").returncode == 0
    assert list(json.loads(Path("merge.json").read_bytes())["inputs"].values()) == [(folder / "base.npz").as_posix()]
    assert fix("lora.npz", "second.npz", "--recipe", "merge.json").returncode == 0
    assert np.load("second.npz")["fc.weight"].tolist() == [[2] * 4] * 3


def test_a_long_path_lies_in_its_short_folder():
    long = extended(Path(*["long" * 20] * 4))
    long.mkdir(parents=True)
    assert real_path(long / "a.pt").is_relative_to(real_path(Path()))


def test_no_python_is_taken_from_the_current_folder(monkeypatch):
    for name in ("python", "python.bat", "python.exe"):
        Path(name).write_text("#!/bin/sh\necho > ran")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([".", ""]))
    assert Path.cwd() not in [Path(found.path).parent for found in find_interpreters()]
    assert run("fix", "in.npz", "-o", "out.pt", "--python", "python").returncode == 2
    assert not Path("ran").exists()


def test_the_child_ends_with_its_parent(monkeypatch):
    # Only an installed library may write outside the scratch folder, so it is a library that hangs.
    Path(".lib").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(Path(".lib").absolute()))
    Path("model.py").write_text("from hanging import Net")
    Path(".lib/hanging.py").write_text(
        "import os, time\nprint(os.getpid(), file=open('pid', 'w'), flush=True)\ntime.sleep(99)"
    )
    words = ["diagnose", "in.npz", "--arch", "model.py:Net", "--python", sys.executable]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *words], **pipes) as process:
        while not (Path("pid").exists() and Path("pid").read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        child = psutil.Process(int(Path("pid").read_text()))
        process.kill()
    _, alive = psutil.wait_procs([child], 10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@windows_only
@pytest.mark.parametrize("name", ["NUL", "con.pt", "out.pt.", "a:b.pt"])
def test_a_reserved_name_is_refused(name):
    assert fix("in.npz", f"./{name}").returncode == 2
    assert os.listdir() == ["in.npz"]


@windows_only
def test_a_destination_that_another_program_holds_open():
    Path("out.pt").write_text("mine")
    with open("out.pt"):
        done = fix("in.npz", "out.pt", "--force")
    assert done.returncode == 2 and b"Another program" in done.stderr
    assert Path("out.pt").read_text() == "mine" and sorted(os.listdir()) == ["in.npz", "out.pt"]
