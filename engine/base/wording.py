"""Spells numbers and lists for messages."""

from collections.abc import Collection, Sequence
from itertools import islice


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_list(names: Collection[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(islice(names, most)) + rest


def in_words(items: Sequence[str]) -> str:
    """Joins the items as a sentence does: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def in_bytes(size: float) -> str:
    return _scaled(size, ("B", "kB", "MB", "GB", "TB"))


def in_parameters(count: float) -> str:
    return _scaled(count, ("", "k", "M", "B", "T")).strip()


def in_percent(share: float) -> str:
    """Spells a share as a percentage. A part is never rounded up to 100 %."""
    return "100 %" if share >= 1 else f"{min(share * 100, 99.9):.1f} %"


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def shape_text(shape: Sequence[int] | None) -> str:
    return "any shape" if shape is None else " × ".join(map(str, shape)) or "scalar"


def printable(text: str) -> str:
    """Spells out control characters, which could otherwise drive a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def is_unicode(text: str) -> bool:
    """Says whether text can be written. Bytes that were no UTF-8, in a path or an old pickle, become surrogates."""
    return text.encode(errors="ignore").decode() == text


def _scaled(value: float, units: Sequence[str]) -> str:
    step = 0
    while value >= 1000 and step < len(units) - 1:
        value, step = value / 1000, step + 1
    return f"{value:.{1 if step else 0}f} {units[step]}"
