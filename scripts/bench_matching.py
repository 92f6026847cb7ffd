"""Measures the matcher and identification on seeded renamings of catalogue models, where the truth is known.

Usage: python scripts/bench_matching.py [MODELS] [SEED]
"""

import random
import re
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from string import digits

from checkpoint_doctor.engine.core.architecture import Architecture, Slot
from checkpoint_doctor.engine.matching.plan import has_real_order, match
from checkpoint_doctor.engine.targets import catalogue
from checkpoint_doctor.engine.targets.identify import identify

SYNONYMS = {
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "attn": "attention",
    "attention": "attn",
    "self_attn": "attention",
    "mlp": "ffn",
    "LayerNorm": "layer_norm",
    "blocks": "layers",
    "layers": "blocks",
    "layer": "blocks",
    "stages": "levels",
    "features": "body",
    "conv": "convolution",
    "bn": "norm",
    "norm": "ln",
    "downsample": "shortcut",
    "shortcut": "downsample",
    "head": "classifier",
    "classifier": "head",
    "encoder": "enc",
    "decoder": "dec",
    "embeddings": "embed",
}
Renaming = Callable[[list[str], random.Random], list[str]]


def _each_word(keys: list[str], change: Callable[[str], str]) -> list[str]:
    """Changes the words of module names, and leaves their numbers and the leaf."""

    def segment(text: str) -> str:
        stem, number = re.findall(r"^(.*?)(\d*)$", text)[0]
        return change(stem) + number if stem else text

    return [".".join([*map(segment, key.split(".")[:-1]), key.rpartition(".")[2]]) for key in keys]


def synonyms(keys: list[str], _: random.Random) -> list[str]:
    return ["net." + key for key in _each_word(keys, lambda word: SYNONYMS.get(word, word))]


def opaque(keys: list[str], rng: random.Random) -> list[str]:
    words: dict[str, str] = {}
    return _each_word(keys, lambda word: words.setdefault(word, "".join(rng.choices("bdfgjmnprstxz", k=7))))


def renested(keys: list[str], rng: random.Random) -> list[str]:
    """A level added under each block, indices spread out, and norms spelled gamma and beta."""
    step, start = rng.choice([1, 2, 3]), rng.choice([0, 1])
    spelled = {"weight": "gamma", "bias": "beta"}

    def rename(key: str) -> str:
        *path, leaf = key.split(".")
        is_norm = bool(path) and bool(re.search("norm|bn", path[-1], re.I))
        path = [f"{int(s) * step + start}.unit" if s.isdigit() and n < len(path) - 1 else s for n, s in enumerate(path)]
        return ".".join(["backbone", *path, spelled.get(leaf, leaf) if is_norm else leaf])

    return [rename(key) for key in keys]


# Each with whether the file keeps its order. Opaque names in a sorted file often leave no evidence at all.
KINDS: list[tuple[Renaming, bool]] = [(r, o) for r in (synonyms, renested, opaque) for o in (True, False)]


def trial(model: Architecture, renaming: Renaming, in_order: bool, rng: random.Random) -> tuple[int, int]:
    """How many keys were left unmatched, and how many were paired wrongly."""
    truth = dict(zip(renaming(list(model.slots), rng), model.slots, strict=True))
    shapes = {key: model.slots[truth[key]].shape for key in (truth if in_order else sorted(truth))}
    plan = match(shapes, model, has_real_order(shapes, {}))
    same = {key: tie[0] for tie in model.ties for key in tie}
    found = {key: plan.names.get(key, key) for key in shapes}
    left = [key for key in shapes if found[key] not in model.slots]
    wrong = [
        k for k in shapes if found[k] in model.slots and same.get(found[k], found[k]) != same.get(truth[k], truth[k])
    ]
    return len(left), len(wrong) + len(plan.fusions) + len(plan.splits)


def has_twin_words(model: Architecture) -> bool:
    """Whether swapping two words, such as query and key, gives the same layout. Only names or order tell them apart."""
    uses = defaultdict(set)
    for key, slot in model.slots.items():
        *path, last = key.split(".")
        for word in {segment.rstrip(digits) for segment in path} - {""}:
            blanked = ["?" + s.removeprefix(word) if s.rstrip(digits) == word else s for s in path]
            uses[word].add((*blanked, last, slot.shape))
    return len(set(map(frozenset, uses.values()))) < len(uses)


def main(count: int = 250, seed: int = 0) -> None:
    rng = random.Random(seed)
    totals: dict[str, Counter[str]] = {}
    named, twins, times = 0, 0, []
    for spec in rng.sample(catalogue.specs(), count):
        template = catalogue.find(spec)
        assert template
        args: dict[str, int] = {
            name: rng.randint(3, 90) for name in ("num_classes", "num_labels") if name in template.base
        }
        model = Architecture.from_layout(spec, template.layout(args) or {}, None)
        catalogue._family.cache_clear()
        start = time.perf_counter()
        best = [c for c in identify({f"module.{k}": slot.shape for k, slot in model.slots.items()}) if c.rank == 1]
        times.append(time.perf_counter() - start)
        named += (right := any(c.arch == spec and args.items() <= c.args.items() for c in best))
        twins += has_twin_words(model)
        for renaming, in_order in KINDS:
            left, wrong = trial(model, renaming, in_order, rng)
            kind = f"{renaming.__name__}, {'in order' if in_order else 'sorted'}"
            totals.setdefault(kind, Counter()).update(full=not left and not wrong, wrong=wrong)
            if wrong or (left and kind != "opaque, sorted"):
                print(f"  {spec}, {kind}: {left} unmatched, {wrong} wrong", file=sys.stderr)
        if not right:
            print(f"  {spec} was not named", file=sys.stderr)
    for kind, total in totals.items():
        print(f"{kind:20} {total['full'] / count:7.1%} fully recovered, {total['wrong']} wrong pairs")
    print(f"opaque, sorted can reach {1 - twins / count:.1%} at most without guessing")
    print(f"named at rank 1: {named / count:.1%}; median {statistics.median(times):.3f} s, most {max(times):.3f} s")
    layers = ("attn.query", "attn.key", "attn.value", "attn.out", "mlp.up")
    slots = {
        f"blocks.{n}.{layer}.{leaf}": Slot((8, 8) if leaf == "weight" else (8,))
        for n in range(10_000)
        for layer in layers
        for leaf in ("weight", "bias")
    }
    start = time.perf_counter()
    outcome = trial(Architecture("large", slots), synonyms, False, rng)
    print(f"{len(slots):,} keys: {time.perf_counter() - start:.1f} s; unmatched and wrong: {outcome}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
