"""Draws the results of one run as bars."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path


def draw(speeds: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """`speeds` has each engine's speed on each model, relative to the fastest peer's."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots()
    engines = list(dict.fromkeys(engine for row in speeds.values() for engine in row))
    width = 0.85 / len(engines)
    for i, engine in enumerate(engines):
        places = [m + (i - (len(engines) - 1) / 2) * width for m in range(len(speeds))]
        heights = [row.get(engine, 0) for row in speeds.values()]
        bars = axes.bar(places, heights, width, label=engine)
        if engine == "afterglow":
            axes.bar_label(bars, fmt="%.2f")
    axes.set_xticks(range(len(speeds)), list(speeds))
    axes.set(ylabel="speed / the fastest peer's", title=title)
    axes.margins(y=0.12)
    axes.legend(ncols=len(engines), loc="upper right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "afterglow"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
