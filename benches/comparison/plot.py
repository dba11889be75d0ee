"""Charts of the results. Only this module needs Matplotlib."""

import math
from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from . import osu
from .race import Results
from .sides import FARSIDE

MET, MISSED = "#0072b2", "#d55e00"
PEER_COLOURS = ["#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777"]
RATIO_SHOWN_MAX = 1.6


def save(figure: Figure, path: Path) -> None:
    # Text stays text, and equal results give equal files.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": FARSIDE}):
        figure.savefig(path, format="svg", metadata={"Date": None})


def ratios(results: Results, target: Callable[[str, str], float] | None, path: Path) -> None:
    """A panel for each group, and in it a bar for each row."""
    height = 1.4 + 0.27 * max(map(len, results.values()))
    figure = Figure((max(6.5, 1.5 + 2.4 * len(results)), height), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (group, rows) in zip(panels, results.items(), strict=True):
        for place, (row, result) in enumerate(rows.items()):
            limit = target(group, row) if target else math.inf
            colour = MET if result.ratio <= limit else MISSED
            panel.barh(place, min(result.ratio, RATIO_SHOWN_MAX), 0.65, color=colour)
            panel.text(
                RATIO_SHOWN_MAX * 1.25, place, f"{result.ratio:.2f}", ha="right", va="center"
            )
            if target:
                panel.vlines(limit, place - 0.45, place + 0.45, color="black")
        panel.axvline(1, color="grey", linestyle=":")
        panel.set_yticks(range(len(rows)), list(rows))
        panel.set(title=group, xlim=(0, RATIO_SHOWN_MAX * 1.28), xticks=[0, 0.5, 1, 1.5])
        panel.set_ylim(len(rows) - 0.4, -0.6)
    figure.suptitle("Farside's time over the best peer's: shorter is better")
    if target:
        key = [
            Patch(color=MET, label="met"),
            Patch(color=MISSED, label="missed"),
            Line2D([], [], color="black", marker="|", markersize=12, linestyle="", label="target"),
        ]
        figure.legend(handles=key, loc="outside lower center", ncols=3, frameon=False)
    save(figure, path)


def curves(results: Results, path: Path) -> None:
    """A panel for each OSU test, and in it a curve for each side, or a bar if it has one size."""
    peers = {side for rows in results.values() for r in rows.values() for side in r.figures}
    colours = dict(zip(sorted(peers - {FARSIDE}), PEER_COLOURS, strict=False)) | {FARSIDE: "black"}
    columns = min(len(results), 4)
    lines = math.ceil(len(results) / columns)
    figure = Figure((max(7, 3.3 * columns), 0.6 + 2.7 * lines), layout="constrained")
    for number, (group, rows) in enumerate(results.items(), 1):
        panel = figure.add_subplot(lines, columns, number)
        is_bandwidth = osu.is_bandwidth(group.split()[0])
        panel.set(title=group, ylabel="MB/s" if is_bandwidth else "µs")
        for side, colour in colours.items():
            ns = {row: r.figures[side] for row, r in rows.items() if side in r.figures}
            if osu.ONLY_SIZE in ns:
                panel.bar(side, ns[osu.ONLY_SIZE] / 1e3, color=colour)
                panel.set_xticks([])
            elif ns:
                values = [int(s) / t * 1e3 if is_bandwidth else t / 1e3 for s, t in ns.items()]
                panel.loglog(list(map(int, ns)), values, ".-", color=colour, markersize=3)
        if osu.ONLY_SIZE not in rows:
            ticks = list(rows)[:: math.ceil(len(rows) / 5)]
            panel.set_xticks(list(map(int, ticks)), list(map(osu.size_name, ticks)))
            panel.set_xticks([], minor=True)
            panel.yaxis.set_major_formatter("{x:,g}")
            panel.grid(alpha=0.3)
    key = [Line2D([], [], color=colour, label=side) for side, colour in colours.items()]
    figure.legend(handles=key, loc="outside lower center", ncols=4, frameon=False)
    save(figure, path)
