"""Turns image files into a model's input, as the model's own library would."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Iterator

BILINEAR = 2
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Preprocessing:
    origin: str = ""  # This names the source of these steps, and is empty if there is none.
    channels: int = 3
    resize: Any = None  # the shorter side, or height and width
    crop: Any = None  # height and width
    resample: int = BILINEAR
    divisor: float = 255
    mean: Any = None
    std: Any = None
    rounding: Any = round  # of a crop's corner; transformers rounds it down

    def describe(self) -> str:
        steps = ["grey" if self.channels == 1 else _MODES[self.channels]]
        if isinstance(self.resize, int):
            steps.append(f"shorter side to {self.resize} ({FILTERS[self.resample]})")
        elif self.resize:
            steps.append(f"resized to {self.resize[0]} × {self.resize[1]} ({FILTERS[self.resample]})")
        else:
            steps.append("not resized")
        if self.crop:
            steps.append(f"centre crop of {self.crop[0]} × {self.crop[1]}")
        if self.divisor != 1:
            steps.append(f"divided by {self.divisor:g}")
        steps.append(describe_normalization(self.mean, self.std))
        return ", ".join(steps) + (f". From {self.origin}." if self.origin else ".")


def describe_normalization(mean: Any, std: Any) -> str:
    def listed(numbers: Any) -> str:
        return " ".join(f"{number:.4g}" for number in numbers)

    return f"mean {listed(mean)}, std {listed(std)}" if mean else "not normalized"


def plan(model: Any, request: dict[str, Any]) -> Preprocessing:
    """Starts from what came with the weights or what the library says of the model, and adds the user's choices."""
    chosen = replace(_stated(model, request), channels=_channels(model))
    changed = []
    if request["image_size"]:
        height, width = request["image_size"]
        if height == width:
            margin = chosen.resize / chosen.crop[0] if isinstance(chosen.resize, int) and chosen.crop else 1
            chosen = replace(chosen, resize=int(height * margin), crop=(height, width))
        else:
            chosen = replace(chosen, resize=(height, width), crop=None)
        changed.append("size")
    if request["mean"]:
        in_bytes = max(request["mean"] + request["std"]) > 2  # as MindSpore and mmcv state them
        chosen = replace(chosen, mean=request["mean"], std=request["std"], divisor=1 if in_bytes else 255)
        changed.append("normalization")
    if chosen.origin and changed:
        chosen = replace(chosen, origin=f"{chosen.origin}, but for the {' and '.join(changed)}")
    if chosen.mean and len(chosen.mean) not in (1, chosen.channels):
        raise ValueError(f"there are {len(chosen.mean)} means, and the model takes {chosen.channels} channels")
    return chosen


def _stated(model: Any, request: dict[str, Any]) -> Preprocessing:
    if request["preprocessor"]:
        return _from_transformers(request["preprocessor"])
    if request["pretrained_cfg"]:
        return _from_timm(request["pretrained_cfg"], "config.json")
    if getattr(model, "pretrained_cfg", None):
        return _from_timm(model.pretrained_cfg, "timm's defaults for this model")
    if request["target"]["library"] == "torchvision":
        import torchvision

        weights = torchvision.models.get_model_weights(request["target"]["name"]).DEFAULT
        preset = weights.transforms()
        side = preset.crop_size[0]
        resample = FILTERS.index(preset.interpolation.value)
        origin = f"torchvision's {weights}"
        return Preprocessing(origin, 3, preset.resize_size[0], (side, side), resample, 255, preset.mean, preset.std)
    return Preprocessing()


def _from_timm(config: dict[str, Any], origin: str) -> Preprocessing:
    _, height, width = config["input_size"]
    share = config.get("crop_pct") or 0.875
    resize: Any = (int(height / share), int(width / share))
    if height == width and config.get("crop_mode") != "squash":
        resize = resize[0]
    resample = FILTERS.index(config.get("interpolation", "bicubic"))
    return Preprocessing(origin, 3, resize, (height, width), resample, 255, config["mean"], config["std"])


def _from_transformers(config: dict[str, Any]) -> Preprocessing:
    def sides(size: Any) -> Any:
        if isinstance(size, dict):
            return size.get("shortest_edge") or (size["height"], size["width"])
        return size

    resize = sides(config.get("size")) if config.get("do_resize", True) else None
    crop = sides(config.get("crop_size")) if config.get("do_center_crop") else None
    if isinstance(resize, int) and config.get("crop_pct") and resize < 384:  # ConvNeXt's, which ResNet uses too
        crop = resize
        resize = int(resize / config["crop_pct"])
    elif isinstance(resize, int) and not crop:
        resize = (resize, resize)
    if isinstance(crop, int):
        crop = (crop, crop)
    divisor = 1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    resample = config.get("resample", BILINEAR)
    chosen = Preprocessing("preprocessor_config.json", 3, resize, crop, resample, divisor, rounding=math.floor)
    if config.get("do_normalize", True) and config.get("image_mean") is not None:
        import numpy as np

        return replace(chosen, mean=np.ravel(config["image_mean"]).tolist(), std=np.ravel(config["image_std"]).tolist())
    return chosen


def _channels(model: Any) -> int:
    """Returns the channels of the first convolution. A dense first layer means grey, unless its width says colour."""
    layers = model.modules() if hasattr(model, "modules") else (cell for _, cell in model.cells_and_names())
    for layer in layers:
        width = getattr(layer, "in_channels", None) or getattr(layer, "in_features", None)
        if isinstance(width, int) and type(layer).__name__ in ("Linear", "Dense"):
            return 1 if width % 3 or round(width**0.5) ** 2 == width else 3
        if width in _MODES:
            return int(width)
    return 3


def batches(
    files: list[tuple[str, int]], chosen: Preprocessing, size: int, unreadable: list[str]
) -> Iterator[tuple[Any, list[int]]]:
    """Yields images with their classes. A batch ends early where the images' size changes."""
    import numpy as np
    from PIL import Image

    images: list[Any] = []
    labels: list[int] = []
    for path, label in files:
        try:
            with Image.open(path) as opened:
                image = _decoded(opened, chosen.channels)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            unreadable.append(path)
            continue
        pixels = _prepared(image, chosen)
        if images and (len(images) == size or pixels.shape != images[0].shape):
            yield np.stack(images), labels
            images, labels = [], []
        images.append(pixels)
        labels.append(label)
    if images:
        yield np.stack(images), labels


def _decoded(image: Any, channels: int) -> Any:
    """Returns the image on the scale of bytes. Pillow's own conversion would clip a 16-bit image at 255."""
    import numpy as np
    from PIL import Image

    if not image.mode.startswith(("I", "F")):
        return image.convert(_MODES[channels])
    pixels = np.asarray(image)
    if image.mode == "F" or pixels.min() < 0 or pixels.max() > 65535:
        raise ValueError("nothing says what its range of values is")
    return Image.fromarray(pixels.astype(np.float32) / np.float32(257))


def _prepared(image: Any, chosen: Preprocessing) -> Any:
    """Returns the pixels with their channels first. Sizes are rounded as torchvision rounds them."""
    import numpy as np

    if isinstance(chosen.resize, int):
        shorter = min(image.size)
        image = image.resize([chosen.resize * side // shorter for side in image.size], chosen.resample)
    elif chosen.resize:
        image = image.resize(chosen.resize[::-1], chosen.resample)
    if chosen.crop:
        height, width = chosen.crop
        left = chosen.rounding((image.width - width) / 2)
        top = chosen.rounding((image.height - height) / 2)
        image = image.crop((left, top, left + width, top + height))
    pixels = np.asarray(image, np.float32).reshape(image.height, image.width, -1) / np.float32(chosen.divisor)
    if pixels.shape[2] < chosen.channels:  # A 16-bit image is grey, and opaque.
        alpha = [np.full_like(pixels, 255 / chosen.divisor)] * (chosen.channels - 3)
        pixels = np.concatenate([pixels, pixels, pixels, *alpha], 2)
    if chosen.mean:
        pixels = (pixels - np.array(chosen.mean, np.float32)) / np.array(chosen.std, np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))
