"""States what differs between the frameworks whose weights are read or written."""

from .frozen import frozen


@frozen()
class Framework:
    name: str  # as the probe spells it
    title: str
    has_models: bool = False  # whether its models can be targets, and prove an export
    format: str = "torch"  # the writer for its weights, and so what .ckpt means
    suffix: str = ".pt"
    safetensors_tag: str = "pt"  # the "format" in a safetensors file's metadata
    flat_optimizer_state: bool = False  # optimizer state lies among the weights, under prefixes
    ignores_extra_keys: bool = False  # in a strict load
    casts_on_load: bool = True  # in a strict load
    kernels_out_last: bool = False  # a kernel's output axis is its last


TORCH = Framework("torch", "PyTorch", has_models=True)
MINDSPORE = Framework(
    "mindspore",
    "MindSpore",
    has_models=True,
    format="mindspore",
    suffix=".ckpt",
    safetensors_tag="ms",
    flat_optimizer_state=True,
    ignores_extra_keys=True,
    casts_on_load=False,
)
FLAX = Framework("flax", "Flax", kernels_out_last=True)
KERAS = Framework("keras", "Keras", kernels_out_last=True)
PADDLE = Framework("paddle", "Paddle")
ONNX = Framework("onnx", "ONNX")
GGML = Framework("ggml", "GGML")

FRAMEWORKS = {framework.name: framework for framework in (TORCH, MINDSPORE, FLAX, KERAS, PADDLE, ONNX, GGML)}
