import json
import zipfile
from pathlib import Path

import torch


def write_diffusers(path):
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[8], norm_num_groups=2, **blocks)
    vae = diffusers.VQModel(block_out_channels=[8], norm_num_groups=2)
    pipeline = diffusers.LDMPipeline(vae, unet, diffusers.DDIMScheduler())
    pipeline.save_pretrained(path)
    return pipeline


class Program(torch.nn.Module):
    pass


def write_neuron_model(path, weights):
    """Real TorchScript, with one class renamed to the one that only Neuron's runtime has."""
    module = torch.nn.Module()
    module.model, module.weights = Program(), torch.nn.Module()
    for name, value in weights.items():
        module.weights.register_parameter(name, torch.nn.Parameter(value))
    torch.jit.script(module).save("script.pt")
    with zipfile.ZipFile("script.pt") as source, zipfile.ZipFile(path, "w") as out:
        for name in source.namelist():
            data = source.read(name)
            out.writestr(name, data.replace(b"__torch__.pipelines\nProgram", b"__torch__.torch.classes.neuron\nModel"))


def write_neuron(path):
    settings = {"compiler_type": "neuronx-cc", "compiler_version": "2.15", "static_batch_size": 3}
    for part in ("text_encoder", "unet", "vae_decoder", "controlnet_0", "controlnet_1"):
        Path(path, part).mkdir(parents=True)
        Path(path, part, "config.json").write_text(json.dumps({"neuron": settings}))
        write_neuron_model(Path(path, part, "model.neuron"), {})
    index = {name: ["diffusers", "Class"] for name in ("text_encoder", "unet", "vae", "controlnet", "scheduler")}
    Path(path, "model_index.json").write_text(json.dumps(index))
    return path
