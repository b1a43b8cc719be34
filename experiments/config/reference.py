"""Reads `docs/commands.md`, so that `--help` and the reference page are one text."""

import re
from collections.abc import Iterator
from importlib.resources import files
from itertools import repeat

PAGE = files("conf") / "commands.md"  # a link to the page, which puts it in the wheel


def commands() -> dict[str, tuple[str, str]]:
    """Each command's example, and what it does."""
    rows = ((names[0], text) for _, names, text in _rows() if names[0].startswith("octap "))
    return {example.split()[1]: (example, text) for example, text in rows}


def meanings(command: str) -> dict[str, str]:
    """By option: from the command's own section, or else the first that has it."""
    rows = sorted(_rows(), key=lambda row: f"`{command}`" not in row[0])
    found: dict[str, str] = {}
    for _, names, text in reversed(rows):
        # A row of several options may give each its own part.
        parts = text.split("; ")
        found |= dict(zip(names, parts if len(parts) == len(names) else repeat(text), strict=False))
    return found


def _rows() -> Iterator[tuple[str, list[str], str]]:
    """Of the tables: the section's heading, the names in the first cell, and the second's text."""
    for section in PAGE.read_text("utf-8").split("\n## "):
        for first, text in re.findall(r"^\| (`.*?) \| (.*) \|$", section, re.MULTILINE):
            plain = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text).replace("`", "")
            yield section.partition("\n")[0], re.findall("`(.*?)`", first), plain
