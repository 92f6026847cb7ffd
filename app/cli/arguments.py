"""Declares the commands and their options, and parses a command line."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...engine.base.paths import expanded

COMMANDS = {
    "inspect": "List every tensor anywhere in a file.",
    "diagnose": "Say why checkpoints will not load. A training folder stands for the checkpoints in it.",
    "fix": "Apply the fixes, export, and prove the export. With several paths, OUT is a folder.",
    "stats": "Statistics for each tensor.",
    "values": "The values of a tensor, or of any slice of it.",
    "diff": "Compare two checkpoints, after wrapper prefixes are removed.",
    "average": "Write the mean of several checkpoints' weights.",
    "slim": "Write what is worth keeping of a training run into a new folder. Nothing is deleted.",
    "evaluate": "Accuracy and loss on a folder of images, or on the arrays x and y of an .npz.",
    "run": "Load the weights into the model, run it, and measure each layer's output.",
    "settle": "Test each value of a guessed setting, on your data or by a language model's loss on plain text.",
    "interpreters": "List the Python interpreters found, with their frameworks.",
    "desktop": "Install or remove the Linux desktop entry and file associations.",
}
_SHORT_DTYPES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib import metadata

        print(f"Checkpoint Doctor {metadata.version('checkpoint-doctor')}")
        parser.exit()


def parse(words: Sequence[str]) -> argparse.Namespace:
    if words and words[0] in COMMANDS:
        return command_parser(words[0]).parse_intermixed_args(_with_slice_attached(_without_separator(words[1:])))
    parser = argparse.ArgumentParser(
        "checkpoint-doctor",
        usage="%(prog)s [PATH ...]\n       %(prog)s COMMAND ...",
        description="Says why a checkpoint will not load, repairs it, and proves the repair.",
        epilog="commands:\n" + "\n".join(f"  {name:14}{text}" for name, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="open the window on these")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    parser.set_defaults(command=None)
    arguments = parser.parse_args(words)
    arguments.paths = expanded(arguments.paths)
    for path in arguments.paths:
        if not path.exists():
            parser.error(f"{str(path)!r} is neither a command nor a path")
    return arguments


def _without_separator(words: Sequence[str]) -> list[str]:
    """Rewrites paths after `--` that start with a dash, since argparse's intermixed parsing forgets the `--`."""
    words = list(words)
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *(f"./{word}" if word.startswith("-") else word for word in words[end + 1 :])]


def _with_slice_attached(words: Sequence[str]) -> list[str]:
    """Joins `--slice` to its value, since argparse would take a slice such as -2: for an option."""
    attached = list(words)
    if "--slice" in attached[:-1]:
        place = attached.index("--slice")
        attached[place : place + 2] = [f"--slice={attached[place + 1]}"]
    return attached


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def not_empty(text: str) -> str:
    """Refuses an empty path, which an unset shell variable gives and which would mean the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return text


def finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError
    return float(text)


def dtype_name(text: str) -> str:
    return _SHORT_DTYPES.get(text, text)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no =")
    return name, value


def command_parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"checkpoint-doctor {command}", description=COMMANDS[command], allow_abbrev=False)
    parser.set_defaults(command=command)

    def option(commands: str, *flags: str, **settings: Any) -> None:
        if command in commands.split():
            parser.add_argument(*flags, **settings)

    def switch(commands: str, flag: str, text: str) -> None:
        option(commands, flag, action="store_true", help=text)

    def repeated(commands: str, flag: str, name: str, text: str, **settings: Any) -> None:
        option(commands, flag, action="append", default=[], metavar=name, help=f"{text} (repeatable)", **settings)

    judge, write = "diagnose fix average evaluate run settle", "fix average"
    option("inspect stats values run settle", "paths", nargs=1, type=Path, metavar="PATH")
    option("values", "key", metavar="KEY", help="the tensor's name")
    option("values", "--slice", default="", help="as in Python, such as 1,0:2,-2: (default: all of it)")
    option("diff", "paths", nargs=2, type=Path, metavar="PATH")
    option("diagnose fix average evaluate slim", "paths", nargs="+", type=Path, metavar="PATH")
    option("desktop", "action", choices=("install", "remove"))
    option(
        write,
        "-o",
        "--output",
        type=not_empty,
        required=True,
        metavar="OUT",
        help="the file, or folder/, to write; never an input",
    )
    option("slim", "-o", "--output", type=not_empty, required=True, metavar="FOLDER", help="a new or empty folder")
    option("diagnose slim", "--metric", metavar="NAME", help="the stored metric that decides the best save of a run")
    switch("inspect", "--hash", "add the SHA-256 of each tensor's values")
    switch("diagnose fix", "--quick", "read the index alone, and check no values")
    switch("diagnose fix", "--deep", "also search the values for outliers")
    option("stats", "--csv", type=Path, metavar="FILE", help="also write the table as CSV")
    repeated(judge, "--arch", "SPEC", "your code (folder, file, file:Name), library:name, config, checkpoint or error")
    repeated(judge, "--arch-arg", "NAME=VALUE", "an argument for the target")
    option(judge, "--arch-config", type=Path, metavar="FILE", help="a library model's config, or your settings file")
    option(f"{judge} slim", "--python", metavar="PATH", help="the interpreter that builds models and proves exports")
    option(judge, "--timeout", type=positive, default=60, metavar="SECONDS", help="for building a model (default 60)")
    repeated(f"{judge} diff", "--accept", "CODE", "also apply this finding's review fix, or all")
    option(f"{judge} diff", "--weights", metavar="NAME", help="choose among several sets of weights, and keep it alone")
    switch("fix", "--weights-only", "write the bare state dict")
    switch("diagnose fix", "--keep-objects", "keep a pickled model a model, mended so that it loads today")
    repeated(judge, "--keep-tied", "NAME", "which of two conflicting tied tensors to keep")
    repeated("diagnose fix", "--keep", "PATTERN", "keep only the keys that match, as in 'backbone.*'")
    repeated("diagnose fix", "--drop", "PATTERN", "drop the keys that match")
    repeated("diagnose fix", "--rename", "OLD=NEW", "then replace the first segments of keys", type=assignment)
    repeated("fix", "--metadata", "KEY=VALUE", "set safetensors metadata; an empty value removes", type=assignment)
    option(judge, "--strength", type=finite, metavar="X", help="how strongly an adapter is merged (default 1)")
    option(judge, "--lora-alpha", type=finite, metavar="N", help="an adapter's alpha, where no file states it")
    option("fix", "--source-arch", metavar="SPEC", help="the model that the weights are from, to run beside the target")
    repeated("fix", "--source-arch-arg", "NAME=VALUE", "an argument for that model")
    option("fix run", "--input", metavar="SHAPE|FILE", help="what to run on: a shape such as 2x6, or an .npz")
    option("fix", "--extend-positions", type=positive, metavar="N", help="grow the position table to N positions")
    option("fix", "--new-positions", choices=("random", "copy", "interpolate"), help="how to fill it (default random)")
    option(write, "--to", metavar="FORMAT", help="the format, such as torch or safetensors (default: by OUT's suffix)")
    option(f"diagnose {write}", "--dtype", type=dtype_name, help="cast floats to this type, such as float16 or bf16")
    option(write, "--nest", metavar="KEY", help="write the weights alone, under this one key")
    option(write, "--shard-size", metavar="SIZE", help="write shards of at most this size, such as 2GB, and an index")
    option("diagnose fix run", "--recipe", type=Path, metavar="FILE", help="replay these edits first")
    repeated("diagnose fix", "--recipe-input", "NAME=PATH", "another place for an input that the recipe names")
    option("fix", "--save-recipe", type=Path, metavar="FILE", help="save the edits that were applied")
    switch(write, "--dry-run", "say what would be done, and write no checkpoint")
    switch(f"{write} stats", "--force", "replace an output that exists")
    switch(f"{write} slim", "--no-verify", "skip the proof")
    repeated("average", "--share", "N", "a file's weight in the mean; one for each file", type=float)
    option("evaluate", "--data", type=Path, required=True, metavar="PATH", help="a folder of classes, or an .npz")
    option("settle", "--data", type=Path, metavar="PATH", help="a folder of classes, or an .npz")
    option(
        "evaluate settle", "--normalize", metavar="MEAN,STD", help="feed (x - MEAN) / STD; or 3 of each, or imagenet"
    )
    option("evaluate settle", "--image-size", metavar="SIZE", help="224 or 32x128 (default: as the model states it)")
    option("evaluate", "--batch-size", type=positive, default=128, metavar="N", help="samples at a time (default 128)")
    modes = ("unet", "transformer", "all", "none")
    option(
        "diagnose", "--data-parallel-mode", choices=modes, help="for a Neuron pipeline (default: as it would choose)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON: one object, or one a line for several paths")
    return parser
