"""Pieces of HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape


class Markup(str):
    """Text that is HTML already. Every other string is escaped on its way into the page."""


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A column whose name starts with `#` holds numbers."""

    def row(tag: str, cells: Iterable[object]) -> str:
        opening = (f'<{tag} class="number">' if c[:1] == "#" else f"<{tag}>" for c in columns)
        texts = (cell if isinstance(cell, Markup) else escape(str(cell)) for cell in cells)
        return f"<tr>{''.join(f'{a}{text}</{tag}>' for a, text in zip(opening, texts))}</tr>\n"

    body = row("th", (c.removeprefix("#") for c in columns)) + "".join(row("td", r) for r in rows)
    return f'<div class="pane"><table>{body}</table></div>'
