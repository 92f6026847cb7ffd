"""The saves of a training run, judged together."""

import math
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import assert_same, doctor, load, prefixed, save


def state_at(seed, broken=False):
    weight = torch.randn(4, 4, generator=torch.Generator().manual_seed(seed))
    return {"fc.weight": weight * math.nan if broken else weight, "fc.bias": torch.zeros(4)}


def record_at(epoch, seed=0, broken=False, moment=0.0, **more):
    optimizer = {"state": {0: {"exp_avg": torch.full((4, 4), moment)}}, "param_groups": [{"params": [0, 1]}]}
    return {"model": state_at(100 * seed + epoch, broken), "optimizer": optimizer, "epoch": epoch, **more}


def roles(*paths):
    rows = doctor("diagnose", *paths).lines
    return {os.path.relpath(row["path"], "run"): row["roles"] for row in rows if row["roles"]}


@pytest.fixture
def run():
    Path("run").mkdir()
    for epoch, accuracy in enumerate([0.5, 0.9, 0.8, 0.7, 0.1, 0.1], 8):
        save(record_at(epoch, broken=epoch > 11, val_acc=accuracy, loss=1 / epoch), f"run/epoch_{epoch}.pt")
    shutil.copy("run/epoch_13.pt", "run/last.pt")
    save(prefixed(state_at(9)), "run/best.safetensors")
    save(state_at(0), "run/resnet18.pt")
    return "run"


def test_the_best_the_last_good_and_the_first_broken_save_go_by_epoch(run):
    expected = {"epoch_9.pt": ["best"], "epoch_11.pt": ["last-good", "resume-from"], "epoch_12.pt": ["first-broken"]}
    assert roles(run) == expected
    assert "Training broke at epoch 12: 3 of 9 saves hold NaN" in doctor("diagnose", run, as_json=False).text


def test_a_copy_is_found_in_any_format_and_under_a_wrappers_prefix(run):
    almost = state_at(9)
    almost["fc.weight"][-1, -1] += 1
    save(almost, "run/almost.pt")
    copies = {Path(row["path"]).name: row["same_weights_as"] for row in doctor("diagnose", run).lines}
    assert copies["epoch_9.pt"] == [str(Path("run/best.safetensors"))] and copies["almost.pt"] == []


def test_weights_that_differ_beyond_the_sample_are_no_copies():
    weight = torch.randn(64, 64)
    paths = [save({"a.weight": weight.index_fill(0, torch.tensor(63), n)}, f"{n}.pt") for n in (1, 2)]
    assert [row["same_weights_as"] for row in doctor("diagnose", *paths).lines] == [[], []]


def test_a_save_with_nan_in_its_optimizer_is_not_one_to_resume_from():
    Path("run").mkdir()
    for epoch, moment in enumerate([0.0, 0.0, math.nan]):
        save(record_at(epoch, moment=moment), f"run/{epoch}.pt")
    assert roles("run") == {"1.pt": ["last-good", "resume-from"], "2.pt": ["first-broken"]}


@pytest.mark.parametrize("name", ["net_seed{seed}_ep{epoch}.pt", "seed{seed}/ep{epoch}.pt", "s{seed}/{epoch}/net.pt"])
def test_two_seeds_in_one_folder_are_two_runs(name):
    for seed in (41, 42):
        for epoch in range(40, 45):
            path = Path("run", name.format(seed=seed, epoch=epoch))
            path.parent.mkdir(parents=True, exist_ok=True)
            save(record_at(epoch, seed, broken=seed == 41 and epoch > 42), path)
    last = {path for path, held in roles("run").items() if "last-good" in held}
    assert last == {str(Path(name.format(seed=seed, epoch=epoch))) for seed, epoch in ((41, 42), (42, 44))}


def test_bare_weights_go_by_the_number_in_their_names():
    Path("run").mkdir()
    for seed, name in enumerate(["G_900_0.71", "G_1000_0.65", "resnet5000"]):
        save(state_at(seed), f"run/{name}.pt")
    assert list(roles("run")) == ["G_1000_0.65.pt"]


def test_a_folder_that_was_killed_before_its_weights_is_reported():
    for step in (100, 200, 300):
        Path(f"run/checkpoint-{step}").mkdir(parents=True)
        Path(f"run/checkpoint-{step}/config.json").write_text("{}")
        if step < 300:
            save(state_at(step), f"run/checkpoint-{step}/model.safetensors")
    Path("run/logs-1").mkdir()
    rows = doctor("diagnose", "run").lines
    assert [(Path(row["path"]).name, row["healthy"]) for row in rows[1:]] == [
        ("checkpoint-200", True),
        ("checkpoint-300", False),
    ]


def test_slim_copies_keep_the_best_and_the_last_good_whole_and_change_no_save(run):
    before = {path: path.read_bytes() for path in Path(run).iterdir()}
    assert doctor("slim", run, "-o", "slim", "--no-verify").status == 0
    assert {path: path.read_bytes() for path in Path(run).iterdir()} == before
    assert set(os.listdir("slim")) == {"epoch_8.pt", "epoch_9.pt", "epoch_10.pt", "epoch_11.pt", "resnet18.pt"}
    for name in ("epoch_9.pt", "epoch_11.pt"):
        assert Path("slim", name).read_bytes() == before[Path(run, name)]
    assert_same(load("slim/epoch_10.pt"), {"model": state_at(10), "epoch": 10, "val_acc": 0.8, "loss": 0.1})
    assert doctor("slim", run, "-o", run).status == 2


def test_an_average_counts_a_copy_once_unless_shares_are_given(run):
    paths = ["run/epoch_8.pt", "run/epoch_9.pt", "run/best.safetensors"]
    first, second = state_at(8)["fc.weight"], state_at(9)["fc.weight"]
    result = doctor("average", *paths, "-o", "mean.pt", "--no-verify")
    assert "epoch_9.pt, best.safetensors" in result.finding("same-weights")["message"]
    torch.testing.assert_close(load("mean.pt")["fc.weight"], (first + second) / 2)
    doctor("average", *paths, *["--share", 1] * 3, "-o", "shared.pt", "--no-verify")
    torch.testing.assert_close(load("shared.pt")["fc.weight"], (first + 2 * second) / 3)


def test_only_the_weights_of_an_rllib_checkpoint_are_listed():
    module = Path("ray/learner_group/learner/rl_module/default_policy")
    module.mkdir(parents=True)
    for folder in (module, *list(module.parents)[:-1]):
        for name in ("class_and_ctor_args.pkl", "state.pkl"):
            (folder / name).write_bytes(pickle.dumps({}))
    (module / "module_state.pkl").write_bytes(pickle.dumps({"fc.weight": torch.ones(2, 2).numpy()}))
    assert Path(doctor("diagnose", "ray")["path"]) == module / "module_state.pkl"


def test_slimming_keeps_sound_weights_beside_a_ruined_optimizer_and_a_pickled_model_whole():
    Path("run").mkdir()
    for epoch in range(3):
        save(record_at(epoch) | {"model": torch.nn.Linear(4, 4)}, f"run/pickled{epoch}.pt")
        save(record_at(epoch, moment=math.nan if epoch == 2 else 0), f"run/plain{epoch}.pt")
    assert doctor("slim", "run", "-o", "slim", "--no-verify").status == 0
    assert Path("slim/pickled0.pt").read_bytes() == Path("run/pickled0.pt").read_bytes()
    assert_same(load("slim/plain2.pt"), {"model": state_at(2), "epoch": 2})
