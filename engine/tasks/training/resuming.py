"""Writes the lines that make a training script go on from one save."""

import keyword
import re
from typing import Any

from ...base.findings import Topic
from ...base.frameworks import MINDSPORE
from ...core.checkpoint import Checkpoint
from ...core.optimizers import find_optimizers
from ...core.tree import Route
from ...core.weights import is_average

_HELPER = re.compile(r"(lr_)?scheduler|(grad_|amp_|loss_)?scaler")


def resuming_lines(checkpoint: Checkpoint) -> str:
    """Returns the lines. Names and paths go in as literals, so they can never become code."""
    path = repr(str(checkpoint.path.absolute()))
    tree = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    companions = checkpoint.package.companions if checkpoint.package else {}
    if "trainer_state.json" in companions:
        return f"trainer.train(resume_from_checkpoint={path})"
    if any(name.startswith("random_states") for name in companions):
        return f"accelerator.load_state({path})"
    if "pytorch-lightning_version" in tree:
        return f"trainer.fit(model, ckpt_path={path})"
    if checkpoint.framework is MINDSPORE:
        return f"mindspore.load_param_into_net(network, mindspore.load_checkpoint({path}))"
    if checkpoint.format == "safetensors" and checkpoint.path.is_file():
        return f"model.load_state_dict(safetensors.torch.load_file({path}))"
    if checkpoint.pickled is None or checkpoint.modules or not checkpoint.format.startswith("torch"):
        return f"# Give this path to the loader of the library that wrote it.\npath = {path}"
    return "\n".join(_torch_lines(checkpoint, tree, path))


def _torch_lines(checkpoint: Checkpoint, tree: dict[Any, Any], path: str) -> list[str]:
    lines = [f'saved = torch.load({path}, map_location="cpu")']
    if checkpoint.has_finding(Topic.OBJECTS):
        lines = [
            "# The file holds Python objects. Load it this way only if you trust whoever saved it.",
            f'saved = torch.load({path}, map_location="cpu", weights_only=False)',
        ]
    models = [weights for weights in checkpoint.weight_sets if not is_average(weights.name)]
    for weights in checkpoint.weight_sets:
        lines.append(_loading("model" if models == [weights] else _variable(weights.route, "model"), weights.route))
    optimizers = list(find_optimizers(tree))
    for optimizer in optimizers:
        lines.append(
            _loading(_variable(optimizer.route, "optimizer") if optimizers[1:] else "optimizer", optimizer.route)
        )
    for key, value in tree.items():
        if isinstance(key, str) and isinstance(value, dict) and value and (helper := _HELPER.match(key)):
            lines.append(_loading(helper[0], (key,)))
    if "epoch" in tree:
        lines.append("start_epoch = saved['epoch'] + 1  # Leave out the + 1 if your script saves the next epoch.")
    return lines


def _loading(variable: str, route: Route) -> str:
    return f"{variable}.load_state_dict(saved{''.join(f'[{key!r}]' for key in route)})"


def _variable(route: Route, fallback: str) -> str:
    name = "_".join(map(str, route)).removesuffix("_state_dict")
    return name if name.isidentifier() and not keyword.iskeyword(name) else fallback
