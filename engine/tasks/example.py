"""Makes a broken checkpoint to try the app on, without a framework."""

from dataclasses import replace
from pathlib import Path

from ..checks.initial_values import initialised
from ..core.architecture import Architecture
from ..core.tree import StateDict
from ..edits.base import KeyEdit
from ..export.staging import staged
from ..export.writers.tensor_stream import TensorStream
from ..export.writers.torch_files import write_zip
from ..targets import catalogue


def make_example(folder: Path) -> Path:
    """Writes an untrained ResNet-18 for 7 classes, as a script would save it from DataParallel on a GPU."""
    template = catalogue.find("torchvision:resnet18")
    layout = template and template.layout({"num_classes": 7})
    assert layout
    model = Architecture.from_layout("resnet18", layout, None)
    state = StateDict()
    for key in model.slots:
        edit = initialised(key, model, replaces=False)
        assert isinstance(edit, KeyEdit)
        edit.change(state)
    weights = StateDict((f"module.{key}", replace(tensor, device="cuda:0")) for key, tensor in state.items())
    losses = [round(0.2 + 1.7 * 0.8**epoch, 4) for epoch in range(20)]
    record = {"epoch": 20, "args": {"lr": 0.1, "batch_size": 256}, "loss_history": losses, "state_dict": weights}
    path = folder / "example.pth"
    with staged(path, overwrite=True) as stage, stage.open(path, ".pt") as file:
        write_zip(file, record, TensorStream(record, ()), {})
    return path
