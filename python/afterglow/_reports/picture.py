"""Draws where time goes as an SVG, which needs nothing outside itself."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from afterglow._reports.notebook import escaped

#: Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
#: The picture brings its own background, since it cannot know that of the page.
_PAPER, _INK, _FAINT, _GREY = "#fbfbfa", "#1f2328", "#59636e", "#a8b0b8"
_WIDTH, _MARGIN, _LINE = 840, 20, 20
_BARS_START, _LONGEST_BAR = 360, 190
#: Where the columns of numbers end.
_TIME_END, _SHARE_END = 630, 685
#: In characters, which are taken to be as wide as in the widest of the usual fonts.
_LONGEST_LABEL, _LONGEST_LINE = 46, 112


@dataclass(frozen=True)
class Bar:
    label: str
    #: The seconds of each kind of kernel in it.
    parts: Mapping[str, float]
    time: str
    remark: str = ""
    #: A second, fainter line under the label.
    detail: str = ""


class _Canvas:
    """Is filled from the top down."""

    def __init__(self, timeline: Sequence[Bar]) -> None:
        kinds: Counter[str] = Counter()
        for bar in timeline:
            kinds.update(bar.parts)
        self._colours = dict(zip((kind for kind, _ in kinds.most_common()), _COLOURS, strict=False))
        self._total = sum(kinds.values()) or 1.0
        self._elements: list[str] = []
        self._y = _MARGIN - 6

    def _text(self, x: float, text: str, attributes: str = "") -> None:
        self._elements.append(f'<text x="{x}" y="{self._y}" {attributes}>{escaped(text)}</text>')

    def _label(self, text: str, attributes: str = "") -> None:
        """A long name keeps its end, which says most."""
        fits = len(text) <= _LONGEST_LABEL
        self._text(_MARGIN, text if fits else "…" + text[1 - _LONGEST_LABEL :], attributes)

    def _boxes(self, bar: Bar, x: float, scale: float, height: int) -> float:
        """Returns where they end. The pointer shows the whole label."""
        for kind, seconds in sorted(bar.parts.items(), key=lambda part: -part[1]):
            hint = "\n".join(filter(None, (bar.label, bar.detail, bar.time)))
            self._elements.append(
                f'<rect x="{x:.2f}" y="{self._y + 3 - height}" width="{seconds * scale:.2f}" '
                f'height="{height}" fill="{self._colours.get(kind, _GREY)}">'
                f"<title>{escaped(hint)}</title></rect>"
            )
            x += seconds * scale
        return x

    def heading(self, text: str, size: int = 13, space: int = 12) -> None:
        self._y += _LINE + space
        self._text(_MARGIN, text, f'font-size="{size}" font-weight="bold"')

    def paragraph(self, text: str) -> None:
        for line in textwrap.wrap(text, _LONGEST_LINE):
            self._y += _LINE
            self._text(_MARGIN, line, f'fill="{_FAINT}"')

    def strip(self, bars: Sequence[Bar]) -> None:
        self._y += 30
        x, scale = float(_MARGIN), (_WIDTH - 2 * _MARGIN) / self._total
        for bar in bars:
            start, x = x, self._boxes(bar, x, scale, 24)
            if x - start > 3:  # neighbours often have the same colour
                self._elements.append(f'<path d="M{x:.2f} {self._y + 3}v-24" stroke="{_PAPER}"/>')

    def chart(self, title: str, bars: Sequence[Bar]) -> None:
        self.heading(title)
        if any(bar.remark for bar in bars):
            self._text(_WIDTH - _MARGIN, "of peak", 'text-anchor="end" font-weight="bold"')
        longest = max(sum(bar.parts.values()) for bar in bars) or 1.0
        for bar in bars:
            self._y += _LINE
            self._label(bar.label)
            self._boxes(bar, _BARS_START, _LONGEST_BAR / longest, 14)
            self._text(_TIME_END, bar.time, 'text-anchor="end"')
            share = sum(bar.parts.values()) / self._total
            self._text(_SHARE_END, f"{share:.1%}", 'text-anchor="end"')
            self._text(_WIDTH - _MARGIN, bar.remark, f'text-anchor="end" fill="{_FAINT}"')
            if bar.detail:
                self._y += _LINE - 5
                self._label(bar.detail, f'font-size="11" fill="{_FAINT}"')

    def svg(self) -> str:
        height = self._y + _MARGIN
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
                f'viewBox="0 0 {_WIDTH} {height}" style="max-width:100%;height:auto" role="img" '
                f'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" '
                f'fill="{_INK}">',
                f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="{_PAPER}"/>',
                *self._elements,
                "</svg>",
            ]
        )


def draw(
    title: str, remarks: Sequence[str], timeline: Sequence[Bar], charts: Mapping[str, Sequence[Bar]]
) -> str:
    """`timeline` has a bar for each kernel, in the order that they run. `charts` are by title."""
    canvas = _Canvas(timeline)
    canvas.heading(title, size=16, space=0)
    for remark in remarks:
        canvas.paragraph(remark)
    if timeline:
        canvas.heading("One call, from left to right")
        canvas.strip(timeline)
        for heading, bars in charts.items():
            if bars:
                canvas.chart(heading, bars)
    return canvas.svg()
