"""Describes the torch file that Lightning's load_from_checkpoint reads."""

from dataclasses import replace

from .torch_files import TORCH_ZIP

LIGHTNING = replace(
    TORCH_ZIP,
    name="lightning",
    title="Lightning",
    suffixes=(".ckpt", ".pt", ".pth"),
    for_pretrained=False,
    is_for_lightning=True,
    summary="Loads with your LightningModule's load_from_checkpoint.",
)
