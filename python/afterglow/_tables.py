"""Reports that read well on a terminal and in a notebook."""

from __future__ import annotations

import abc
import html
from collections.abc import Sequence

from tabulate import tabulate


class Report(abc.ABC):
    """Prints as a summary and a table."""

    @abc.abstractmethod
    def _summary(self) -> str: ...

    @abc.abstractmethod
    def _table(self) -> tuple[Sequence[str], Sequence[Sequence[object]]]:
        """The headers and the rows."""

    def _render(self, style: str) -> str:
        headers, rows = self._table()
        return tabulate(rows, headers, style, disable_numparse=True) if rows else ""

    def __repr__(self) -> str:
        return f"{self._summary()}\n\n{self._render('simple')}".rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._summary())}</pre>\n{self._render('html')}"

    def __contains__(self, text: str) -> bool:
        return text in str(self)


def few(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
