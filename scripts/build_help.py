"""Gives the package its copy of the manual's pages about the window, which F1 shows."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("window.md", "window-export.md", "training-runs.md")


def without_links(page: str) -> str:
    """Removes the pictures and the links, because the package does not carry what they point to."""
    page = re.sub(r"!\[.*\]\(.*\)\n+", "", page)
    return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", page)


def help_text() -> str:
    return "\n".join(without_links((ROOT / "docs" / name).read_text("utf-8")) for name in PAGES)


if __name__ == "__main__":
    (ROOT / "resources/help.md").write_text(help_text(), "utf-8")
