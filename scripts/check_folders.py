"""Takes published model folders through a diagnosis, a bfloat16 export, and their own library's loader.

    python scripts/check_folders.py [REPOSITORY...]

Downloads about 4 GB into the Hugging Face cache, and reads the folders there. Both models run in float32 on one seeded
input, so the error shown is that of the stored weights. The export must also give exactly the outputs of the source
after torch has rounded its weights to bfloat16.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import checkpoint_doctor
import timm
import torch
import transformers
from huggingface_hub import snapshot_download

REPOSITORIES = """
timm/resnet18.a1_in1k sentence-transformers/all-MiniLM-L6-v2 facebook/dinov2-small microsoft/resnet-50
openai/whisper-tiny facebook/detr-resnet-50 google-t5/t5-small HuggingFaceTB/SmolLM2-135M-Instruct
distilbert/distilbert-base-uncased-finetuned-sst-2-english distilbert/distilgpt2 google/vit-base-patch16-224
facebook/wav2vec2-base-960h google-bert/bert-base-cased sentence-transformers/all-mpnet-base-v2 FacebookAI/roberta-base
"""
FILES = ["*.json", "*.txt", "*.model", "model.safetensors"]
TOLERANCE = 0.05  # of the outputs' norm; bfloat16 rounds each weight by up to 0.4 %
TEXT = "The lighthouse keeper climbed the stairs every evening to light the lamp."


def load(folder: Path) -> Any:
    config = json.loads((folder / "config.json").read_text())
    if "architecture" in config:
        return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    name = "AutoModel" if (folder / "modules.json").exists() else config["architectures"][0]
    return getattr(transformers, name).from_pretrained(folder).eval()


def outputs(model: Any, folder: Path) -> Any:
    """Runs the model on a fixed input. Text goes through the folder's own tokenizer."""
    torch.manual_seed(0)
    if not isinstance(model, transformers.PreTrainedModel):
        return model(torch.randn(1, 3, 224, 224))
    if model.main_input_name == "input_ids":
        value = transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    else:
        shapes = {"pixel_values": (1, 3, 224, 224), "input_values": (1, 16000), "input_features": (1, 80, 3000)}
        value = torch.randn(shapes[model.main_input_name])
    inputs = {model.main_input_name: value}
    if model.config.is_encoder_decoder and model.can_generate():
        inputs["decoder_input_ids"] = torch.arange(4)[None]
    return model(**inputs)[0]


def round_weights(model: Any) -> None:
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(tensor.bfloat16())


def check(repository: str) -> bool:
    source = Path(snapshot_download(repository, allow_patterns=FILES))
    started = time.perf_counter()
    diagnosis = checkpoint_doctor.diagnose(source)
    seconds = time.perf_counter() - started
    alarms = [f.code for f in diagnosis.findings if f.severity != "info" or f.code == "not-checked"]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "model")
        report = checkpoint_doctor.repair(source, f"{out}/", dtype="bfloat16")
        exported = load(out)
        # timm builds every model in float32, whatever its file holds.
        is_cast = getattr(exported, "dtype", torch.bfloat16) == torch.bfloat16
        got = outputs(exported.float(), out)
    original = load(source).float()
    expected = outputs(original, source)
    round_weights(original)
    is_exact = torch.allclose(got, outputs(original, source), atol=1e-5, rtol=1e-5)
    error = float((got - expected).norm() / expected.norm())
    is_proved = "Not checked" not in (report.proof or "")
    passed = not alarms and is_cast and is_exact and is_proved and error <= TOLERANCE
    cells = [repository, type(original).__name__, f"{seconds:.1f} s", ", ".join(alarms) or "none", is_proved, is_exact]
    print("|", " | ".join(map(str, [*cells, f"{error:.2%}", "passed" if passed else "FAILED"])), "|", flush=True)
    return passed


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("| Folder | Loaded as | Diagnosis | Alarms | Proved by its library | As torch's cast | Error | Result |")
    print("|---" * 8 + "|")
    results = [check(repository) for repository in sys.argv[1:] or REPOSITORIES.split()]
    print(f"{sum(results)} of {len(results)} passed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
