"""The table and the plot of models against the peers."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from markdown import print_markdown
from measure import Measurement
from peers import PEERS, Peer
from plait._formats import format_seconds

MEAN = "geometric mean"
OWN_HEADERS = [">compile", ">error", ">allowed", ">memory"]


def _peers_of(results: Sequence[Measurement]) -> list[Peer]:
    return [peer for peer in PEERS.values() if any(peer in each.against for each in results)]


def _by_threads(results: Sequence[Measurement]) -> dict[int, list[Measurement]]:
    return {
        threads: [each for each in results if each.threads == threads]
        for threads in sorted({each.threads for each in results})
    }


def _speeds(results: Sequence[Measurement], peer: Peer) -> dict[str, float]:
    speeds = {each.model: each.against[peer].ratio() for each in results if peer in each.against}
    return speeds | {MEAN: geometric_mean(speeds.values())}


def _row(result: Measurement, peers: Sequence[Peer]) -> list[object]:
    row = [result.model, result.threads, format_seconds(result.seconds)]
    for against in map(result.against.get, peers):
        row += [format_seconds(against.peer_seconds), against.speed()] if against else ["", ""]
    errors = (f"{error:.1e}" if error else "0" for error in result.accuracy)
    return [*row, format_seconds(result.compile_seconds), *errors, f"{result.memory:.2f}x"]


def print_standings(results: Sequence[Measurement], cpu: str) -> None:
    peers = _peers_of(results)
    print(", ".join([f"Plait for cpu {cpu}", *(peer.release() for peer in peers)]), end="\n\n")
    rows: list[list[object]] = []
    for threads, group in _by_threads(results).items():
        rows += [_row(result, peers) for result in group]
        if means := [cell for peer in peers for cell in ("", f"{_speeds(group, peer)[MEAN]:.2f}x")]:
            rows.append([MEAN, threads, "", *means, *[""] * len(OWN_HEADERS)])
    against = [header for peer in peers for header in (f">{peer.label}", f">speed / {peer.label}")]
    print_markdown(["model", ">threads", ">Plait", *against, *OWN_HEADERS], rows)


def plot_standings(results: Sequence[Measurement], machine: str, path: Path) -> None:
    from plot import plot_speeds  # Only a plot needs matplotlib.

    panels = {
        f"{threads} thread{'s' * (threads > 1)}": {
            peer.label: _speeds(group, peer) for peer in _peers_of(group)
        }
        for threads, group in _by_threads(results).items()
    }
    models = [*dict.fromkeys(each.model for each in results if each.against), MEAN]
    plot_speeds(panels, models, machine, path)
