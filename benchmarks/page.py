"""The tables of docs/performance.md. Each section owns the text between its two comments."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import ROOT

PAGE = ROOT / "docs/performance.md"
Row = Sequence[str | float]


def cell(value: str | float) -> str:
    """Floats get three digits, or all of their whole part."""
    if isinstance(value, str):
        return value
    if isinstance(value, int) or value >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


def table(header: Sequence[str], rows: Iterable[Row], labels: int = 1) -> str:
    """Markdown with `labels` columns of text and then numbers. Each row is also printed as soon as it is measured."""
    lines = ["| " + " | ".join(header) + " |", "|" + "---|" * labels + "--:|" * (len(header) - labels)]
    print(*lines, sep="\n")
    for row in rows:
        padded = [*row, *[""] * (len(header) - len(row))]
        lines.append("| " + " | ".join(map(cell, padded)) + " |")
        print(lines[-1], flush=True)
    return "\n".join(lines)


def processor() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    # A virtual machine may hide the name of the chip, but not its family.
    family = f" (family {facts['cpu family']}, model {facts['model']})" if "cpu family" in facts else ""
    return f"{os.cpu_count()} cores of {facts.get('model name', os.uname().machine)}{family}"


def _split(section: str) -> tuple[str, str, str]:
    before, start, rest = PAGE.read_text().partition(f"<!-- benchmarks/run {section} -->\n")
    if not start:
        raise SystemExit(f"{PAGE} has no section {section}")
    body, end, after = rest.partition("<!-- end -->")
    return before + start, body, end + after


def publish(section: str, *tables: str) -> None:
    before, _, after = _split(section)
    origin = f"Measured by `benchmarks/run {section}` on {processor()}.\n"
    PAGE.write_text(before + "\n\n".join([*tables, origin]) + after)


def read(section: str) -> list[dict[str, str]]:
    """The rows of the section's first table, by heading."""
    first = _split(section)[1].split("\n\n")[0]
    header, _, *rows = ([text.strip() for text in line.split("|")[1:-1]] for line in first.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]
