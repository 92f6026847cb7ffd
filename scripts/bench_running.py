"""Runs `run` on sound published models, which must stay quiet. It downloads them, about 4 GB in all."""

import argparse
import sys
import time

import checkpoint_doctor

MODELS = {
    "timm/resnet18.a1_in1k": "timm:resnet18",
    "timm/resnet50.a1_in1k": "timm:resnet50",
    "microsoft/resnet-50": None,
    "facebook/detr-resnet-50": None,
    "google/vit-base-patch16-224": None,
    "facebook/dinov2-small": None,
    "distilbert/distilgpt2": None,
    "openai-community/gpt2": None,
    "HuggingFaceTB/SmolLM2-135M-Instruct": None,
    "distilbert/distilbert-base-uncased": None,
    "google-bert/bert-base-uncased": None,
    "FacebookAI/roberta-base": None,
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "google-t5/t5-small": None,
    "google/flan-t5-small": None,
    "openai/whisper-tiny": None,
    "facebook/wav2vec2-base-960h": None,
}
FILES = ["*.json", "*.txt", "*.model", "model.safetensors"]


def is_quiet(name: str) -> bool:
    from huggingface_hub import snapshot_download

    folder = snapshot_download(name, allow_patterns=FILES, ignore_patterns=["*/*"])
    started = time.monotonic()
    try:
        result = checkpoint_doctor.run(folder, MODELS.get(name))
    except checkpoint_doctor.CheckpointError as error:
        print(f"{name}: not run. {error}", flush=True)
        return False
    figures = [f"{len(result.layers)} layers", f"{time.monotonic() - started:.0f} s"]
    fits = [layer["statistics_fit"] for layer in result.layers if layer["statistics_fit"] is not None]
    if fits:
        figures.append(f"lowest statistics fit {min(fits):.2f}")
    if result.loss is not None:
        figures.append(f"loss {result.loss:.2f}")
    verdict = " ".join(finding.message for finding in result.findings) or "quiet"
    print(f"{name}: {verdict} ({', '.join(figures)})", *result.not_checked, flush=True)
    return not result.findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help="names on the Hugging Face hub")
    names = parser.parse_args().models
    quiet = sum(map(is_quiet, names))
    print(f"{quiet} of {len(names)} stay quiet")
    return 0 if quiet == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
