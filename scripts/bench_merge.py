"""Times the merge of a rank-16 LoRA into a 2 GiB Llama, beside PEFT's load, merge and save.

    python scripts/bench_merge.py FOLDER [--layers N] [--targets all-linear]

It times the default run, in which PEFT judges the result, and the run with --no-verify.
FOLDER needs about 9 GiB. Each run is a fresh process, and the best of three is shown. Linux and macOS only.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

MAIN = Path(__file__).resolve().parents[1] / "main.py"
MAKE = """
import sys, peft, torch, transformers
layers, targets = int(sys.argv[1]), sys.argv[2]
sizes = dict(hidden_size=2048, intermediate_size=5632, num_attention_heads=32, num_key_value_heads=4)
config = transformers.LlamaConfig(vocab_size=32000, num_hidden_layers=layers, **sizes)
model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.save_pretrained("base")
targets = targets if targets == "all-linear" else targets.split(",")
lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules=targets, init_lora_weights=False)
peft.get_peft_model(model, lora).save_pretrained("adapter")
"""
PEFT = """
import peft, transformers
base = transformers.AutoModelForCausalLM.from_pretrained("base", dtype="auto")
peft.PeftModel.from_pretrained(base, "adapter").merge_and_unload().save_pretrained("theirs")
"""
COMPARE = """
from safetensors import safe_open
ours, theirs = (safe_open(f"{name}/model.safetensors", "pt") for name in ("ours", "theirs"))
assert ours.keys() == theirs.keys()
differing = total = 0
for key in ours.keys():
    differing += int((ours.get_tensor(key) != theirs.get_tensor(key)).sum())
    total += ours.get_tensor(key).numel()
print(f"{differing:,} of {total:,} values differ")
"""


def measure(command: list[str], folder: Path, out: str) -> tuple[float, float, float]:
    """Returns the seconds, the seconds of processor time, and the peak of memory in MiB."""
    shutil.rmtree(folder / out, ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=22, help="22 makes 2 GiB")
    parser.add_argument("--targets", default="all-linear", help="or names, such as q_proj,v_proj")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    folder = arguments.folder / f"{arguments.layers}-{arguments.targets}"
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "adapter").exists():
        subprocess.run([sys.executable, "-c", MAKE, str(arguments.layers), arguments.targets], cwd=folder, check=True)
    merge = ["fix", "adapter", "--arch", "base", "--accept", "lora-adapter"]
    runs = [
        ("Checkpoint Doctor", "judged", [sys.executable, str(MAIN), *merge, "-o", "judged/"]),
        ("with --no-verify", "ours", [sys.executable, str(MAIN), *merge, "-o", "ours/", "--no-verify"]),
        ("PEFT", "theirs", [sys.executable, "-c", PEFT]),
    ]
    print(f"base: {(folder / 'base/model.safetensors').stat().st_size / 2**30:.2f} GiB")
    for name, out, command in runs:
        seconds, processor, peak = min(measure(command, folder, out) for _ in range(arguments.runs))
        print(f"{name:18}{seconds:6.1f} s{processor:6.1f} s of processor time{peak:7.0f} MiB")
    subprocess.run([sys.executable, "-c", COMPARE], cwd=folder, check=True)


if __name__ == "__main__":
    main()
