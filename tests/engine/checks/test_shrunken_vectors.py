"""Spectral norm after an average that was taken tensor by tensor."""

import pytest
import torch
from helpers import doctor, fixed, refused, save
from torch import nn


@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_averaged_vectors_stop_an_export_and_are_computed_again(wrap):
    models = [nn.Sequential(wrap(nn.Linear(9, 6, bias=False))) for _ in range(2)]
    first, second = (model.state_dict() for model in models)
    assert not doctor("diagnose", save({key: value.bfloat16() for key, value in first.items()})).codes()
    path = save({key: (first[key] + second[key]) / 2 for key in first})
    assert refused(path).codes("error") == {"shrunken-vectors"}
    models[0].load_state_dict(fixed(path, "--accept", "shrunken-vectors"))
    weight = models[0].eval()(torch.eye(9))
    assert torch.linalg.matrix_norm(weight, 2).item() == pytest.approx(1, abs=0.01)
