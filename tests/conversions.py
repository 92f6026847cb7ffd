"""Helps the tests that run a source model beside a target."""

import contextlib
import importlib
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from checkpoint_doctor.engine.probe.client import Probe
from helpers import TESTS, doctor, load, save


@pytest.fixture
def jobs(monkeypatch):
    """Runs the child's jobs in this process, where the frameworks are imported already, and lists them."""
    names = []

    def run(self, job, request, *_):
        names.append(job)
        module = importlib.import_module(f"checkpoint_doctor.engine.probe.child.{job}")
        request = json.loads(json.dumps(request, default=list))
        # A job may confine its thread for good, and move the temporary folder, so it gets a thread of its own.
        with ThreadPoolExecutor(1) as thread, mock.patch.object(tempfile, "tempdir", tempfile.tempdir):
            return json.loads(json.dumps(thread.submit(module.run, request, lambda **_: None).result()))

    monkeypatch.setattr(Probe, "run", run)
    monkeypatch.setattr(Probe, "warmed_up", lambda self, *_: contextlib.nullcontext(self))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return names


def model_options(option, model_class, arguments):
    """Returns the words that name a model of the tests as `--arch` or as `--source-arch`."""
    words = [option, f"{TESTS / model_class.__module__}.py:{model_class.__name__}"]
    return words + [word for name, value in arguments.items() for word in (f"{option}-arg", f"{name}={value!r}")]


def both_models(model_class, source, target):
    return [*model_options("--source-arch", model_class, source), *model_options("--arch", model_class, target)]


def trained(model, path="in.pt"):
    """Gives the model distinct weights, at scales that let every layer reach the output, and saves them."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.normal_(1 if is_gain else 0, 0.05 if parameter.ndim == 4 else 0.25)
    save(model.state_dict(), path)
    return model.eval().requires_grad_(False)


def convert(*words):
    return doctor("fix", "in.pt", "-o", "out.pt", "--force", *words)


def is_proved(result):
    assert result.status == 0, result.text
    return "same-outputs" in result["proof"]["checks"]


def assert_computes_the_same(target, source, *inputs):
    target.load_state_dict(load("out.pt"))
    torch.testing.assert_close(target.eval()(*inputs), source(*inputs), atol=1e-3, rtol=1e-4)
