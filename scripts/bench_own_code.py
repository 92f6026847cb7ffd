"""Times the search for a model in a large project, against the budgets of 2 s to the candidates and 10 s to the answer.

The project is generated: 1,000 source files with a model in each, a virtual environment, and a folder of data.
Each case then searches it in a fresh process, which includes the import of torch.

Usage: python scripts/bench_own_code.py [NUMBER_OF_FILES]
"""

import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.targets.code.search import survey

SURVEY_BUDGET = 2.0
ANSWER_BUDGET = 10.0
CASES = 5
COMMAND = [sys.executable, str(Path(__file__).resolve().parent.parent / "main.py")]
# All the models share most of their layers' names, as those of a real model zoo do.
MODEL = """
import torch
from torch import nn


class Net{number}(nn.Module):
    def __init__(self, classes, width=32, depth=2, heads=2):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 4, stride=4)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, 2 * width) for _ in range(depth))
        self.neck{family} = nn.Linear(width, width + {number})
        self.head = nn.Linear(width + {number}, classes)

    def forward(self, x):
        x = self.stem(x).flatten(2).permute(2, 0, 1)
        for block in self.blocks:
            x = block(x)
        return self.head(self.neck{family}(x.mean(0)))
"""
HELPER = """

def helper{number}(rows, limit={number}):
    totals = {{}}
    for name, value in rows:
        if value > limit:
            totals[name] = totals.get(name, 0) + value
    return sorted(totals.items(), key=lambda item: -item[1])
"""
SCRIPT = """
from zoo.group{group}.net{number} import Net{number}
data = download()
model = Net{number}(len(data.classes), width=48, depth=3, heads=4)
"""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def make_project(root: Path, files: int) -> None:
    helpers = "".join(HELPER.format(number=number) for number in range(25))  # A file then has about 220 lines.
    for number in range(files):
        write(
            root / f"zoo/group{number % 20}/net{number}.py", MODEL.format(number=number, family=number // 8) + helpers
        )
        write(root / f".venv/lib/package{number % 50}/module{number}.py", helpers)
    for number in range(5 * files):
        write(root / f"data/class{number % 10}/{number}.jpg", "")


def measure(root: Path, number: int) -> tuple[float, float]:
    """Returns the seconds to the candidates and to the answer, and exits if the answer is wrong."""
    write(root / f"train{number}.py", SCRIPT.format(number=number, group=number % 20))
    model = runpy.run_path(str(root / f"zoo/group{number % 20}/net{number}.py"))[f"Net{number}"](7, 48, 3, 4)
    path = root / "best.pt"
    torch.save(model.state_dict(), path)
    began = time.perf_counter()
    survey(root, open_checkpoint(path))
    surveyed = time.perf_counter()
    done = subprocess.run([*COMMAND, "diagnose", path, "--arch", root, "--quick", "--json"], capture_output=True)
    answered = time.perf_counter()
    best = json.loads(done.stdout).get("candidates", [{}])[0]
    if not best.get("arch", "").endswith(f":Net{number}") or best["args"]["heads"] != 4:
        sys.exit(f"Net{number} was not found: {done.stdout[:500]!r}")
    return surveyed - began, answered - surveyed


def main() -> None:
    files = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder), files)
        surveys, answers = zip(*(measure(Path(folder), (case * 211 + 3) % files) for case in range(CASES)), strict=True)
    print(f"{files:,} source files, {CASES} checkpoints")
    print(f"To the candidates: at most {max(surveys):.2f} s (budget {SURVEY_BUDGET:g} s)")
    print(f"To the answer: median {statistics.median(answers):.2f} s (budget {ANSWER_BUDGET:g} s)")
    sys.exit(max(surveys) > SURVEY_BUDGET or statistics.median(answers) > ANSWER_BUDGET)


if __name__ == "__main__":
    main()
