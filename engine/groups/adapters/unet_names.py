"""Translates between the two sets of names of Stable Diffusion's UNet, so that a LoRA with either fits both."""

import re
from collections.abc import Iterable

USUAL_DEPTH = 2  # residual layers in a block
_BLOCK = re.compile(r"(input_blocks|output_blocks)_(\d+)_(\d+)(?:_(.+))?$|middle_block_([012])_(.+)$")
_RESIDUAL = {"in_layers_2": "conv1", "out_layers_3": "conv2", "emb_layers_1": "time_emb_proj"}
_RESIDUAL |= {"skip_connection": "conv_shortcut"}
_OUTSIDE = {
    "input_blocks_0_0": "conv_in",
    "out_2": "conv_out",
    "time_embed_0": "time_embedding_linear_1",
    "time_embed_2": "time_embedding_linear_2",
    "label_emb_0_0": "add_embedding_linear_1",
    "label_emb_0_2": "add_embedding_linear_2",
}


def has_original_names(names: Iterable[str]) -> bool:
    return any(_BLOCK.search(name.replace(".", "_")) for name in names)


def depth_of(base_modules: Iterable[str]) -> int:
    """Returns the number of residual layers in a block, from the place of the first downsampler."""
    names = [name.replace(".", "_") for name in base_modules]
    residuals = [int(match[1]) + 1 for name in names if (match := re.search(r"down_blocks_0_resnets_(\d+)_", name))]
    samplers = [int(match[1]) - 1 for name in names if (match := re.search(r"input_blocks_(\d+)_0_op$", name))]
    return max(residuals) if residuals else max(min(samplers, default=USUAL_DEPTH), 1)


def as_diffusers(name: str, depth: int) -> str:
    """Returns diffusers' name for a layer's original name. Both are spelled with underscores for dots."""
    for old, new in _OUTSIDE.items():
        if name == old or name.endswith(f"diffusion_model_{old}"):
            return name.removesuffix(old) + new
    match = _BLOCK.search(name)
    if not match:
        return name
    side, number, position, rest, middle_position, middle_rest = match.groups()
    if not side:
        kind = ("resnets_0", "attentions_0", "resnets_1")[int(middle_position)]
        return f"{name[: match.start()]}mid_block_{kind}_{_RESIDUAL.get(middle_rest, middle_rest)}"
    is_down = side == "input_blocks"
    block, layer = divmod(int(number) - 1 if is_down else int(number), depth + 1)
    if rest in ("op", "conv"):
        inner = "downsamplers_0_conv" if is_down else "upsamplers_0_conv"
    elif position == "0":
        inner = f"resnets_{layer}_{_RESIDUAL.get(rest, rest)}"
    else:
        inner = f"attentions_{layer}_{rest}"
    return f"{name[: match.start()]}{'down' if is_down else 'up'}_blocks_{block}_{inner}"
