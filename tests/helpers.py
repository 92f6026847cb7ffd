import io
import json
import sys
from collections import OrderedDict
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from checkpoint_doctor.app.cli.arguments import parse
from checkpoint_doctor.app.cli.running import run

TESTS = Path(__file__).resolve().parent
COMMAND = [sys.executable, str(TESTS.parent / "main.py")]


def arch(name, file="models.py"):
    return ["--arch", f"{TESTS / file}:{name}"]


@dataclass
class Result:
    status: int
    text: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.text.splitlines()]

    def __getitem__(self, key):
        (reply,) = self.lines
        return reply[key]

    def codes(self, *severities):
        return {f["code"] for f in self["findings"] if f["severity"] in (severities or ("error", "warning"))}

    def finding(self, code):
        found = [finding for finding in self["findings"] if finding["code"] == code]
        assert found, self.text
        return found[0]


def doctor(*words, as_json=True):
    """Runs the command line in this process."""
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(io.StringIO() if as_json else output):
        status = run(parse([*map(str, words), *["--json"] * as_json]))
    return Result(status, output.getvalue())


def fixed(path, *words, out="out.pt"):
    """What the stock loader makes of the export. Our own proof is left out, for speed."""
    result = doctor("fix", path, "-o", out, "--no-verify", "--force", *words)
    assert result.status == 0, result.text
    return load(out)


def refused(path, *words, out="never.pt"):
    result = doctor("fix", path, "-o", out, "--no-verify", *words)
    assert result.status and not Path(out).exists(), result.text
    return result


def load(path):
    if str(path).endswith(".npz"):
        return {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    return torch.load(path)  # which hands .safetensors to that library


def save(value, path="in.pt", device="cpu", legacy=False, **options):
    """The real torch.save. A device is only a tag, so the bytes are those that a GPU machine would write."""
    if str(path).endswith(".safetensors"):
        safetensors.torch.save_file(dict(value), path)
    else:
        with mock.patch("torch.serialization.location_tag", lambda _: device):
            torch.save(value, path, _use_new_zipfile_serialization=not legacy, **options)
    return Path(path)


def prefixed(state, prefix="module."):
    return OrderedDict((prefix + key, value) for key, value in state.items())


def raw(tensor):
    return torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1)).view(torch.uint8)


def assert_same(actual, expected):
    """Bit for bit, so that NaN equals NaN."""
    if isinstance(expected, dict):
        assert sorted(actual, key=str) == sorted(expected, key=str)
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert_same(actual, torch.from_numpy(expected.copy()))
    elif isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert not expected.numel() or torch.equal(raw(actual), raw(expected))
    else:
        assert actual == expected


def flip(path, tensor):
    """Changes one bit of this tensor's stored bytes."""
    data = bytearray(Path(path).read_bytes())
    data[data.index(raw(tensor).numpy().tobytes())] ^= 1
    Path(path).write_bytes(data)
