"""Reads a Python file or a notebook into a syntax tree, without running it."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import json
import re
import warnings

SUFFIXES = (".py", ".ipynb")
# These lines are not Python 3: a notebook's magics and shell commands, and Python 2's print statement.
_FOREIGN_LINE = re.compile(r"^([ \t]*)(?:[%!][A-Za-z%./].*|print +[^ (=].*|\w+ *= *[%!]\w.*)$", re.MULTILINE)


def read_code(path: str) -> str:
    """Returns the code of a file. The code cells of a notebook are joined, leaving out those that do not parse."""
    if not path.endswith(".ipynb"):
        return read_text(path)
    cells = [cell for cell in json.loads(read_text(path)).get("cells", ()) if cell.get("cell_type") == "code"]
    texts = []
    for cell in cells:
        with contextlib.suppress(SyntaxError):
            texts.append(parse("".join(cell.get("source", "")))[0])
    return "\n\n".join(texts) + "\n"


def read_text(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read()
    try:
        return importlib.util.decode_source(data)
    except (UnicodeDecodeError, SyntaxError):
        raise SyntaxError(f"{path} is neither UTF-8 nor in an encoding that its first lines name") from None


def parse(text: str, path: str = "<code>") -> tuple[str, ast.Module]:
    """Returns the text that was parsed, and its tree. Foreign lines become `pass`, so line numbers stay true."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old code is full of invalid escape sequences.
        try:
            return text, ast.parse(text, path)
        except SyntaxError:
            text = _FOREIGN_LINE.sub(r"\1pass", text)
            return text, ast.parse(text, path)
        except ValueError as error:  # Before Python 3.12, this is what a NUL byte raises.
            raise SyntaxError(str(error)) from error
