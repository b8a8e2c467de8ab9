"""Reports that read well on a terminal and in a notebook."""

from __future__ import annotations

import abc
import html
from collections.abc import Sequence

#: The headers and the rows.
Table = tuple[Sequence[str], Sequence[Sequence[object]]]


class Printable(abc.ABC):
    """Prints as a summary and tables."""

    @abc.abstractmethod
    def _summary(self) -> str: ...

    @abc.abstractmethod
    def _tables(self) -> list[Table]: ...

    def _render(self, style: str) -> str:
        from tabulate import tabulate  # a server that prints no report saves 3 MB

        return "\n\n".join(
            tabulate(rows, headers, style, disable_numparse=True)
            for headers, rows in self._tables()
            if rows
        )

    def __repr__(self) -> str:
        return f"{self._summary()}\n\n{self._render('simple')}".rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._summary())}</pre>\n{self._render('html')}"

    def __contains__(self, text: str) -> bool:
        return text in str(self)


def few(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
