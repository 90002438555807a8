"""Picks the bounds that a caller did not give, from the sizes that the calls have had."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from plait import _core
from plait._module import Port
from plait._options import MAX_BOUND

_Kind = Literal["batch", "side", "length"]

# The least bound of each kind, and how many times the largest size so far it is otherwise. Room
# costs only address space, but the sides of an image multiply.
_GENEROUS: dict[_Kind, tuple[int, int]] = {"batch": (32, 2), "side": (256, 2), "length": (2048, 4)}
# The code for a length is tuned for at least this many, since the first call says little of it.
_USUAL_LENGTH = 128
# If the largest tensor is too large at those bounds, they give way in this order, down to these.
_RETREATS: tuple[tuple[_Kind, int], ...] = (
    *(("length", 1024), ("batch", 16), ("batch", 1)),
    *(("side", 1), ("length", 1)),
)
_MOST_BYTES = 4 << 30
# An output whose shape a run computes is allocated at its bounds.
_MOST_BYTES_IF_GUESSED = 1 << 30


def kinds_of(ports: Iterable[Port]) -> dict[str, _Kind]:
    """A first axis is a batch. Two or more free axes after it are the sides of an image."""
    kinds: dict[str, _Kind] = {}
    for port in ports:
        later = [extent for extent in port.shape[1:] if isinstance(extent, str)]
        for name in later:
            if kinds.get(name) != "length":
                kinds[name] = "side" if len(later) > 1 else "length"
        if port.shape and isinstance(port.shape[0], str):
            kinds.setdefault(port.shape[0], "batch")
    return kinds


def _off_power_of_two(most: int) -> int:
    """Rows whose stride is a large power of two would compete for the same lines of the cache."""
    return min(most if most < 256 else (-(-most // 32) * 32) + 16, MAX_BOUND)


@dataclass
class Bounds:
    limits: Mapping[str, int]
    kinds: dict[str, _Kind]
    # The dimensions of the state, which cannot change in the middle of a stream.
    steady: set[str]
    first: dict[str, int] = field(default_factory=dict)
    largest: dict[str, int] = field(default_factory=dict)
    chosen: dict[str, int] = field(default_factory=dict)

    def see(self, sizes: Mapping[str, int]) -> None:
        for name, size in sizes.items():
            self.first.setdefault(name, size)
            self.largest[name] = max(self.largest.get(name, 1), size)

    def choose(self, graph: _core.Graph) -> dict[str, _core.Bound]:
        """No bound is ever lowered, so a state always fits the next program."""
        sizes = _core.sizes_in(graph)
        limits = {name: self.limits[name] for name, _, _ in sizes if name in self.limits}
        names = [name for name, _, is_open in sizes if is_open and name not in limits]
        guesses = any(
            not is_given and name in names and name not in self.largest
            for name, is_given, _ in sizes
        )
        budget = _MOST_BYTES_IF_GUESSED if guesses else _MOST_BYTES
        most = {name: self._generous(name) for name in names}

        def size_with(changes: Mapping[str, int]) -> float:
            return _core.largest_bytes(graph, self._as_bounds(limits | most | dict(changes)))

        size = size_with({})
        for kind, floor in _RETREATS:
            while size > budget:
                halves = [
                    {name: half}
                    for name in names
                    if self._kind(name) == kind
                    and (
                        half := max(
                            _off_power_of_two(most[name] // 2 - 8),
                            _off_power_of_two(floor),
                            self._needed(name),
                        )
                    )
                    < most[name]
                ]
                tried = [
                    (size_with(half), -most[next(iter(half))], i) for i, half in enumerate(halves)
                ]
                if not tried or (floor > 1 and min(tried)[0] == size):
                    break
                size, _, best = min(tried)
                most |= halves[best]
        self.chosen |= most
        return self._as_bounds(limits | most)

    def _kind(self, name: str) -> _Kind:
        return self.kinds.get(name, "length")

    def _needed(self, name: str) -> int:
        return max(self.largest.get(name, 1), self.chosen.get(name, 1))

    def _generous(self, name: str) -> int:
        seen = self.largest.get(name, 1)
        if self.chosen.get(name, 0) >= seen:
            return self.chosen[name]
        least, times = _GENEROUS[self._kind(name)]
        if name in self.steady and self._kind(name) == "batch":
            least = 1
        return _off_power_of_two(max(least, times * seen))

    def _as_bounds(self, most: Mapping[str, int]) -> dict[str, _core.Bound]:
        def usual(name: str) -> int:
            least = _USUAL_LENGTH if self._kind(name) == "length" else 1
            return max(self.first.get(name, 0), least) if name in self.first or least > 1 else 0

        return {name: _core.Bound(each, usual(name)) for name, each in most.items()}
