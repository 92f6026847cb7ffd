"""Measures how well the catalogue names a model from its keys, and how matching grows with their number.

Usage: python scripts/bench_identify.py [MODELS] [SEED]
"""

import random
import statistics
import sys
import time

from checkpoint_doctor.engine.core.architecture import Architecture, Slot
from checkpoint_doctor.engine.matching.plan import Source, match
from checkpoint_doctor.engine.targets import catalogue
from checkpoint_doctor.engine.targets.identify import identify

CLASS_COUNTS = ("num_classes", "num_labels")
RENAMED_LAYERS = {
    "attn.query": "attention.q_proj",
    "attn.key": "attention.k_proj",
    "attn.value": "attention.v_proj",
    "attn.out": "attention.o_proj",
    "mlp.up": "ffn.up",
}


def time_identification(count: int, seed: int) -> None:
    rng = random.Random(seed)
    named = 0
    times = []
    for spec in rng.sample(catalogue.specs(), count):
        template = catalogue.find(spec)
        assert template
        args: dict[str, int] = {name: rng.randint(3, 90) for name in CLASS_COUNTS if name in template.base}
        model = Architecture.from_layout(spec, template.layout(args) or {}, None)
        catalogue._family.cache_clear()
        start = time.perf_counter()
        candidates = identify({f"module.{key}": slot.shape for key, slot in model.slots.items()})
        times.append(time.perf_counter() - start)
        if any(c.rank == 1 and c.arch == spec and args.items() <= c.args.items() for c in candidates):
            named += 1
        else:
            print(f"  {spec} was not named", file=sys.stderr)
    print(f"named at rank 1: {named / count:.1%}; median {statistics.median(times):.3f} s, most {max(times):.3f} s")


def time_matching(blocks: int) -> None:
    truth = {
        f"net.layers.{block}.{old}.{name}": f"blocks.{block}.{new}.{name}"
        for block in range(blocks)
        for new, old in RENAMED_LAYERS.items()
        for name in ("weight", "bias")
    }
    slots = {key: Slot((8, 8) if key.endswith("weight") else (8,)) for key in truth.values()}
    source = Source({key: slots[truth[key]].shape for key in sorted(truth)})
    start = time.perf_counter()
    pairs = match(source, Architecture("large", slots)).pairs
    seconds = time.perf_counter() - start
    right = sum(pair.new == (truth[pair.old[0]],) for pair in pairs)
    print(f"{len(truth):,} renamed keys: {right:,} paired rightly in {seconds:.1f} s")


def main(count: int = 250, seed: int = 0) -> None:
    time_identification(count, seed)
    time_matching(1_000)
    time_matching(10_000)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
