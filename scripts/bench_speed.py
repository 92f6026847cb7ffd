"""Measures the command line's time and peak memory. It needs Linux, GNU time, torch and 50 GB of free disk.

Usage: python scripts/bench_speed.py [script] [rate] [growth] [running] [large]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.stats.scan import summarise_all
from synthetic import layers, write, write_adapter, write_fp8

DOCTOR = [sys.executable, "-m", "checkpoint_doctor.app"]
MATRIX = (2048, 2048)
JOBS = {
    "diagnose": ["diagnose", "in"],
    "fix": ["fix", "in", "-o", "out.safetensors"],
    "stats": ["stats", "in"],
}
_LOAD = "import os, torch; s = torch.load('in', map_location='cpu', mmap=True)\n"
SCRIPTS = {
    "diagnose": f"{_LOAD}assert all(x.isfinite().all() for x in s.values())",
    "fix": f"{_LOAD}from safetensors.torch import save_file\n"
    "save_file({k[7:]: v for k, v in s.items()}, 'out.safetensors'); os.fsync(os.open('out.safetensors', 0))",
    "stats": f"{_LOAD}for x in map(torch.Tensor.float, s.values()):\n"
    "    x.aminmax(), torch.std_mean(x), x.isnan().sum(), x.isinf().sum(), (x == 0).sum()",
}
MODEL = """from torch import nn

def stack(depth):
    return nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(depth)))

def wide(rows):
    return nn.Sequential(nn.Linear(2048, rows, bias=False))
"""


def measure(label: str, command: Sequence[str], rounds: int = 1) -> None:
    figures = []
    os.sync()  # Otherwise the job would compete with the writing of its own input.
    inputs = [word for word in command[1:] if os.path.isfile(word)]
    subprocess.run(["cat", os.devnull, *inputs], stdout=subprocess.DEVNULL, check=True)  # This warms the cache.
    for _ in range(rounds):
        done = subprocess.run(["time", "-f", "%e %M", *command], capture_output=True, text=True)
        most = 1 if "diagnose" in command else 0  # the files have faults to find
        if done.returncode > most or "Traceback" in done.stderr:
            sys.exit(f"{label} failed: {done.stdout[-500:]}{done.stderr[-500:]}")
        figures.append([float(word) for word in done.stderr.split()[-2:]])
        Path("out.safetensors").unlink(missing_ok=True)
        shutil.rmtree("out", ignore_errors=True)
    seconds, kib = zip(*figures, strict=True)
    print(f"{label:50}{statistics.median(seconds):7.2f} s{max(kib) / 1024:7.0f} MiB", flush=True)


def measure_jobs(label: str) -> None:
    for job, words in JOBS.items():
        measure(f"{job}, {label}", [*DOCTOR, *words])


def script() -> None:
    write(Path("in"), layers(256, MATRIX))
    for job, words in JOBS.items():
        measure(f"{job}, 2 GiB", [*DOCTOR, *words], 3)
        measure(f"{job}, 2 GiB, by a torch script", [sys.executable, "-c", SCRIPTS[job]], 3)
    with_histograms = SCRIPTS["stats"] + ", x.histc(128)"
    measure("stats --json, 2 GiB", [*DOCTOR, *JOBS["stats"], "--json"], 3)
    measure("stats --json, 2 GiB, by a torch script", [sys.executable, "-c", with_histograms], 3)
    measure("diagnose --quick, 2 GiB", [*DOCTOR, *JOBS["diagnose"], "--quick"], 3)
    measure("diagnose --quick, 2 GiB, by a torch script", [sys.executable, "-c", _LOAD], 3)
    measure("fix --no-verify, 2 GiB", [*DOCTOR, *JOBS["fix"], "--no-verify"], 3)
    measure("cp and sync, 2 GiB", ["sh", "-c", "cp --reflink=never in out.safetensors && sync out.safetensors"], 3)
    write(Path("in"), layers(30_000, (8, 8)), "float32")
    measure("diagnose, 30,000 tensors", [*DOCTOR, *JOBS["diagnose"]], 3)
    measure("diagnose, 30,000 tensors, by a torch script", [sys.executable, "-c", SCRIPTS["diagnose"]], 3)


def rate() -> None:
    """Times the statistics in this process, after a first pass has compiled the loops and filled the page cache."""
    for dtype, count in (("bfloat16", 256), ("float32", 128)):
        checkpoint = open_checkpoint(write(Path("in"), layers(count, MATRIX), dtype))
        os.sync()
        times = []
        for _ in range(4):
            start = time.perf_counter()
            summarise_all(checkpoint.tensors)
            times.append(time.perf_counter() - start)
        print(f"statistics once started, {dtype}: {checkpoint.size / statistics.median(times[1:]) / 1e9:.1f} GB/s")


def growth() -> None:
    """Times each job at a usual size and at ten times that, in bytes, in tensors and in files."""
    for count in (32, 320):
        shapes, label = layers(count, MATRIX), f"{count * 8:,} MiB"
        write(Path("in"), shapes)
        write(Path("other"), shapes, seed=1)
        measure_jobs(label)
        measure_several(label)
        Path("model").mkdir(exist_ok=True)
        write(Path("model/model.safetensors"), shapes, form="safetensors")
        measure(f"cast a folder, {label}", [*DOCTOR, "fix", "model", "-o", "out/", "--dtype", "float16"])
        write_adapter(Path("adapter.safetensors"), shapes)
        merge = ["fix", "adapter.safetensors", "--arch", "model/model.safetensors", "--accept", "lora-adapter"]
        measure(f"merge an adapter, {label}", [*DOCTOR, *merge, "--lora-alpha", "16", "-o", "out.safetensors"])
        write_fp8(Path("in"), shapes)
        measure(f"dequantize fp8, {label}", [*DOCTOR, *JOBS["fix"], "--dtype", "bfloat16"])
    for count in (10_000, 100_000):
        write(Path("in"), layers(count, (8, 8)))
        write(Path("other"), layers(count, (8, 8)), seed=1)
        measure_jobs(f"{count:,} tensors")
        measure_several(f"{count:,} tensors")
    Path("run").mkdir()
    for count in (100, 1000):
        for epoch in range(count):
            write(Path(f"run/epoch{epoch}.pt"), layers(10, (8, 8)))
        measure(f"diagnose, {count:,} files", [*DOCTOR, "diagnose", "run"])
        for label in ("fix --no-verify", "the same again"):
            measure(f"{label}, {count:,} files", [*DOCTOR, "fix", "run", "-o", "repaired", "--force", "--no-verify"])


def measure_several(label: str) -> None:
    measure(f"diff, {label}", [*DOCTOR, "diff", "in", "other"])
    measure(f"average, {label}", [*DOCTOR, "average", "in", "other", "-o", "out.safetensors"])


def running() -> None:
    """Times the jobs that run a model, with ten times the weights and with ten times the samples."""
    Path("model.py").write_text(MODEL)
    for depth, samples in ((8, 1000), (80, 1000), (8, 10_000)):
        write(Path("in"), {f"{layer}.weight": MATRIX for layer in range(depth)}, "float32")
        inputs = np.random.default_rng(0).normal(size=(samples, MATRIX[1])).astype(np.float32)
        np.savez("data.npz", x=inputs, y=np.zeros(samples, np.int64))
        model = ["in", "--arch", "model.py:stack", "--arch-arg", f"depth={depth}"]
        label = f"{depth * 16:,} MiB, {samples:,} samples"
        measure(f"run, {label}", [*DOCTOR, "run", *model])
        measure(f"evaluate, {label}", [*DOCTOR, "evaluate", *model, "--data", "data.npz"])
    write(Path("in"), {"0.weight": (163_840, MATRIX[1])}, "float32")
    measure(
        "run, 1,280 MiB in one layer", [*DOCTOR, "run", "in", "--arch", "model.py:wide", "--arch-arg", "rows=163840"]
    )


def large() -> None:
    write(Path("in"), layers(2560, MATRIX))
    measure_jobs("20 GiB")
    write(Path("in"), {"embed.weight": (640_000, 4096), "head.weight": MATRIX})
    measure_jobs("a tensor of 4.9 GiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for benchmark in (script, rate, growth, running, large):
            if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
                benchmark()
