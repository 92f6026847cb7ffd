"""The process for a proof is started ahead of the command, and is the one that proves."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import COMMAND, save

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the interpreter is wrapped in a shell script")


@pytest.fixture
def python():
    """An interpreter that notes the id of each process that it becomes."""
    Path("started").touch()
    wrapper = Path("python").absolute()
    wrapper.write_text(f'#!/bin/sh\necho $$ >> started\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def started():
    return [int(pid) for pid in Path("started").read_text().split()]


def fix(path, python, *words):
    command = [*COMMAND, "fix", path, "-o", "out.safetensors", "--python", python, "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def test_one_process_serves_the_proof(state, python):
    status, reply = fix(save(state, device="cuda:0"), python)
    assert (status, reply["proof"]["level"]) == (0, "loader")
    assert len(started()) == 1


@pytest.mark.parametrize("flag", ["--no-verify", "--dry-run"])
def test_none_is_started_without_a_proof(state, python, flag):
    assert fix(save(state), python, flag)[0] == 0
    assert started() == []


def test_it_ends_with_a_repair_that_is_refused(python):
    Path("in.pt").write_text("<html>Not found</html>")
    assert fix("in.pt", python)[0] == 1
    assert [psutil.pid_exists(pid) for pid in started()] == [False]


def test_an_interpreter_that_cannot_be_run_is_named(state):
    status, reply = fix(save(state), "no-such-python")
    assert status == 2
    assert "no-such-python cannot be run" in reply["findings"][0]["message"]
    assert not Path("out.safetensors").exists()
