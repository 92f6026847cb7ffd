"""Times the jobs that change values beside the torch scripts that they replace. It needs Linux, GNU time and torch.

Usage: python scripts/bench_values.py    The files take up to 9 GB of disk.
"""

import os
import sys
import tempfile
from pathlib import Path

from bench_speed import DOCTOR, MATRIX, measure
from synthetic import layers, write, write_fp8

LAYERS = 64  # They are 512 MiB in bfloat16.
EXPORT = ["-o", "out.safetensors", "--no-verify"]
SCRIPT = """
import os, torch
from safetensors.torch import load_file, save_file
files = [load_file(name) for name in {inputs}]
keys = [key for key in files[0] if key.endswith("weight")]
result = {{key: {expression} for key in keys}}
"""
SAVE = "save_file(result, 'out.safetensors'); os.fsync(os.open('out.safetensors', os.O_RDONLY))"


def compare(job: str, words: list[str], inputs: list[str], expression: str) -> None:
    """Times our command, and a script that computes `expression` for each key and saves what the command saves."""
    measure(job, [*DOCTOR, *words], 3)
    script = SCRIPT.format(inputs=inputs, expression=expression) + (SAVE if "-o" in words else "")
    measure(f"{job}, by a torch script", [sys.executable, "-c", script], 3)


def main() -> None:
    shapes = layers(LAYERS, MATRIX)
    for seed, name in enumerate("abc"):
        write(Path(name), shapes, form="safetensors", seed=seed)
    write(Path("wide"), shapes, "float32", "safetensors")
    write_fp8(Path("fp8"), shapes)
    compare("bfloat16 to float16", ["fix", "a", "--dtype", "fp16", *EXPORT], ["a"], "files[0][key].half()")
    compare("float32 to bfloat16", ["fix", "wide", "--dtype", "bf16", *EXPORT], ["wide"], "files[0][key].bfloat16()")
    mean = "(sum(file[key].float() for file in files) / 3).bfloat16()"
    compare("average of three", ["average", *"abc", *EXPORT], [*"abc"], mean)
    weight = "(files[0][key].float() * files[0][key + '_scale']).bfloat16()"
    compare("fp8 to bfloat16", ["fix", "fp8", "--dtype", "bf16", *EXPORT], ["fp8"], weight)
    figures = (
        "[(gap := (a := files[0][key].float()) - (b := files[1][key].float())).abs().max(),"
        " gap.norm() / a.norm(), (a * b).sum() / a.norm() / b.norm()]"
    )
    compare("diff", ["diff", "a", "b"], ["a", "b"], figures)

    for name in (*"bc", "wide", "fp8"):
        Path(name).unlink()
    write(Path("a"), layers(8 * LAYERS, MATRIX), form="safetensors")
    measure("bfloat16 to float16, 4 GiB", [*DOCTOR, "fix", "a", "--dtype", "fp16", *EXPORT], 3)
    measure("cp and sync, 4 GiB", ["sh", "-c", "cp --reflink=never a out.safetensors && sync out.safetensors"], 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
