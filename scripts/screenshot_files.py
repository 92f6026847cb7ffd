"""Makes the files that the manual's pictures show. Their weights are random, and their scores are made up."""

import math
import runpy
import shutil
from pathlib import Path
from typing import Any

import torch
import torchvision

MODEL = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, dim, heads, mlp_ratio, dropout):
        super().__init__()
        self.norm1 = nn.LayerNorm(dim)
        self.attn = nn.MultiheadAttention(dim, heads, dropout, batch_first=True)
        self.norm2 = nn.LayerNorm(dim)
        self.mlp = nn.Sequential(nn.Linear(dim, dim * mlp_ratio), nn.GELU(), nn.Linear(dim * mlp_ratio, dim))

    def forward(self, x):
        y = self.norm1(x)
        x = x + self.attn(y, y, y)[0]
        return x + self.mlp(self.norm2(x))


class LeafViT(nn.Module):
    def __init__(self, num_classes, dim, depth, heads, patch_size=16, img_size=224, mlp_ratio=4, dropout=0.0):
        super().__init__()
        self.patch_embed = nn.Conv2d(3, dim, patch_size, patch_size)
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, (img_size // patch_size) ** 2, dim))
        self.blocks = nn.Sequential(*(Block(dim, heads, mlp_ratio, dropout) for _ in range(depth)))
        self.norm = nn.LayerNorm(dim)
        self.head = nn.Linear(dim, num_classes)

    def forward(self, x):
        x = self.patch_embed(x).flatten(2).transpose(1, 2) + self.pos_embed
        return self.head(self.norm(self.blocks(x)).mean(1))


class LeafCNN(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv = nn.Conv2d(3, 32, 3)
        self.head = nn.Linear(32, num_classes)

    def forward(self, x):
        return self.head(self.conv(x).relu().mean((2, 3)))
"""
TRAINING = """\
import sys

from models.vit import LeafViT

model = LeafViT(num_classes=38, dim=96, depth=6, heads=int(sys.argv[1]), dropout=0.1)
"""
BEST = 27
FIRST_BROKEN = 33


def accuracy_at(epoch: int) -> float:
    return round(0.945 - 0.4 * math.exp(-epoch / 4) - 0.002 * max(epoch - BEST, 0), 4)


def write_project(folder: Path) -> Path:
    """Writes a small repository, and returns its checkpoint. Nothing in it records the number of heads."""
    (folder / "models").mkdir(parents=True)
    (folder / "models/vit.py").write_text(MODEL)
    (folder / "train.py").write_text(TRAINING)
    model = runpy.run_path(str(folder / "models/vit.py"))["LeafViT"](38, 96, 6, 3)
    record = _record(model, BEST)
    record["ema"] = {key: value.clone() for key, value in record["model"].items()}
    accuracies = [accuracy_at(epoch) for epoch in range(1, BEST + 1)]
    record["history"] = {"val_acc": accuracies, "loss": [3 * (1 - accuracy) for accuracy in accuracies]}
    record["args"] = {"optimizer": "AdamW", "batch_size": 128, "epochs": 60, "img_size": 224, "num_classes": 38}
    torch.save(record, folder / "best.pth")
    return folder / "best.pth"


def write_run(folder: Path) -> Path:
    """Writes 37 saves, of which the last five hold NaN, and three copies."""
    folder.mkdir()
    for epoch in range(1, 38):
        record = _record(torch.nn.Sequential(*(torch.nn.Linear(96, 96) for _ in range(4))), epoch)
        record["val_acc"] = accuracy_at(epoch)
        if epoch >= FIRST_BROKEN:
            record["model"]["2.weight"][5, 7] = math.nan
            record["val_acc"] = 0.026
        torch.save(record, folder / f"leafvit_epoch{epoch:02}.pth")
    for name, epoch in {"last": 37, "best": BEST, "best_backup": BEST}.items():
        shutil.copy(folder / f"leafvit_epoch{epoch}.pth", folder / f"{name}.pth")
    return folder


def write_fine_tune(folder: Path) -> list[Path]:
    """Writes a ResNet-18, and a copy of it whose last blocks have changed."""
    paths = [folder / "lab_photos.pth", folder / "field_photos.pth"]
    state = torchvision.models.resnet18(num_classes=38).state_dict()
    torch.save(state, paths[0])
    for key, value in state.items():
        change = {"layer3": 0.06, "layer4": 0.15, "fc": 0.2}.get(key.partition(".")[0])
        if change and value.is_floating_point():
            value += change * torch.randn_like(value) * value.abs().mean()
    state["fc.weight"][[11, 29]] += 0.03 * torch.randn(2, 512)
    torch.save(state, paths[1])
    return paths


def _record(model: Any, epoch: int) -> dict[str, Any]:
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0.05)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
