"""Fits a report to the terminal. Only this imports rich, so import it when it is needed."""

from __future__ import annotations

import io
import re
import shutil
import sys
from collections.abc import Iterator, Sequence

import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.measure import Measurement
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.text import Text

from afterglow._reports.layout import Block, Column, Table, visible

_GAP = 2
#: Text in a narrower column than this is harder to read than a list.
_NARROWEST_TEXT = 11
#: Columns stack only if they would have to be narrower than this.
_ROOMY_TEXT = 36
_NARROWEST_BAR, _WIDEST_BAR = 8, 24
_RULE_UNDER_HEADER = rich.box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)


def plain_text(blocks: Sequence[Block]) -> str:
    width = shutil.get_terminal_size().columns
    console = Console(file=io.StringIO(), width=width, color_system=None, force_jupyter=False)
    options = console.options.update(width=width)
    options.encoding = (getattr(sys.stdout, "encoding", None) or "utf-8").lower()  # for the bars
    return "\n".join(
        "".join(segment.text for segment in line).rstrip()
        for part in renderables(blocks, width)
        for line in console.render_lines(part, options)
    )


def renderables(blocks: Sequence[Block], width: int) -> Iterator[RenderableType]:
    for number, block in enumerate(blocks):
        if number:
            yield Text(" ")
        if isinstance(block, str):
            yield from map(_paragraph, block.split("\n"))
        else:
            yield from _fitted(block, width)


def _text(text: str) -> Text:
    """Unlike a str, a Text is never read as markup."""
    return Text(visible(text), overflow="fold")


class _Cell:
    """Text in which a name that is too long for a line breaks after a dot."""

    def __init__(self, text: str) -> None:
        self._lines = visible(text).split("\n")

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, max(map(cell_len, self._lines)))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self._lines:
            yield from map(_text, _wrapped(line, options.max_width))


def _wrapped(line: str, width: int) -> list[str]:
    lines = [""]
    for word in re.findall(r"\S+ *", line):
        for piece in re.split(r"(?<=\.)", word) if cell_len(word.rstrip()) > width else [word]:
            if lines[-1] and cell_len((lines[-1] + piece).rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return [x.rstrip() for x in lines]


def _paragraph(line: str) -> RenderableType:
    """The further lines of an item in a list are indented."""
    bullet = "  - "
    if not line.startswith(bullet):
        return _text(line)
    item = rich.table.Table.grid()
    item.add_column(width=len(bullet))
    item.add_row(Text(bullet), _text(line.removeprefix(bullet)))
    return item


def _widths(table: Table) -> list[int]:
    """What each column takes if nothing is wrapped."""
    headers = [column.header for column in table.columns]
    return [
        max(cell_len(line) for cell in cells for line in visible(cell).split("\n"))
        for cells in zip(headers, *table.rows, strict=True)
    ]


def _span(table: Table, widest_text: int = sys.maxsize) -> int:
    """The table's width if its text is wrapped at `widest_text`."""
    widths = [
        natural if column.is_number else min(natural, widest_text)
        for column, natural in zip(table.columns, _widths(table), strict=True)
    ]
    return sum(widths) + _GAP * (len(widths) - 1)


def _stacked(table: Table) -> Table:
    starts = [i for i, column in enumerate(table.columns) if i == 0 or not column.stacks]

    def joined(cells: Sequence[str]) -> list[str]:
        ends = [*starts[1:], len(cells)]
        return ["\n".join(filter(None, cells[a:b])) for a, b in zip(starts, ends, strict=True)]

    headers = joined([column.header for column in table.columns])
    columns = [Column(x, table.columns[i].is_number) for x, i in zip(headers, starts, strict=True)]
    return Table(columns, [joined(row) for row in table.rows], table.bars)


def _fitted(table: Table, width: int) -> Iterator[RenderableType]:
    """With ever less room, the bars go, cells wrap, columns stack, and rows become lists."""
    shown = table if _span(table, _ROOMY_TEXT) <= width else _stacked(table)
    if _span(shown, _NARROWEST_TEXT) <= width:
        yield _grid(shown, min(width - _span(shown) - _GAP, _WIDEST_BAR))
        return
    for row in table.rows:
        cells = zip(table.columns, row, strict=True)
        first, *rest = (
            _Cell(f"{x.header}: {cell}".removeprefix(": ")) for x, cell in cells if cell
        )
        yield first
        yield from (Padding.indent(line, _GAP) for line in rest)


def _grid(table: Table, bar_width: int) -> rich.table.Table:
    # The box's own divider is one of the gap's spaces.
    grid = rich.table.Table(
        box=_RULE_UNDER_HEADER, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0)
    )
    for column in table.columns:
        grid.add_column(
            _text(column.header),
            justify="right" if column.is_number else "left",
            no_wrap=column.is_number,
        )
    has_bars = bool(table.bars) and bar_width >= _NARROWEST_BAR
    if has_bars:
        grid.add_column(width=bar_width)
    for number, row in enumerate(table.rows):
        bar = [ProgressBar(1, table.bars[number], bar_width)] if has_bars else []
        grid.add_row(*map(_Cell, row), *bar)
    return grid
