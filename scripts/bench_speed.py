"""Whole-process time and peak memory of the command line. Needs Linux, GNU time, torch and 45 GB of free disk.

Usage: python scripts/bench_speed.py [script] [rate] [size] [count] [average]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.stats.scan import summarise_all
from synthetic import layers, write

DOCTOR = [sys.executable, "-m", "checkpoint_doctor.app"]
MATRIX = (2048, 2048)
JOBS = {
    "diagnose": ["diagnose", "in"],
    "fix": ["fix", "in", "--no-verify", "-o", "out.safetensors"],
    "stats": ["stats", "in"],
}
_LOAD = "import os, torch; s = torch.load('in', map_location='cpu', mmap=True)\n"
SCRIPTS = {
    "diagnose": _LOAD,
    "fix": f"{_LOAD}from safetensors.torch import save_file\n"
    "save_file({k[7:]: v for k, v in s.items()}, 'out.safetensors'); os.fsync(os.open('out.safetensors', 0))",
    "stats": f"{_LOAD}for x in map(torch.Tensor.float, s.values()):\n"
    "    x.aminmax(), torch.std_mean(x), x.isnan().sum(), x.isinf().sum(), (x == 0).sum(), x.histc(128)",
}


def measure(label: str, command: Sequence[str], rounds: int = 1) -> None:
    figures = []
    for _ in range(rounds):
        done = subprocess.run(["time", "-f", "%e %M", *command], capture_output=True, text=True)
        if done.returncode != ("diagnose" in command) or "Traceback" in done.stderr:
            sys.exit(f"{label} failed: {done.stdout[-500:]}{done.stderr[-500:]}")
        figures.append([float(word) for word in done.stderr.split()[-2:]])
        Path("out.safetensors").unlink(missing_ok=True)
    seconds, kib = zip(*figures, strict=True)
    print(f"{label:50}{statistics.median(seconds):7.2f} s{max(kib) / 1024:7.0f} MiB", flush=True)


def measure_jobs(label: str) -> None:
    for job, words in JOBS.items():
        measure(f"{job}, {label}", [*DOCTOR, *words])


def script() -> None:
    write(Path("in"), layers(256, MATRIX))
    os.sync()
    for job, words in JOBS.items():
        measure(f"{job}, 2 GiB", [*DOCTOR, *words], 3)
        measure(f"{job}, 2 GiB, by a torch script", [sys.executable, "-c", SCRIPTS[job]], 3)
    measure("cp and sync, 2 GiB", ["sh", "-c", "cp --reflink=never in out.safetensors && sync out.safetensors"], 3)


def rate() -> None:
    """In this process, after a first pass has loaded the kernels and filled the page cache."""
    for dtype, count in (("bfloat16", 256), ("float32", 128)):
        checkpoint = open_checkpoint(write(Path("in"), layers(count, MATRIX), dtype))
        os.sync()
        times = []
        for _ in range(4):
            start = time.perf_counter()
            summarise_all(checkpoint.tensors)
            times.append(time.perf_counter() - start)
        print(f"statistics once started, {dtype}: {checkpoint.size / statistics.median(times[1:]) / 1e9:.1f} GB/s")


def size() -> None:
    write(Path("in"), layers(2560, MATRIX))
    measure_jobs("20 GiB")
    write(Path("in"), {"embed.weight": (640_000, 4096), "head.weight": MATRIX})
    measure_jobs("a tensor of 4.9 GiB")
    measure("the same, proved by torch.load", [*DOCTOR, "fix", "in", "-o", "out.pt"])
    os.remove("out.pt")


def count() -> None:
    for form in ("torch", "safetensors"):
        for tensors in (10_000, 100_000):
            write(Path("in"), layers(tensors, (8, 8)), form=form)
            for job, words in JOBS.items():
                expected = ["inspect", "in"] if (job, form) == ("diagnose", "safetensors") else words
                measure(f"{expected[0]}, {tensors:,} tensors, {form}", [*DOCTOR, *expected])


def average() -> None:
    write(Path("in"), layers(60, (512, 512)), "float32")
    for clients in (2, 100):
        command = [*DOCTOR, "average", *["in"] * clients, "--no-verify", "-o", "out.safetensors"]
        measure(f"average, {clients} files of 60 MiB", command)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for benchmark in (script, rate, size, count, average):
            if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
                benchmark()
