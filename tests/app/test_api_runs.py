"""Training runs and comparisons, from Python and with a chosen metric."""

from pathlib import Path

import checkpoint_doctor
import pytest
import torch
from helpers import doctor, save


@pytest.fixture
def run():
    Path("run").mkdir()
    for epoch, (accuracy, loss) in enumerate([(0.5, 1), (0.9, 3), (0.8, 2)]):
        weights = {"body.weight": torch.ones(2, 2), "fc.weight": torch.full((2, 2), epoch + 1.0)}
        save({"model": weights, "epoch": epoch, "val_acc": accuracy, "val_loss": loss}, f"run/{epoch}.pt")
    return "run"


def test_the_chosen_metric_decides_the_best_save(run):
    (judged,) = checkpoint_doctor.training_runs(run)
    assert (judged.metric, judged.best.name, judged.last_good.name) == ("val_acc", "1.pt", "2.pt")
    assert checkpoint_doctor.training_runs(run, metric="val_loss")[0].best.name == "0.pt"
    assert doctor("diagnose", run, "--metric", "val_loss").lines[0]["roles"] == ["best"]
    with pytest.raises(checkpoint_doctor.CheckpointError, match="val_acc and val_loss"):
        checkpoint_doctor.training_runs(run, metric="f1")


def test_a_diff_gives_each_blocks_change(run):
    result = checkpoint_doctor.diff("run/0.pt", "run/1.pt")
    assert result.blocks == {"body": 0, "fc": 1} and result.changed == {"fc.weight": 1}
