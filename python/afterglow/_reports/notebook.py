"""A report's text and tables as HTML, in the notebook's own colours."""

from __future__ import annotations

import html
from collections.abc import Sequence

from afterglow._reports.layout import Block, Table, visible


def escaped(text: str) -> str:
    return html.escape(visible(text))


def as_html(blocks: Sequence[Block]) -> str:
    return "\n".join(_table(x) if isinstance(x, Table) else _paragraph(x) for x in blocks)


def collapsed(title: str, blocks: Sequence[Block]) -> str:
    if not blocks:
        return ""
    return f"<details><summary>{escaped(title)}</summary>\n{as_html(blocks)}</details>"


def _paragraph(text: str) -> str:
    return f'<p style="white-space:pre-wrap">{escaped(text)}</p>'


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if column.is_number else "left" for column in table.columns)
        text = "".join(
            f'<{tag} style="text-align:{side}">{escaped(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{text}</tr>\n"

    head = row("th", [column.header for column in table.columns])
    body = "".join(row("td", cells) for cells in table.rows)
    return f"<table>\n<thead>{head}</thead>\n<tbody>{body}</tbody></table>"
