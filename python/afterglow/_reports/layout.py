"""What a report is made of, apart from where it is shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    header: str
    #: Numbers go to the right, and are never wrapped.
    is_number: bool = False
    #: Whether its cells go under those of the column before, if the table is too wide.
    stacks: bool = False


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    #: For each row a share from 0 to 1, which is drawn where there is room.
    bars: Sequence[float] = ()

    def without_empty_columns(self) -> Table:
        kept = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return Table([self.columns[i] for i in kept], rows, self.bars)


#: Lines of text, or a table.
Block = str | Table


def visible(text: str) -> str:
    """Spells out the control characters in a user's text, which terminals obey and XML forbids."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
