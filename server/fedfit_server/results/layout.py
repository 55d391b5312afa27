"""The parts of a summary, and how they look in a terminal and on a page."""

import textwrap
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size

from fedfit_common.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment

WIDTH = 78


@dataclass(frozen=True)
class Table:
    """The first column holds names, and the others numbers."""

    header: list[str]
    rows: list[list[str]]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    facts: dict[str, str] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def number(value: float | None) -> str:
    """Four decimals, unless that would hide the digits that matter."""
    if not value:
        return "" if value is None else "0"
    return format(value, ".4f" if 0.01 <= abs(value) < 1e6 else "#.3g" if abs(value) < 1 else ".4e")


def p_value(value: float | None) -> str:
    if value is None:
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


@cache
def templates() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("fedfit_server.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def as_text(sections: list[Section], alerts: list[str]) -> str:
    """Alerts come first and last, so that they are seen however far the table has scrolled."""
    tables = [[_align(table) for table in section.tables] for section in sections]
    width = max([WIDTH, *(cell_len(lines[0]) for aligned in tables for lines in aligned)])
    banner = [line for alert in alerts for line in _wrap("!! ", alert, width, "!! ")]
    lines = list(banner)
    for section, aligned in zip(sections, tables, strict=True):
        if section.title:
            lines += [_one_line(section.title).center(width).rstrip(), "=" * width]
        indent = max(map(len, section.facts), default=0) + 3
        for label, fact in section.facts.items():
            lines += _wrap(f"{label}:".ljust(indent), fact, width)
        for table, (header, *rows) in zip(section.tables, aligned, strict=True):
            lines += ["", table.caption] if table.caption else ["-" * width] * bool(section.facts)
            lines += [header, "-" * cell_len(header), *(row.rstrip() for row in rows)]
        if section.remarks and section.tables:
            lines.append("")
        for remark in section.remarks:
            lines += _wrap("* ", remark, width)
        lines.append("=" * width)
    return "\n".join(lines + banner)


def _one_line(text: str) -> str:
    return printable(text.replace("\n", " "))


def _wrap(lead: str, text: str, width: int, hang: str = "") -> list[str]:
    return textwrap.wrap(
        _one_line(text),
        width,
        initial_indent=lead,
        subsequent_indent=hang or " " * len(lead),
        break_on_hyphens=False,
    )


def _align(table: Table) -> list[str]:
    rows = [[_one_line(cell) for cell in row] for row in (table.header, *table.rows)]
    first, *others = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    gap = min(max((WIDTH - first - sum(others)) // len(others), 2), 6)
    if len(others) > 3:  # a wide table fills the line
        first = max(first, WIDTH - sum(others) - gap * len(others))
    return [
        set_cell_size(name, first)
        + "".join(
            " " * (gap + size - cell_len(cell)) + cell
            for cell, size in zip(cells, others, strict=True)
        )
        for name, *cells in rows
    ]
