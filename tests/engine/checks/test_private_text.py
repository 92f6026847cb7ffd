"""Tokens, home folders, password files and pickles that run code do not leak through an export."""

import argparse
import json
import os
import pickle
from pathlib import Path

import pytest
import safetensors
import torch
from checkpoint_doctor.engine.core.secrets import cleaned
from helpers import doctor, fixed, save
from safetensors.torch import save_file

TOKEN = "hf_" + "Zq3" * 11 + "a"  # This is made up.


class RunsCode:
    def __reduce__(self):
        return os.system, ("true",)


@pytest.fixture
def folder(state):
    Path("model").mkdir()
    save(state, "model/model.safetensors")
    Path("model/config.json").write_text('{"model_type": "mine"}')
    return Path("model")


def exported(folder, *words):
    result = doctor("fix", folder, "-o", "out/", "--no-verify", *words)
    assert result.status == 0 and TOKEN not in result.text, result.text
    assert not [path for path in Path("out").rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    return result


@pytest.mark.parametrize(
    "name, text, expected",
    [
        ("note", f"use {TOKEN}.", "use REMOVED."),
        ("db_password", "hunter22", "REMOVED"),
        ("url", "https://ann:pass1234@example.org/x", "https://ann:REMOVED@example.org/x"),
        ("argv", "train.py --wandb_api_key=0123456789abcdef0123 --lr 1", "train.py --wandb_api_key=REMOVED --lr 1"),
        ("args", '{"api_key": "0123456789abcdef0123"}', '{"api_key": "REMOVED"}'),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_form(name, text, expected):
    assert cleaned(name, text, "secret") == expected == cleaned(name, expected, "secret")


@pytest.mark.parametrize(
    "name, text",
    [
        ("eos_token", "<|endoftext|>"),
        ("hub_token", "<HUB_TOKEN>"),
        ("api_key", "YOUR_API_KEY"),
        ("commit", "0123456789abcdef0123456789abcdef01234567"),
        ("run", "task-with-a-long-name-that-goes-on-and-on-and-on"),
        ("url", "https://example.org:8080/a@b"),
    ],
)
def test_ordinary_settings_are_no_secrets(name, text):
    assert cleaned(name, text, "secret") == text


def test_a_token_among_the_arguments_is_named_and_left_out_of_the_export(state):
    path = save({"model": state, "args": argparse.Namespace(lr=0.1, hub_token=TOKEN)})
    result = doctor("diagnose", path)
    assert result.finding("secret")["keys"] == ["args/hub_token"] and TOKEN not in result.text
    assert fixed(path, "--save-recipe", "recipe.json")["args"] == {"lr": 0.1, "hub_token": "REMOVED"}
    assert fixed(path, "--recipe", "recipe.json")["args"]["hub_token"] == "REMOVED"
    assert TOKEN not in doctor("inspect", path).text


def test_a_token_in_the_metadata_is_left_out_of_the_export(state):
    save_file(dict(state), "in.safetensors", {"note": f"login {TOKEN}", "author": "Ann"})
    fixed("in.safetensors", out="out.safetensors")
    metadata = safetensors.safe_open("out.safetensors", "pt").metadata()
    assert (metadata["note"], metadata["author"]) == ("login REMOVED", "Ann")


def test_a_home_folder_is_removed_only_by_its_own_code(state):
    callbacks = {"best_k_models": {"/home/ann/run/1.ckpt": torch.tensor(0.5)}, "data": r"C:\Users\ann\data"}
    path = save({"state_dict": state, "callbacks": callbacks})
    result = doctor("diagnose", path)
    assert result.status == 0 and result.finding("home-path") and "ann" not in json.dumps(result["findings"]).split("/")
    assert fixed(path, "--accept", "all")["callbacks"] == callbacks
    cleaned_callbacks = fixed(path, "--accept", "home-path")["callbacks"]
    assert cleaned_callbacks == {"best_k_models": {"~/run/1.ckpt": 0.5}, "data": r"~\data"}


def test_tokens_in_a_folders_files_are_not_passed_on(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "mine", "hub": {"token": TOKEN, "private": True}}))
    (folder / "train.sh").write_text(f"HF_TOKEN={TOKEN} python train.py\n")
    (folder / ".env").write_text(f"HF_TOKEN={TOKEN}\n")
    save(argparse.Namespace(hub_token=TOKEN), folder / "training_args.bin")
    result = exported(folder)
    assert {entry["name"] for entry in result["left_out"]} == {".env", "training_args.bin"}
    assert json.loads(Path("out/config.json").read_text())["hub"] == {"token": "REMOVED", "private": True}
    assert Path("out/train.sh").read_text() == "HF_TOKEN=REMOVED python train.py\n"


@pytest.mark.parametrize("name", ["best.pt", "optimizer.pt", "labels.pickle", "extra/state.dat"])
def test_a_pickle_that_runs_code_is_left_out_whatever_its_name(folder, name):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    save(RunsCode(), path) if name.endswith(".pt") else path.write_bytes(pickle.dumps(RunsCode()))
    assert "unsafe-companion" in doctor("diagnose", folder).codes("error")
    assert [entry["name"] for entry in exported(folder)["left_out"]] == [name] and not Path("out", name).exists()
