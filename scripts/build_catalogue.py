"""Generates resources/catalogue.zip from the installed torchvision, timm and transformers.

Each model is built hollow with each argument doubled in turn; how its sizes move gives their formulas, which one
more build with all arguments changed then confirms. Results are kept in build/catalogue, so a run can be resumed.

With --rules, the layouts in the present catalogue are kept, and only transformers' loading rules are asked for anew.
"""

import argparse
import dataclasses
import json
import logging
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from checkpoint_doctor.engine.core.names import pattern
from checkpoint_doctor.engine.probe.child import facts
from checkpoint_doctor.engine.probe.child.building import build_hollow
from checkpoint_doctor.engine.probe.child.layout import describe
from checkpoint_doctor.engine.probe.child.renaming import saved_form
from checkpoint_doctor.engine.targets.template import Args, Template, is_versioned_norm

ROOT = Path(__file__).resolve().parents[1]
MODEL_TYPES = """
albert altclip apertus arcee audio-spectrogram-transformer bart beit bert bert-generation big_bird bigbird_pegasus
biogpt bit blenderbot blenderbot-small blip bloom camembert canine chinese_clip clap clip clip_text_model
clip_vision_model codegen cohere cohere2 convbert convnext convnextv2 ctrl cvt data2vec-audio data2vec-text
data2vec-vision deberta deberta-v2 deepseek_v3 deit dinov2 dinov2_with_registers distilbert donut-swin dpr dpt
efficientnet electra encodec ernie esm exaone4 falcon flaubert fnet focalnet funnel gemma gemma2 gemma3_text glm glm4
gpt2 gpt_bigcode gpt_neo gpt_neox gpt_oss gptj granite granitemoe helium hiera hubert ijepa layoutlm layoutlmv3 led
levit lilt llama longformer longt5 luke m2m_100 mamba mamba2 marian markuplm mbart megatron-bert mistral mixtral
mobilebert mobilenet_v1 mobilenet_v2 mobilevit modernbert mpnet mpt mt5 mvp nemotron nystromformer olmo olmo2 olmoe
openai-gpt opt owlvit pegasus persimmon phi phi3 plbart poolformer pvt qwen2 qwen2_moe qwen3 qwen3_moe regnet rembert
resnet roberta roberta-prelayernorm roformer rwkv sam segformer sew siglip siglip_vision_model smollm3 speech_to_text
splinter squeezebert stablelm starcoder2 swin swinv2 t5 timesformer umt5 unispeech videomae vit vit_mae vit_msn vivit
wav2vec2 wav2vec2-bert wav2vec2-conformer wavlm whisper xglm xlm xlm-roberta xlnet yolos
"""
TASKS = """
MODEL MODEL_FOR_CAUSAL_LM MODEL_FOR_MASKED_LM MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM MODEL_FOR_SEQUENCE_CLASSIFICATION
MODEL_FOR_IMAGE_CLASSIFICATION MODEL_FOR_CTC MODEL_FOR_SPEECH_SEQ_2_SEQ MODEL_FOR_PRETRAINING
"""
WITH_EVERY_HEAD = ("bert", "roberta", "distilbert", "xlm-roberta", "deberta-v2", "electra", "albert")
SIZES = """
vocab_size hidden_size intermediate_size max_position_embeddings type_vocab_size embedding_size num_attention_heads
num_key_value_heads head_dim image_size num_channels d_ff d_kv ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim
max_source_positions max_target_positions num_mel_bins
"""
DEPTHS = ("num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers")
# Settings that change what a model computes or generates, and never its keys or shapes.
NO_LAYOUT = re.compile(
    r"token_id|_tokens$|_index$|drop|_eps|^init|rope|rotary|_act$|activation|use_cache|sliding|window_layers|^summary_"
    r"|^output_(attentions|hidden_states)|^return_|^mask_|^layer_types|^architectures|dtype|version|label|problem_type"
    r"|pretraining_tp|_name_or_path|loss|model_type|^out_(features|indices)|^_out_|^stage_names|tie_word_embeddings"
    r"|^scale_|^chunk_size|^apply_spec_augment"
)
INDEX = r"(?<![^.])\d+(?![^.])"
Build = Callable[[Args], dict[str, Any]]


def attempt(build: Build, args: Args) -> dict[str, Any] | None:
    try:
        return build(args)
    except Exception:
        return None


def sizes_of(layout: dict[str, Any]) -> dict[tuple[str, int], int]:
    return {(name, axis): size for name, shape, *_ in layout["slots"] for axis, size in enumerate(shape)}


def formula(size: int, doubled: dict[str, int]) -> list[Any]:
    powers: dict[str, int | None] = {}
    offsets = set()
    for arg, moved in doubled.items():
        fits = [(size - (moved - size) / (2.0**power - 1), power) for power in (1, 2, -1)]
        offset, power = min(fits, key=lambda fit: abs(fit[0]))
        powers[arg] = power
        offsets.add(offset)
    offset = offsets.pop()
    if offsets or offset % 1 or not 0 <= offset < size:
        return [0, size, dict.fromkeys(powers)]
    return [int(offset), size - int(offset), powers]


def derive(spec: str, build: Build, base: Args, defaults: Args, depths: list[str]) -> Template:
    plain = build(base)
    sizes = sizes_of(plain)
    doubled, stacks = {}, {}
    for arg, value in base.items():
        changed = attempt(build, {**base, arg: value + 1 if arg in depths else value * 2})
        if changed and arg in depths:
            added = {slot[0] for slot in changed["slots"]} - {slot[0] for slot in plain["slots"]}
            stacks[arg] = sorted({name.partition(f".{value}.")[0] + "." for name in added if f".{value}." in name})
            stacks[arg] = stacks[arg] or sorted({name.partition(f"{value}.")[0] for name in added})
        elif changed and sizes_of(changed).keys() == sizes.keys():
            doubled[arg] = sizes_of(changed)
    formulas: list[Any] = []
    slots = []
    for name, shape, *rest in plain["slots"]:
        symbolic = []
        for axis, size in enumerate(shape):
            moved = {arg: other[name, axis] for arg, other in doubled.items() if other[name, axis] != size}
            if moved and formula(size, moved) not in formulas:
                formulas.append(formula(size, moved))
            symbolic.append(~formulas.index(formula(size, moved)) if moved else size)
        slots.append([name, symbolic, *rest])
    stacks = {arg: prefixes for arg, prefixes in stacks.items() if prefixes}
    used = [arg for arg in base if arg in stacks or any(arg in powers for _, _, powers in formulas)]
    known = {arg: base[arg] for arg in used}, {arg: defaults[arg] for arg in used}
    template = Template(spec, slots, *known, formulas, stacks, plain["ties"], plain["config"], versions=versions(plain))
    if set(used) - {"num_classes", "in_chans"}:
        confirm(template, build, base)
    return template


def versions(layout: dict[str, Any]) -> dict[str, int]:
    """Returns the modules' versions that do not follow from a layer's type."""
    norms = {name.rpartition(".")[0] for name, _, _, layer, _ in layout["slots"] if is_versioned_norm(layer)}
    return {path: version for path, version in layout["versions"].items() if path not in norms}


def confirm(template: Template, build: Build, base: Args) -> None:
    """Demotes each formula that a further build contradicts, or cannot test."""
    for held in (None, *template.base):  # one argument may not bear tripling, as ConvBERT's head count does not
        tripled = {arg: value if arg in (held, *template.stacks) else value * 3 for arg, value in template.base.items()}
        if real := attempt(build, base | tripled):
            break
    sizes = sizes_of(real) if real else {}
    for name, shape, *_ in template.slots:
        for axis, size in enumerate(shape):
            if size >= 0:
                continue
            offset, scale, powers = template.formulas[~size]
            if held in powers or template._size(template.formulas[~size], tripled) != sizes.get((name, axis)):
                template.formulas[~size] = [0, offset + scale, dict.fromkeys(powers)]


def builder(library: str, name: str) -> Callable[[Args], Any]:
    return lambda args: build_hollow({"library": library, "name": name, "args": args})


def vision(library: str, name: str) -> Iterator[Template]:
    model = builder(library, name)
    plain = model({})
    if library == "timm":
        channels, size = plain.pretrained_cfg["input_size"][:2]
        defaults = {"num_classes": plain.num_classes, "in_chans": channels}
        if plain.pretrained_cfg.get("fixed_input_size"):
            defaults["img_size"] = size
    else:
        import torchvision

        categories = torchvision.models.get_model_weights(name).DEFAULT.meta
        defaults = {"num_classes": len(categories.get("categories", range(1000)))}
        if name.startswith("vit_"):
            defaults["image_size"] = 224
    wanted = describe(plain)
    # The fullest set of arguments that reproduces the default model.
    for count in range(len(defaults), -1, -1):
        tried = dict(list(defaults.items())[:count])
        base = {arg: value or 1000 for arg, value in tried.items()}
        try:
            template = derive(f"{library}:{name}", lambda args: describe(model(args)), base, tried, [])
        except Exception:
            continue
        if (template.layout({}) or {}).get("slots") == wanted["slots"]:
            yield template
            return


def transformer(library: str, name: str) -> Iterator[Template]:
    import transformers

    model = builder(library, name)

    def as_saved(args: Args) -> dict[str, Any]:
        built = model(args)
        layout = describe(built)
        saved = saved_form(built, dict(built.state_dict()))
        return layout | {"slots": [[key, list(value.shape), None, "", False] for key, value in saved.items()]}

    config = getattr(transformers, name).config_class()

    def present(names: Any) -> Args:
        real = [config.attribute_map.get(arg, arg) for arg in names]
        return {arg: vars(config)[arg] for arg in real if type(vars(config).get(arg)) is int and vars(config)[arg] > 0}

    sizes = present(SIZES.split()) | ({"num_labels": 2} if "Classification" in name else {})
    depths = present(DEPTHS)
    ways: list[Build] = [lambda args: describe(model(args)), as_saved]
    layouts = [build({}) for build in ways]
    shapes = [{slot[0]: slot[1] for slot in layout["slots"]} for layout in layouts]
    for stored in range(1 + (shapes[0] != shapes[1])):
        # A derived default (GPT-2's inner size) follows its source only while it is left unset.
        for base in (sizes | dict.fromkeys(depths, 3), sizes | depths, sizes, {}):
            try:
                template = derive(f"{library}:{name}", ways[stored], base, sizes | depths, list(depths))
                layout = template.layout({})
            except Exception:
                continue
            if layout and {slot[0]: slot[1] for slot in layout["slots"]} == shapes[stored]:
                yield dataclasses.replace(template, stored=bool(stored))
                break


def model_specs() -> list[tuple[str, str]]:
    import timm
    import torchvision
    from transformers.models.auto import modeling_auto

    classes: dict[str, None] = {}
    for model_type in MODEL_TYPES.split():
        tasks = TASKS.split()
        if model_type in WITH_EVERY_HEAD:
            tasks += ["MODEL_FOR_TOKEN_CLASSIFICATION", "MODEL_FOR_QUESTION_ANSWERING"]
        for task in tasks:
            names = getattr(modeling_auto, f"{task}_MAPPING_NAMES").get(model_type, ())
            classes |= dict.fromkeys([names] if isinstance(names, str) else names)
    return [
        *(("torchvision", name) for name in torchvision.models.list_models()),
        *(("transformers", name) for name in classes),
        *(("timm", name) for name in timm.list_models()),
    ]


def loading_rules(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the rules by which a folder's config and keys can be judged without transformers."""
    import transformers
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    classes, defaults = {}, {}
    for entry in entries:
        library, _, name = entry["spec"].partition(":")
        if library != "transformers" or entry["stored"]:
            continue
        model = getattr(transformers, name)
        config = model.config_class()
        names = (config.model_type, name, re.sub(r"(For|LMHead|With)\w+", "Model", name))
        classes[name] = {
            "model_type": config.model_type,
            "prefix": model.base_model_prefix,
            "ignored": sorted(model._keys_to_ignore_on_load_unexpected or ()),
            "optional": sorted(model._keys_to_ignore_on_load_missing or ()),
            "tied": dict(model._tied_weights_keys or {}),
            "converts": bool(config.sub_configs) or any(map(get_checkpoint_conversion_mapping, names)),
            # These were varied, so each is either among a template's arguments or of no effect.
            "varied": sorted({config.attribute_map.get(arg, arg) for arg in SIZES.split()} & vars(config).keys()),
            **answers_of_a_built_model(name, entry["base"], entry["stacks"]),
        }
        settings = json.loads(config.to_json_string(use_diff=False))
        defaults[config.model_type] = {key: value for key, value in settings.items() if not NO_LAYOUT.search(key)}
    return {"classes": classes, "defaults": defaults}


def answers_of_a_built_model(name: str, sizes: Args, depths: list[str]) -> dict[str, Any]:
    """Returns what the probe would learn of this class, in a form that holds for any number of blocks."""
    config = {arg: sizes[arg] for arg in depths}
    target = {"library": "transformers", "name": name, "args": {}, "config": config}
    model = build_hollow(target)
    known = facts.loading_facts(model, target, list(saved_form(model, dict(model.state_dict()))))
    renamed = {}
    for stored, own in known["renamed"].items():
        # A name can be kept as a pattern if its indices stay in their order.
        if re.findall(INDEX, stored) == re.findall(INDEX, own):
            renamed[pattern(stored)] = pattern(own)
    tied = {**target, "config": {**config, facts.TIE_SETTING: True}}
    untying = facts.untying(build_hollow(tied), tied) if model._tied_weights_keys or describe(model)["ties"] else []
    return {"renamed_patterns": renamed, "float32": known["float32"], "untying": untying}


def packed_entries() -> list[dict[str, Any]]:
    with zipfile.ZipFile(ROOT / "resources/catalogue.zip") as archive:
        families = [name for name in archive.namelist() if name.endswith(".jsonl")]
        return [json.loads(line) for name in families for line in archive.read(name).splitlines()]


def pack(entries: list[dict[str, Any]]) -> None:
    """Groups models by their set of key patterns, which is how identification looks them up."""
    from checkpoint_doctor.engine.targets.catalogue import patterns_of

    families: dict[frozenset[str], list[dict[str, Any]]] = {}
    for entry in entries:
        families.setdefault(frozenset(patterns_of(slot[0] for slot in entry["slots"])), []).append(entry)
    patterns = {text: bit for bit, text in enumerate(sorted(set().union(*families)))}
    index = {
        "libraries": {name: metadata.version(name) for name in ("torchvision", "timm", "transformers")},
        "patterns": list(patterns),
        "families": [sorted(patterns[text] for text in family) for family in families],
        "models": [
            [[e["spec"], e["stored"], 0 if e["stacks"] else len(e["slots"])] for e in members]
            for members in families.values()
        ],
    }
    files = {"index.json": json.dumps(index), "pretrained.json": json.dumps(loading_rules(entries))}
    files |= {f"{n}.jsonl": "\n".join(map(json.dumps, members)) for n, members in enumerate(families.values())}
    with zipfile.ZipFile(ROOT / "resources/catalogue.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_LZMA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", action="store_true", help="renew only the loading rules, which takes a few minutes")
    arguments = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    if arguments.rules:
        pack(packed_entries())
        return
    cache = ROOT / "build/catalogue"
    cache.mkdir(parents=True, exist_ok=True)
    entries = []
    for library, name in model_specs():
        file = cache / re.sub(r"\W", "_", f"{library}_{metadata.version(library)}_{name}")
        if not file.exists():
            try:
                templates = list((transformer if library == "transformers" else vision)(library, name))
            except Exception as error:
                print(f"{library}:{name}: {error!r:.150}")
                templates = []
            file.write_text(json.dumps([dataclasses.asdict(template) for template in templates]))
        entries += (found := json.loads(file.read_text()))
        if not found:
            print(f"left out: {library}:{name}", flush=True)
    pack(entries)
    print(f"{len({entry['spec'] for entry in entries})} models")


if __name__ == "__main__":
    main()
