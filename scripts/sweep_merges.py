"""Merges a LoRA into a tiny model of each of many transformers families, and compares the result with PEFT.

    python scripts/sweep_merges.py [FAMILY ... | --others] [--kinds linear embedding tokens] [--no-verify]

"linear" adapts every linear layer and expert. "embedding" adapts the input embedding too, and "tokens" also makes the
vocabulary larger. The exit status is 1 if a merge reported success and computes something else than PEFT's model.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import checkpoint_doctor
import peft
import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

FAMILIES = {
    "AutoModelForCausalLM": """
        llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt2 gpt_neo gpt_neox gptj gpt_bigcode opt bloom
        falcon mpt codegen cohere olmo2 granite stablelm starcoder2 xglm biogpt ctrl openai-gpt glm4 smollm3 persimmon
        mixtral qwen2_moe qwen3_moe olmoe granitemoe gpt_oss
    """,
    "AutoModelForMaskedLM": """
        bert roberta distilbert albert electra deberta-v2 mpnet modernbert nomic_bert roformer esm camembert
    """,
    "AutoModelForSeq2SeqLM": "bart mbart t5 mt5 pegasus m2m_100 blenderbot-small",
    "AutoModelForImageClassification": "vit beit dinov2 ijepa",
    "AutoModelForSpeechSeq2Seq": "whisper",
    "AutoModelForImageTextToText": "llava gemma3 paligemma",
    "AutoModel": "clip siglip",
}
# A config gets each of these sizes that it has. Several are equal, since square weights hide a transposition.
SIZES: dict[str, Any] = {
    **dict.fromkeys(("hidden_size", "d_model", "embedding_size", "projection_dim", "word_embed_proj_dim"), 32),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "d_ff", "dff"), 32),
    **dict.fromkeys(("hidden_dim", "ffn_hidden_size", "moe_intermediate_size", "shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_key_value_heads", "num_experts", "num_local_experts", "rotary_dim"), 4),
    **dict.fromkeys(("head_dim", "d_kv", "patch_size", "num_mel_bins", "max_source_positions"), 8),
    "vocab_size": 96,
    "image_size": 16,
    "num_experts_per_tok": 2,
    "mm_tokens_per_image": 4,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "decoder_start_token_id": 0,
    "attention_types": [[["global", "local"], 1]],
}
MOST_PARAMETERS = 20_000_000
NEW_TOKENS = 4
TOLERANCE = 1e-4


def tiny_settings(config: Any) -> dict[str, Any]:
    names = {config.attribute_map.get(name, name): size for name, size in SIZES.items()}
    settings = {name: size for name, size in names.items() if name in vars(config)}
    for name in config.sub_configs:
        inner = getattr(config, name, None)
        if inner is not None and inner.model_type:
            settings[name] = {**tiny_settings(inner), "model_type": inner.model_type}
    return settings


def disturb(model: Any) -> None:
    """Moves every trainable value, so that no bias or factor is still zero."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn_like(parameter)


def sample_for(model: Any) -> dict[str, Any]:
    tokens = torch.tensor([[5, 9, 14, 23, 37, 60, 2]])
    pictures = {"pixel_values": torch.randn(1, 3, 16, 16)}
    decoding = {"decoder_input_ids": tokens} if getattr(model.config, "is_encoder_decoder", False) else {}
    if model.main_input_name == "pixel_values":
        return pictures
    if model.main_input_name == "input_features":
        return {"input_features": torch.randn(1, 8, 16), **decoding}
    return {"input_ids": tokens, **decoding, **(pictures if hasattr(model, "logit_scale") else {})}


def targets_of(model: Any, kind: str) -> list[str]:
    """Returns the names of the layers to adapt. The output head is left alone, as PEFT's all-linear leaves it."""
    head = model.get_output_embeddings()
    linear = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    modules = dict(model.named_modules())
    # torch's attention reads its output projection's weight, and never calls that layer.
    inside = {module.out_proj for module in modules.values() if isinstance(module, torch.nn.MultiheadAttention)}
    names = [name for name, module in modules.items() if isinstance(module, linear) and module not in {head, *inside}]
    if kind != "linear":
        embedding = getattr(model, "text_model", model).get_input_embeddings()
        table = getattr(embedding, "projection", embedding)  # A vision model embeds its patches by a convolution.
        names += [name for name, module in modules.items() if module is table]
    return names


def prepare(family: str, automatic: str, kind: str, folder: Path) -> tuple[Any, dict[str, Any], torch.Tensor]:
    """Saves a base and an adapter. Returns the base's class, an input, and what PEFT's model gives for it."""
    torch.manual_seed(0)
    config_class = CONFIG_MAPPING[family]
    config = config_class(**tiny_settings(config_class()))
    with torch.device("meta"):
        if getattr(transformers, automatic).from_config(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("Its config has sizes that this script does not make small.")
    base = getattr(transformers, automatic).from_config(config)
    if kind == "tokens" and base.get_output_embeddings() is None:
        raise ValueError("It has no vocabulary to predict.")
    disturb(base)
    base.save_pretrained(folder / "base")
    model = type(base).from_pretrained(folder / "base")
    if kind == "tokens":
        model.resize_token_embeddings(SIZES["vocab_size"] + NEW_TOKENS, mean_resizing=False)
    experts = [name for name, value in model.named_parameters() if value.dim() == 3 and ".experts." in name]
    targets = {"target_modules": targets_of(model, kind), "target_parameters": experts or None}
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, **targets))
    disturb(adapted)
    adapted.save_pretrained(folder / "adapter")
    sample = sample_for(model)
    return type(base), sample, adapted.eval().get_base_model()(**sample)[0]


def outcome_of(family: str, automatic: str, kind: str, folder: Path, *, verify: bool) -> tuple[str, str]:
    """Returns "right", "refused", "wrong" or "skipped", with a detail."""
    try:
        model_class, sample, expected = prepare(family, automatic, kind, folder)
    except Exception as cause:  # The libraries cannot make or run a model of these sizes, so there is nothing to merge.
        return "skipped", f"{type(cause).__name__}: {cause}"
    try:
        result = checkpoint_doctor.repair(
            folder / "adapter", f"{folder}/merged/", arch=folder / "base", accept=["lora-adapter"], verify=verify
        )
    except checkpoint_doctor.CheckpointError as refusal:
        return "refused", str(refusal)
    got = model_class.from_pretrained(folder / "merged").eval()(**sample)[0]
    error = float((got - expected).abs().max() / expected.abs().max())
    judged = "" if "same-outputs" in result.proof_checks or not verify else f" {str(result.proof)[-250:]}"
    return "right" if error < TOLERANCE else "wrong", f"{error:.0e}{judged}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="model types, such as llama; by default the listed ones")
    parser.add_argument("--others", action="store_true", help="take every causal language model that is not listed")
    parser.add_argument("--kinds", nargs="+", default=["embedding"], choices=["linear", "embedding", "tokens"])
    parser.add_argument("--no-verify", action="store_true", help="judge the merge alone, without the export's proof")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    classes = {family: automatic for automatic, families in FAMILIES.items() for family in families.split()}
    others = [family for family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if family not in classes]
    counts: Counter[str] = Counter()
    for family in arguments.families or (others if arguments.others else classes):
        for kind in arguments.kinds:
            automatic = classes.get(family, "AutoModelForCausalLM")
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                try:
                    outcome, detail = outcome_of(family, automatic, kind, Path(folder), verify=not arguments.no_verify)
                except Exception as error:  # One family's failure must not hide the others' results.
                    outcome, detail = "failed", f"{type(error).__name__}: {error}"
            counts[outcome] += 1
            print(f"{family:20}{kind:11}{outcome:9}{' '.join(detail.split())[:400]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return int(bool(counts["wrong"] or counts["failed"]))


if __name__ == "__main__":
    sys.exit(main())
