"""Describes one network, its implementations, and how each saves its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from safetensors.torch import save_file

CLASSES = 7
Inputs = tuple[torch.Tensor, ...]


def save_torch(model: Any, inputs: Inputs, folder: Path) -> Path:
    torch.save(model.state_dict(), folder / "source.pt")
    return folder / "source.pt"


def save_sorted(model: Any, inputs: Inputs, folder: Path) -> Path:
    """Saves as safetensors, which sorts the keys, so that their order tells nothing."""
    state = {key: tensor.clone().contiguous() for key, tensor in model.state_dict().items()}
    save_file(state, folder / "source.safetensors")
    return folder / "source.safetensors"


def save_pretrained(model: Any, inputs: Inputs, folder: Path) -> Path:
    model.save_pretrained(folder / "source")
    return next((folder / "source").glob("*.safetensors"))


def first_output(model: Any, *inputs: torch.Tensor) -> torch.Tensor:
    output = model(*inputs)
    return output if isinstance(output, torch.Tensor) else output[0]


@dataclass(frozen=True)
class Implementation:
    name: str
    build: Callable[[], Any]
    save: Callable[[Any, Inputs, Path], Path] = save_torch
    output: Callable[..., torch.Tensor] = first_output
    is_target: bool = True  # false for a file format that no torch model loads


@dataclass(frozen=True)
class Network:
    name: str
    inputs: Callable[[], Inputs]
    implementations: tuple[Implementation, ...]


def images(size: int) -> Callable[[], Inputs]:
    return lambda: (torch.randn(3, 3, size, size),)


def from_torchvision(name: str, **settings: Any) -> Implementation:
    return Implementation("torchvision", lambda: torchvision.models.get_model(name, num_classes=CLASSES, **settings))


def from_timm(name: str, **settings: Any) -> Implementation:
    settings = {"num_classes": CLASSES, **settings}
    return Implementation("timm", lambda: timm.create_model(name, **settings), save_sorted)


def from_transformers(name: str, output: Any = first_output, **settings: Any) -> Implementation:
    def build() -> Any:
        model_class = getattr(transformers, name)
        return model_class(model_class.config_class(num_labels=CLASSES, **settings))

    return Implementation(name, build, save_pretrained, output)
