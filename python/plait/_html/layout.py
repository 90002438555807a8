"""A layered drawing of a graph, after Sugiyama: rank the nodes, order each layer, place them.

An edge that skips layers runs down a lane, a chain of nodes of no width. All the edges from one
node share its lane.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

_MARGIN = 16
_NODE_GAP = 18
_LANE_GAP = 10
_LAYER_GAP = 26
_SWEEPS = 6
_NARROW = 1000
# Layers skipped, over all edges. Beyond it, the longest edges share one lane in the left margin.
_MOST_ROUTED = 30_000

Point = tuple[float, float]
_Layers = list[list[int]]
_Neighbours = list[list[int]]


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class Layout(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    # From the source to the reader. The points alternate: straight down, then across a gap.
    routes: dict[tuple[int, int], list[Point]]


def lay_out(sizes: Sequence[tuple[float, float]], sources: Sequence[Sequence[int]]) -> Layout:
    """Node i has the width and height `sizes[i]`, and reads the nodes `sources[i]`."""
    graph = _LayeredGraph(sources)
    widths = [width for width, _ in sizes] + [0.0] * (len(graph.ranks) - len(sizes))
    layers = _order(graph)
    xs = _place_compactly(layers, graph, widths)
    shift = _MARGIN - min(x - width / 2 for x, width in zip(xs, widths, strict=True))
    xs = [x + shift for x in xs]

    bands: list[tuple[float, float]] = []  # The top and bottom of each layer.
    y = float(_MARGIN)
    for layer in layers:
        bands.append((y, y + max(sizes[node][1] for node in layer if node < len(sizes))))
        reach = max(
            (abs(xs[node] - xs[low]) for node in layer for low in graph.below[node]), default=0
        )
        y = bands[-1][1] + _LAYER_GAP + min(reach / 12, 2 * _LAYER_GAP)
    boxes = [
        Box(xs[node] - width / 2, bands[graph.ranks[node]][0], width, height)
        for node, (width, height) in enumerate(sizes)
    ]
    right = max(x + width / 2 for x, width in zip(xs, widths, strict=True))
    return Layout(right + _MARGIN, bands[-1][1] + _MARGIN, boxes, _route(graph, xs, boxes, bands))


class _LayeredGraph:
    """The nodes and then the lanes' nodes, with edges only between adjacent layers."""

    def __init__(self, sources: Sequence[Sequence[int]]) -> None:
        self.sources = sources
        self.ranks = _rank(sources)
        self.above: _Neighbours = [[] for _ in sources]
        self.below: _Neighbours = [[] for _ in sources]
        self.lanes = [[node] for node in range(len(sources))]
        self.routed: set[tuple[int, int]] = set()
        edges = [(source, node) for node, each in enumerate(sources) for source in each]
        skipped = 0
        for source, node in sorted(edges, key=self.span):
            span = self.span((source, node))
            skipped += span - 1
            if skipped > _MOST_ROUTED:
                break
            lane = self.lanes[source]
            while len(lane) < span:
                lane.append(self._extend(lane[-1]))
            self._connect(lane[span - 1], node)
            self.routed.add((source, node))

    def span(self, edge: tuple[int, int]) -> int:
        return self.ranks[edge[1]] - self.ranks[edge[0]]

    def _extend(self, upper: int) -> int:
        self.ranks.append(self.ranks[upper] + 1)
        self.above.append([])
        self.below.append([])
        self._connect(upper, len(self.ranks) - 1)
        return len(self.ranks) - 1

    def _connect(self, upper: int, lower: int) -> None:
        self.below[upper].append(lower)
        self.above[lower].append(upper)


def _rank(sources: Sequence[Sequence[int]]) -> list[int]:
    """As high as possible, except that a chain from an input sinks to where it is needed."""
    order = list(TopologicalSorter(dict(enumerate(sources))).static_order())
    ranks = [0] * len(sources)
    readers: _Neighbours = [[] for _ in sources]
    for node in order:
        ranks[node] = max((ranks[source] + 1 for source in sources[node]), default=0)
        for source in sources[node]:
            readers[source].append(node)
    sinks = [not each for each in sources]
    for node in order:
        if len(sources[node]) == 1:
            (source,) = sources[node]
            sinks[node] = not sources[source] or (sinks[source] and len(readers[source]) == 1)
    for node in reversed(order):
        if sinks[node] and readers[node]:
            ranks[node] = min(ranks[reader] for reader in readers[node]) - 1
    return ranks


def _order(graph: _LayeredGraph) -> _Layers:
    """Starts depth first, then sorts by the neighbours' mean position, down and up in turn."""
    layers: _Layers = [[] for _ in range(max(graph.ranks) + 1)]
    seen = set()
    pending = [node for node, above in enumerate(graph.above) if not above][::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            layers[graph.ranks[node]].append(node)
            pending += reversed(graph.below[node])

    best, fewest = layers, _count_crossings(layers, graph.above)
    for sweep in range(_SWEEPS):
        if fewest == 0:
            break
        if sweep % 2:
            layers = _sweep(layers, graph.above)
        else:
            layers = _sweep(layers[::-1], graph.below)[::-1]
        if (crossings := _count_crossings(layers, graph.above)) < fewest:
            best, fewest = layers, crossings
    return best


def _positions(layers: Iterable[list[int]]) -> dict[int, int]:
    return {node: position for layer in layers for position, node in enumerate(layer)}


def _sweep(layers: _Layers, earlier: _Neighbours) -> _Layers:
    result = layers[:1]
    for layer in layers[1:]:
        positions = _positions(result[-1:])
        means = {
            node: sum(positions[other] for other in earlier[node]) / len(earlier[node])
            for node in layer
            if earlier[node]
        }
        movable = iter(sorted(means, key=means.__getitem__))
        result.append([next(movable) if node in means else node for node in layer])
    return result


def _count_crossings(layers: _Layers, above: _Neighbours) -> int:
    positions = _positions(layers)
    crossings = 0
    for layer in layers:
        ends: list[int] = []
        for node in layer:
            for end in sorted(positions[upper] for upper in above[node]):
                crossings += len(ends) - bisect_right(ends, end)
                insort(ends, end)
    return crossings


def _place_compactly(layers: _Layers, graph: _LayeredGraph, widths: list[float]) -> list[float]:
    """Long straight columns can push each other into a staircase. If so, they get to bend."""
    widest = max(sum(widths[node] + _NODE_GAP for node in layer) for layer in layers)
    for length in (len(layers), 12, 4):
        xs = _place(layers, graph, widths, length)
        if max(xs) - min(xs) <= max(1.25 * widest, _NARROW):
            break
    return xs


def _place(layers: _Layers, graph: _LayeredGraph, widths: list[float], length: int) -> list[float]:
    """Brandes and Köpf's method: the median of four placements, one packed to each corner.

    Columns end at every `length` layers.
    """
    placements = []
    for downward, earlier in ((1, graph.above), (-1, graph.below)):
        joinable = [
            others if (rank + (downward < 0)) % length else []
            for rank, others in zip(graph.ranks, earlier, strict=True)
        ]
        for rightward in (1, -1):
            turned = [layer[::rightward] for layer in layers[::downward]]
            xs = _pack(turned, _align(turned, joinable, widths), widths)
            placements.append([rightward * x for x in xs])
    narrowest = min(placements, key=lambda xs: max(xs) - min(xs))
    for xs, edge in zip(placements, (min, max, min, max), strict=True):
        shift = edge(narrowest) - edge(xs)
        xs[:] = [x + shift for x in xs]
    return [sum(sorted(four)[1:3]) / 2 for four in zip(*placements, strict=True)]


def _align(layers: _Layers, earlier: _Neighbours, widths: list[float]) -> list[int]:
    """Joins each node to the column of a median neighbour, unless two columns would cross."""
    positions = _positions(layers)
    columns = list(range(len(widths)))
    for layer in layers:
        choices = []
        for node in layer:
            others = sorted(earlier[node], key=positions.__getitem__)
            if lane := [other for other in others if widths[other] == widths[node] == 0]:
                choices.append((0, node, lane[0]))  # Lanes go first, and so stay straight.
            elif others:
                choices += [(1, node, others[(len(others) - up) // 2]) for up in (1, 0)]
        joined = [(-1, -1), (len(widths), len(widths))]
        for _, node, other in sorted(choices, key=lambda choice: choice[0]):
            pair = positions[node], positions[other]
            at = bisect_left(joined, pair)
            if all(joined[at - 1][side] < pair[side] < joined[at][side] for side in (0, 1)):
                joined.insert(at, pair)
                columns[node] = columns[other]
    return columns


def _pack(layers: _Layers, columns: list[int], widths: list[float]) -> list[float]:
    """Pushes each column left, then lets it close up on its right-hand neighbours."""
    to_right: dict[int, dict[int, float]] = {column: {} for column in columns}
    for layer in layers:
        for left, right in pairwise(layer):
            gap = _NODE_GAP if widths[left] or widths[right] else _LANE_GAP
            apart = to_right[columns[left]]
            distance = (widths[left] + widths[right]) / 2 + gap
            apart[columns[right]] = max(apart.get(columns[right], 0), distance)
    right_first = list(TopologicalSorter(to_right).static_order())
    xs = dict.fromkeys(to_right, 0.0)
    for column in reversed(right_first):
        for other, distance in to_right[column].items():
            xs[other] = max(xs[other], xs[column] + distance)
    for column in right_first:
        limits = (xs[other] - distance for other, distance in to_right[column].items())
        xs[column] = min(limits, default=xs[column])
    return [xs[column] for column in columns]


def _route(
    graph: _LayeredGraph, xs: list[float], boxes: list[Box], bands: list[tuple[float, float]]
) -> dict[tuple[int, int], list[Point]]:
    routes = {}
    for node, sources in enumerate(graph.sources):
        starts = {}
        for source in sources:
            rank, box = graph.ranks[source], boxes[source]
            points = [(xs[source], box.top + box.height), (xs[source], bands[rank][1])]
            if (source, node) in graph.routed:
                for lane in graph.lanes[source][1 : graph.span((source, node))]:
                    top, bottom = bands[graph.ranks[lane]]
                    if xs[lane] == points[-1][0]:
                        points[-1] = (xs[lane], bottom)
                    else:
                        points += [(xs[lane], top), (xs[lane], bottom)]
            else:
                top, bottom = bands[rank + 1][0], bands[graph.ranks[node] - 1][1]
                points += [(_MARGIN / 4, top), (_MARGIN / 4, bottom)]
            starts[source] = points
        # Arrows arrive side by side, in the order that they come from.
        pitch = min(14, boxes[node].width / (len(sources) + 1))
        for place, source in enumerate(sorted(starts, key=lambda each: starts[each][-1][0])):
            x = xs[node] + (place - (len(sources) - 1) / 2) * pitch
            routes[source, node] = [*starts[source], (x, boxes[node].top)]
    return routes
