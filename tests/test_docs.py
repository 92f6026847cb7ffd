"""The manual covers what the product has."""

import re
import runpy

import pytest
from checkpoint_doctor.app.cli.arguments import COMMANDS, command_parser
from checkpoint_doctor.engine.edits.recipe import EDITS
from helpers import TESTS

ROOT = TESTS.parent


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_findings_page_is_current_and_has_every_code():
    page = read("docs/findings.md")
    assert page == runpy.run_path(ROOT / "scripts/build_findings.py")["page"]()
    source = "".join(map(read, (ROOT / "engine").rglob("*.py")))
    used = re.findall(r'(?:\.of|[fF]inding|fixed_by_export)\(\s*"([a-z-]+)"', source)
    assert [code for code in used if f"| `{code}` |" not in page] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_option_is_listed(command):
    options = set(re.findall(r"--[a-z-]+", command_parser(command).format_usage()))
    assert [word for word in (command, *options) if f"`{word}" not in read("docs/commands.md")] == []


def test_every_recipe_step_is_listed():
    assert [op for op in EDITS if f"`{op}`" not in read("docs/stored.md")] == []
