"""Describes the forms that hold the model itself, and not only its weights."""

from dataclasses import replace

from .safetensors_file import SAFETENSORS
from .torch_files import TORCH_ZIP
from .writer import Exporter

CODE = replace(
    SAFETENSORS,
    name="code",
    title="Model code",
    suffixes=("",),
    loaders=SAFETENSORS.loaders[:1],
    for_pretrained=False,
    is_code=True,
    summary="A folder with the weights and one file, model.py, that holds only what the model needs.",
)
_PROGRAM = replace(TORCH_ZIP, flat=True, for_pretrained=False, needs_its_suffix=True)
ONNX = replace(
    _PROGRAM,
    name="onnx",
    title="ONNX",
    suffixes=(".onnx",),
    summary="Runs without PyTorch: in ONNX Runtime, a browser or a phone.",
    exporter=Exporter(
        module="onnx_program",
        packages=("onnxscript", "onnxruntime"),
        runtime="onnxruntime",
        snippet="import numpy\nimport onnxruntime\n\n"
        'model = onnxruntime.InferenceSession({path}, providers=["CPUExecutionProvider"])',
        example="inputs = {inputs}  # Put your own here.\noutputs = model.run(None, inputs)",
        sample='numpy.ones({shape}, "{dtype}")',
    ),
)
PT2 = replace(
    _PROGRAM,
    name="pt2",
    title="torch.export program",
    suffixes=(".pt2",),
    summary="Runs in PyTorch without the model's code.",
    exporter=Exporter(
        module="pt2_program",
        packages=(),
        runtime="torch.export.load",
        snippet="import torch\n\nmodel = torch.export.load({path}).module()  # It is in eval mode for good.",
        example="outputs = model({arguments})  # Put your own input here.",
        sample="torch.ones({shape}, dtype=torch.{dtype})",
    ),
)
