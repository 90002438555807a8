"""The benchmarks' plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from plait._formats import format_seconds

BARS = {
    "plait": ("Plait", "#0072b2"),
    "unfused": ("Plait, unfused", "#e69f00"),
    "by_hand": ("by hand", "#555555"),
    "memcpy": ("memcpy", "#bbbbbb"),
}
COLUMNS = 2
PEER_COLORS = {
    "fastest peer": "#222222",
    "ORT": "#0072b2",
    "OpenVINO": "#e69f00",
    "IREE": "#cc79a7",
    "LiteRT": "#009e73",
}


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
    _save(figure, path)


def plot_speeds(
    panels: Mapping[str, Mapping[str, Mapping[str, float]]],
    models: Sequence[str],
    machine: str,
    path: Path,
) -> None:
    """Speeds by panel, peer and model. Bars start at 1 on a log scale, so a loss points left."""
    most_bars = max(map(len, panels.values()))
    thickness, height = 0.85 / most_bars, 0.15 * most_bars * len(models) + 1.4
    figure = Figure(figsize=(2 + 3.5 * len(panels), height), layout="constrained")
    figure.suptitle(f"Plait's speed over each peer's (longer is better)\n{machine}", fontsize=10)
    (row,) = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, peers) in zip(row, panels.items(), strict=True):
        for peer, speeds in peers.items():
            places = []
            for model in speeds:
                rivals = [name for name in peers if model in peers[name]]
                offset = rivals.index(peer) - (len(rivals) - 1) / 2
                places.append(models.index(model) + thickness * offset)
            widths = [speed - 1 for speed in speeds.values()]
            bars = axes.barh(places, widths, thickness, left=1, color=PEER_COLORS[peer], label=peer)
            axes.bar_label(bars, [f"{x:.2f}x" for x in speeds.values()], padding=2, fontsize=7)
        axes.axvline(1, color="#555555", linewidth=0.8)
        axes.use_sticky_edges = False
        axes.set(xscale="log", frame_on=False, xmargin=0.2, ylim=(len(models) - 0.4, -0.6))
        axes.set_title(title, fontsize=10, fontweight="bold")
        axes.set_yticks(range(len(models)), models, fontsize=9)
        axes.tick_params(which="both", length=0, labelbottom=False)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=most_bars)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    # Text stays text, which keeps an SVG small.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "plait"}):
        figure.savefig(path)
