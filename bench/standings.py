"""The table and the plot of models against the peers."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from markdown import print_markdown
from measure import Measurement
from models import TFLITE
from peers import PEERS, Peer
from plait._formats import format_seconds

MEAN = "geometric mean"
FASTEST = "fastest peer"
_LONGEST_REASON = 200
OWN_HEADERS = [">compile", ">error", ">allowed", ">memory"]


def _peers_of(results: Sequence[Measurement]) -> list[Peer]:
    tried = {peer for each in results for peer in (*each.against, *each.failures)}
    return [peer for peer in PEERS.values() if peer in tried]


def _by_threads(results: Sequence[Measurement]) -> dict[int, list[Measurement]]:
    return {
        threads: [each for each in results if each.threads == threads]
        for threads in sorted({each.threads for each in results})
    }


def _with_mean(speeds: dict[str, float]) -> dict[str, float]:
    return speeds | {MEAN: geometric_mean(speeds.values())} if speeds else {}


def _speeds(results: Sequence[Measurement], peer: Peer) -> dict[str, float]:
    return _with_mean({x.model: x.against[peer].ratio() for x in results if peer in x.against})


def _headlines(results: Sequence[Measurement]) -> dict[str, float]:
    """Against the fastest peer for each model.

    The mean is of the ONNX models if there are any, since LiteRT alone runs the others.
    """
    speeds = {x.model: fastest.ratio() for x in results if (fastest := x.against_fastest())}
    contested = {name: speed for name, speed in speeds.items() if name not in TFLITE}
    return speeds | _with_mean(contested or speeds)


def _mean(speeds: dict[str, float]) -> str:
    return f"{speeds[MEAN]:.2f}x" if speeds else ""


def _row(result: Measurement, peers: Sequence[Peer]) -> list[object]:
    row = [result.model, result.threads, format_seconds(result.seconds)]
    if peers:
        fastest = result.against_fastest()
        row.append(fastest.speed() if fastest else "")
    for peer in peers:
        if against := result.against.get(peer):
            row += [format_seconds(against.peer_seconds), against.speed()]
        else:
            row += ["failed" if peer in result.failures else "", ""]
    errors = (f"{error:.1e}" if error else "0" for error in result.accuracy)
    return [*row, format_seconds(result.compile_seconds), *errors, f"{result.memory:.2f}x"]


def print_standings(results: Sequence[Measurement], cpu: str, batch: int) -> None:
    peers = _peers_of(results)
    sides = [f"Plait for cpu {cpu}", *(peer.release() for peer in peers)]
    print(f"{', '.join(sides)}, batch: {batch}\n")
    rows: list[list[object]] = []
    for threads, group in _by_threads(results).items():
        rows += [_row(result, peers) for result in group]
        if headline := _mean(_headlines(group)):
            means = [cell for peer in peers for cell in ("", _mean(_speeds(group, peer)))]
            rows.append([MEAN, threads, "", headline, *means, *[""] * len(OWN_HEADERS)])
    fastest = [f">speed / {FASTEST}"] if peers else []
    against = [header for peer in peers for header in (f">{peer.label}", f">speed / {peer.label}")]
    print_markdown(["model", ">threads", ">Plait", *fastest, *against, *OWN_HEADERS], rows)
    failures = {(peer, x.model): why for x in results for peer, why in x.failures.items()}
    for (peer, model), reason in failures.items():
        print(f"{peer.label} failed on {model}: {reason[:_LONGEST_REASON]}\n")


def plot_standings(results: Sequence[Measurement], machine: str, path: Path) -> None:
    from plot import plot_speeds  # Only a plot needs matplotlib.

    panels = {
        f"{threads} thread{'s' * (threads > 1)}": {
            FASTEST: _headlines(group),
            **{peer.label: speeds for peer in _peers_of(group) if (speeds := _speeds(group, peer))},
        }
        for threads, group in _by_threads(results).items()
    }
    models = [*dict.fromkeys(each.model for each in results if each.against), MEAN]
    plot_speeds(panels, models, machine, path)
