"""Weight norm, spectral norm, pruning, folded BatchNorm and averaged weights, judged by torch."""

import copy
from collections import OrderedDict
from functools import partial

import checkpoint_doctor
import pytest
import torch
from helpers import assert_same, doctor, fixed, load, prefixed, refused, save
from torch import nn
from torch.nn import utils
from torch.nn.utils import parametrizations, prune
from torch.optim.swa_utils import AveragedModel, update_bn

WRAPS = {
    "weight norm": utils.weight_norm,
    "weight norm of all": partial(utils.weight_norm, dim=None),
    "weight norm of inputs": partial(parametrizations.weight_norm, dim=1),
    "weight norm of the last axis": partial(parametrizations.weight_norm, dim=2),
    "spectral norm": utils.spectral_norm,
    "parametrized spectral norm": parametrizations.spectral_norm,
    "pruned": partial(prune.l1_unstructured, name="weight", amount=0.8),
}
X = torch.linspace(-2, 2, 56).reshape(2, 4, 7)
IMAGES = torch.linspace(-2, 2, 150).reshape(2, 3, 5, 5)


def net(wrap=None, layer=nn.Conv1d, outputs=4):
    model = nn.Sequential(layer(4, outputs, 3))
    if wrap:
        WRAPS[wrap](model[0])
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter)
    model(X)
    return model.eval()


@pytest.mark.parametrize("layer", [nn.Conv1d, nn.ConvTranspose1d])
@pytest.mark.parametrize("wrap", WRAPS)
def test_into_a_plain_model(wrap, layer):
    source, model = net(wrap, layer), net(None, layer)
    with pytest.raises(checkpoint_doctor.CheckpointError):
        checkpoint_doctor.load_into(model, save(source.state_dict()), accept=["missing-keys", "unexpected-keys"])
    checkpoint_doctor.load_into(model, "in.pt", accept="reparametrized")
    torch.testing.assert_close(model(X), source(X))


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("origin", [None, "weight norm", "spectral norm", "parametrized spectral norm"])
def test_into_a_reparametrized_model(origin, wrap):
    source, model = net(origin, outputs=6), net(wrap, outputs=6)
    checkpoint_doctor.load_into(model, save(source.state_dict()), accept="reparametrized")
    torch.testing.assert_close(model(X), source(X))


@pytest.mark.parametrize("wrap", WRAPS)
def test_the_mean_computes_the_mean(wrap):
    a, b, mean = (net(wrap, nn.ConvTranspose1d) for _ in range(3))
    doctor("average", save(a.state_dict(), "a.pt"), save(b.state_dict(), "b.pt"), "-o", "mean.pt", "--no-verify")
    mean.load_state_dict(load("mean.pt"))
    torch.testing.assert_close(mean(X), (a(X) + b(X)) / 2)


def test_with_no_target_the_pieces_stay_unless_asked():
    source = net("weight norm")
    prune.l1_unstructured(source[0], "weight_v", 0.3)
    path = save(source.state_dict())
    assert not doctor("diagnose", path).codes()
    assert_same(fixed(path, "--accept", "all"), source.state_dict())
    assert refused(path, "--drop", "*_mask").codes() == {"reparametrized"}
    expected = torch._weight_norm(source[0].weight_v, source[0].weight_g, 0)
    torch.testing.assert_close(fixed(path, "--accept", "reparametrized")["0.weight"], expected)


def test_an_unknown_parametrization_is_not_taken_for_the_weight():
    path = save(parametrizations.orthogonal(nn.Linear(4, 4)).state_dict())
    result = refused(path, "--arch", save(nn.Linear(4, 4).state_dict(), "target.pt"), "--accept", "all")
    assert "remove_parametrizations" in result.finding("reparametrized")["message"]


def with_norms(eps=1e-5):
    layers = OrderedDict(conv1=nn.Conv2d(3, 4, 1, bias=False), conv2=nn.ConvTranspose2d(4, 4, 2, bias=False))
    layers.update(bn1=nn.BatchNorm2d(4, eps), bn2=nn.BatchNorm2d(4, eps))
    model = nn.ModuleDict(layers)
    for key, tensor in model.state_dict().items():
        if key.startswith("bn") and tensor.ndim:
            tensor.uniform_(0.5, 2)
    return model.eval()


def without_norms(model):
    first = utils.fuse_conv_bn_eval(model.conv1, model.bn1)
    second = utils.fuse_conv_bn_eval(model.conv2, model.bn2, transpose=True)
    return nn.ModuleDict({"conv1": first, "conv2": second, "bn1": nn.Identity(), "bn2": nn.Identity()})


def run(model):
    return model.bn2(model.conv2(model.bn1(model.conv1(IMAGES))))


def test_folded_batchnorm_both_ways():
    source, model = without_norms(with_norms()), with_norms(eps=1e-3)
    report = checkpoint_doctor.load_into(model, save(source.state_dict(), "in.safetensors"), accept="all")
    torch.testing.assert_close(run(model), run(source))
    assert not report.untrained
    source, model = with_norms(), without_norms(with_norms())
    checkpoint_doctor.load_into(model, save(source.state_dict()), accept="all")
    torch.testing.assert_close(run(model), run(source))


def test_layers_that_torch_fused_with_their_relu():
    def block():
        model = nn.Sequential(nn.Conv2d(3, 4, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU())
        model(IMAGES)
        return model.eval()

    source, fused, model = block(), torch.ao.quantization.fuse_modules(block(), ["0", "1", "2"]), block()
    for saved, loaded in ((source, fused), (fused, model)):
        checkpoint_doctor.load_into(loaded, save(saved.state_dict()), accept=["folded-batchnorm", "assumed-eps"])
        torch.testing.assert_close(loaded(IMAGES), source(IMAGES))


def test_a_fold_with_a_guessed_eps_stops_until_that_guess_is_accepted():
    source = with_norms()
    with pytest.raises(checkpoint_doctor.CheckpointError, match="assumed-eps"):
        checkpoint_doctor.load_into(without_norms(with_norms()), save(source.state_dict()), accept="folded-batchnorm")


def tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    model(torch.randn(8, 4))
    return model


def averaged_copy(model):
    ema = copy.deepcopy(model)
    for parameter in ema.parameters():
        parameter.data += torch.randn_like(parameter)
    return ema


def test_shadow_params_take_the_names_and_buffers_of_the_raw_weights():
    model = tied()
    ema = averaged_copy(model)
    shadows = {"decay": 0.99, "shadow_params": [parameter.detach() for parameter in ema.parameters()]}
    path = save({"model": model.state_dict(), "ema": shadows})
    assert "--weights ema" in doctor("diagnose", path).finding("nameless-average")["message"]
    assert_same(fixed(path, "--weights", "ema"), ema.state_dict())
    del shadows["shadow_params"][1]  # frozen, and nothing says which
    assert refused(save({"model": model.state_dict(), "ema": shadows}), "--weights", "ema").codes() == {"edit-misfit"}


def test_shadow_params_alone_take_the_names_of_the_target():
    ema, model = net(), net()
    path = save({"decay": 0.99, "shadow_params": [parameter.detach() for parameter in ema.parameters()]})
    checkpoint_doctor.load_into(model, path, accept="nameless-average")
    assert_same(model.state_dict(), ema.state_dict())


def test_dotless_names():
    model = nn.Sequential(OrderedDict(unet=tied()))
    ema = averaged_copy(model)
    shadows = {key.replace(".", ""): value.detach() for key, value in ema.named_parameters(remove_duplicate=False)}
    state = prefixed(model.state_dict(), "model.") | prefixed(shadows | {"decay": torch.tensor(0.9)}, "model_ema.")
    path = save({"state_dict": state | {"vae.fc.weight": torch.ones(2)}})
    assert_same(fixed(path, "--weights", "model_ema"), ema.state_dict())


def test_an_averaged_model_whose_statistics_were_never_updated():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))
    averaged = AveragedModel(model)
    averaged.update_parameters(model)
    assert "batchnorm-statistics" in doctor("diagnose", save(averaged.state_dict())).codes("warning")
    update_bn([IMAGES], averaged)
    assert "batchnorm-statistics" not in doctor("diagnose", save(averaged.state_dict())).codes()
    assert not doctor("diagnose", save({"model": model.state_dict(), "ema": model.state_dict()})).codes()


def test_pieces_beside_the_whole_weight_are_only_surplus():
    source, model = net("weight norm"), net()
    path = save(source.state_dict() | {"0.weight": source[0].weight.detach()})
    checkpoint_doctor.load_into(model, path, accept="unexpected-keys")
    torch.testing.assert_close(model(X), source(X))
