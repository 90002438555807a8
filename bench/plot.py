from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from plait._cli.terminal import format_seconds

BARS = {
    "plait": ("Plait", "#0072b2"),
    "unfused": ("Plait, unfused", "#e69f00"),
    "by_hand": ("by hand", "#555555"),
    "memcpy": ("memcpy", "#bbbbbb"),
}
COLUMNS = 2


def plot_times(times: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """A panel for each case, on its own linear scale: the cases span seven powers of ten."""
    rows = -(-len(times) // COLUMNS)
    figure = Figure(figsize=(8, 1.25 * rows + 0.3), layout="constrained")
    figure.suptitle("Time for one run on one thread (shorter is better)", fontsize=11)
    for number, (case, seconds) in enumerate(times.items(), 1):
        shown = {BARS[variant]: seconds[variant] for variant in BARS if variant in seconds}
        axes = figure.add_subplot(rows, COLUMNS, number, frameon=False, xticks=[], xmargin=0.25)
        labels, colors = [label for label, _ in shown], [color for _, color in shown]
        bars = axes.barh(labels, list(shown.values()), color=colors)
        axes.bar_label(bars, list(map(format_seconds, shown.values())), padding=3, fontsize=9)
        axes.set_title(case, loc="left", fontsize=10, fontweight="bold")
        axes.tick_params(length=0, labelsize=9)
        axes.invert_yaxis()
    # Text stays text, which keeps an SVG small.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "plait"}):
        figure.savefig(path)
