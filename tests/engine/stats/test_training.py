"""The step and the metrics that were saved with a checkpoint."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.stats.training import Training, training_of
from helpers import save

LIGHTNING = {"ModelCheckpoint": {"monitor": "val_loss", "current_score": torch.tensor(0.25)}}


@pytest.mark.parametrize(
    "name, record, expected",
    [
        ("a.pt", {"epoch": 3, "best_acc1": torch.tensor(71.5), "lr": 0.1}, Training(3, None, {"best_acc1": 71.5})),
        ("a.pt", {"iter_num": 9, "metrics": {"mAP50": np.float32(0.5)}}, Training(None, 9, {"mAP50": 0.5})),
        ("a.pt", {"loss": {"train": 1, "val": 2}}, Training(None, None, {"loss/train": 1, "loss/val": 2})),
        ("a.pt", {"val_losses": [3.0, 2.0], "args": {"loss": 1}}, Training(None, None, {"val_losses": 2})),
        ("a.pt", {"loss_scale": 1024, "epochs": 90, "accumulate": 4, "loss": "mse"}, Training()),
        ("a.ckpt", {"global_step": 40, "callbacks": LIGHTNING}, Training(None, 40, {"val_loss": 0.25})),
        ("epoch=2-step=30-val_acc=0.91.ckpt", {}, Training(2, 30, {"val_acc": 0.91})),
        ("resnet50_epoch12.pt", {}, Training(12)),
        ("epoch12.pt", {"epoch": 13}, Training(13)),
    ],
)
def test_as_trainers_save_it(name, record, expected):
    path = save({"model": {"fc.weight": torch.ones(1)}, **record}, name)
    assert training_of(open_checkpoint(path)) == expected


def test_the_state_of_transformers_trainer():
    path = save({"fc.weight": torch.ones(1)}, "model.safetensors")
    history = [{"step": 10, "eval_f1": 0.1}, {"step": 20, "loss": 0.5}, {"step": 20, "eval_loss": 0.7}]
    Path("trainer_state.json").write_text(json.dumps({"global_step": 20, "epoch": 1.5, "log_history": history}))
    assert training_of(open_checkpoint(path)) == Training(1.5, 20, {"loss": 0.5, "eval_loss": 0.7})
    Path("trainer_state.json").write_text("[")
    assert training_of(open_checkpoint(path)) == Training()
