"""Gives a layer's stored pieces to torch's own reparametrizations, and compares the weight with the folded one."""

from __future__ import annotations

from typing import Any, Callable, Iterator

from .runnable import read_arrays

TOLERANCE = 1e-2  # A mask's product is rounded to the pieces' type, which may be bfloat16.


def run(request: dict[str, Any], send: Callable[..., None]) -> list[str]:
    """Returns the keys of the weights for which torch computes something else."""
    import torch

    tensors = {key: torch.from_numpy(array) for key, array in read_arrays(request["arrays"]).items()}
    differing = []
    with torch.no_grad():
        for layer in request["layers"]:
            folded = tensors[layer["key"]]
            weights = _weights(layer["scheme"], [tensors[key] for key in layer["pieces"]])
            if not any(torch.allclose(weight, folded, rtol=TOLERANCE, atol=1e-7, equal_nan=True) for weight in weights):
                differing.append(layer["key"])
    return differing


def _weights(scheme: str, pieces: list[Any]) -> Iterator[Any]:
    """Yields the weight for each axis that the pieces fit, since no file records the axis."""
    import torch
    from torch.nn import utils
    from torch.nn.utils import prune

    if scheme == "a pruning mask":
        yield prune.custom_from_mask(_layer(pieces[0]), "weight", pieces[1]).weight
        return
    apply: Any = utils.weight_norm if scheme == "weight norm" else utils.spectral_norm
    names = ("weight_g", "weight_v") if scheme == "weight norm" else ("weight_orig", "weight_u", "weight_v")
    original = max(pieces, key=lambda piece: (piece.numel(), piece.dim()))
    for axis in (*range(original.dim()), None):
        layer = apply(_layer(original), dim=axis).eval()
        if all(getattr(layer, name).shape == piece.shape for name, piece in zip(names, pieces)):
            for name, piece in zip(names, pieces):
                getattr(layer, name).copy_(piece)
            layer(torch.zeros(()))  # torch computes the weight just before each call.
            yield layer.weight


def _layer(weight: Any) -> Any:
    import torch

    layer: Any = torch.nn.Identity()
    layer.weight = torch.nn.Parameter(weight.clone())
    return layer
