"""Reports that read well on a terminal and in a notebook."""

from __future__ import annotations

import abc
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from afterglow._reports.layout import Block, Table
from afterglow._reports.notebook import as_html, collapsed

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult


class Page:
    """Text and tables. It prints to the terminal's width, and renders in a notebook."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        tidied = (x.without_empty_columns() if isinstance(x, Table) else x for x in blocks)
        self.blocks = [x for x in tidied if (x.columns if isinstance(x, Table) else x)]

    def __repr__(self) -> str:
        from afterglow._reports import terminal  # a server that prints no report needs no rich

        return terminal.plain_text(self.blocks)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        from afterglow._reports import terminal

        return terminal.renderables(self.blocks, options.max_width)

    def _repr_html_(self) -> str:
        return as_html(self.blocks)

    def __contains__(self, text: str) -> bool:
        """Searches the text as it is before any wrapping."""
        return any(text in line for block in self.blocks for line in _unwrapped(block))


def _unwrapped(block: Block) -> list[str]:
    if isinstance(block, str):
        return [block]
    return ["  ".join(row) for row in ([column.header for column in block.columns], *block.rows)]


class Printable(abc.ABC):
    """Prints as a summary, and has the whole table on request."""

    @abc.abstractmethod
    def _summary(self) -> list[Block]: ...

    @abc.abstractmethod
    def _details(self) -> list[Block]: ...

    def table(self) -> Page:
        """Every row that the summary leaves out or adds up. Print it, or show it in a notebook."""
        return Page(self._details())

    def __repr__(self) -> str:
        return repr(Page(self._summary()))

    def __rich__(self) -> Page:
        return Page(self._summary())

    def _repr_html_(self) -> str:
        return f"{self._summary_html()}\n{collapsed('The whole table', self.table().blocks)}"

    def _summary_html(self) -> str:
        return as_html(Page(self._summary()).blocks)

    def __contains__(self, text: str) -> bool:
        return text in Page([*self._summary(), *self._details()]) or text in str(self)


def written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text


def few(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
