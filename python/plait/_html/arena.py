"""The arena as a picture of address against time."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from plait._formats import format_bytes
from plait._html.drawing import CHAR_WIDTH, chosen_by
from plait._html.explanation import Buffer, Explanation, Region
from plait._markup import Markup, abridge, columns, element, lines

_LEFT, _TOP, _RIGHT, _BOTTOM = 76, 26, 12, 38
_WIDTH, _HEIGHT = 1240, 380
_NARROWEST_COLUMN = 3
_LABEL_HEIGHT = 14
_SHORTEST_CUT, _LONGEST_LABEL = 16, 48


class _Slope(NamedTuple):
    """At `time`, addresses [begin, end) pass from an operand to the result, lowest first."""

    time: int
    begin: int
    end: int
    shared_bytes: int


def _find_slopes(buffers: list[Buffer]) -> dict[int, _Slope]:
    dying: defaultdict[int, list[Region]] = defaultdict(list)
    for buffer in buffers:
        if buffer.first < (last := buffer.last):
            dying[last] += [region for region in buffer.regions if region.last == last]
    slopes = {}
    for buffer in buffers:
        time = buffer.first
        shared = [
            (max(new.begin, old.begin), min(new.end, old.end))
            for new in buffer.regions
            for old in dying[time]
            if new.first == time and new.begin < old.end and old.begin < new.end
        ]
        if shared:
            begins, ends = zip(*shared, strict=True)
            slopes[time] = _Slope(time, min(begins), max(ends), sum(ends) - sum(begins))
    return slopes


def lifetime(buffer: Buffer, kernels: int) -> str:
    start, end = (_name_time(time, kernels) for time in (buffer.first, buffer.last))
    return start if start == end else f"{start} to {end}"


def _name_time(time: int, kernels: int) -> str:
    return "start" if time == 0 else "end" if time > kernels else str(time)


class ArenaPicture:
    """There must be a buffer to draw."""

    def __init__(self, explanation: Explanation) -> None:
        self._explanation = explanation
        self._kernels = len(explanation.kernels)
        self._size = explanation.report["arena_bytes"] - explanation.carried_bytes
        regions = [region for buffer in explanation.buffers for region in buffer.regions]
        self._slopes = _find_slopes(explanation.buffers)
        self.has_slopes = bool(self._slopes)
        self._first = min(1, *(region.first for region in regions))
        self._last = max(self._kernels, *(region.last for region in regions))
        self._column = max(_WIDTH / (self._last - self._first + 1), _NARROWEST_COLUMN)
        self._right = self._x(self._last + 1)

        changes = [0] * (self._last + 2)
        for begin, end, first, last in regions:
            changes[first] += end - begin
            changes[last + 1] -= end - begin
        in_use = list(accumulate(changes))
        for slope in self._slopes.values():
            in_use[slope.time] -= slope.shared_bytes
        self._peak_bytes = max(in_use)
        self._peak_time = in_use.index(self._peak_bytes)

    def draw(self) -> Markup:
        width, height = self._right + _RIGHT, _TOP + _HEIGHT + _BOTTOM
        return element(
            "svg",
            self._band(self._first, self._last, "frame"),
            element("g", self._address_axis(), self._time_axis(), class_="axes"),
            map(self._draw_column, range(1, self._kernels + 1)),
            map(self._draw_buffer, self._explanation.buffers),
            self._draw_peak(),
            viewBox=f"0 0 {width:.0f} {height}",
            style=f"min-width: {width * 0.65:.0f}px",
            aria_label="The arena's buffers, by address and time",
        )

    def _x(self, time: float) -> float:
        return _LEFT + (time - self._first) * self._column

    def _y(self, address: int) -> float:
        return float(_TOP + _HEIGHT * (1 - address / self._size))

    def _band(self, first: int, last: int, kind: str | None = None, below: int = 0) -> Markup:
        left, right = self._x(first), self._x(last + 1)
        return element(
            "rect", x=left, y=_TOP, width=right - left, height=_HEIGHT + below, class_=kind
        )

    def _outline(self, region: Region, born: int, dies: int) -> Markup:
        """A rectangle, less the corners that it yields to another buffer along a slope."""
        left = self._side(region, region.first, region.first == born)
        right = self._side(region, region.last + 1, region.last == dies and born < dies, -1)
        corners = (*left, *reversed(right))
        points = " ".join(f"{self._x(time):.2f},{self._y(at):.2f}" for time, at in corners)
        return element("polygon", points=points)

    def _side(
        self, region: Region, edge: int, may_slope: bool, column: int = 0
    ) -> list[tuple[float, int]]:
        """Times and addresses up the side at `edge`, whose kernel is at `edge + column`."""
        side: list[tuple[float, int]] = [(edge, region.begin), (edge, region.end)]
        slope = self._slopes.get(edge + column)
        if may_slope and slope and slope.begin < region.end and region.begin < slope.end:
            low, high = max(slope.begin, region.begin), min(slope.end, region.end)
            span = slope.end - slope.begin
            cut = [(slope.time + (at - slope.begin) / span, at) for at in (low, high)]
            below = [side[0], (edge, low)] if region.begin < low else []
            above = [(edge, high), side[1]] if high < region.end else []
            return [*below, *cut, *above]
        return side

    def _address_axis(self) -> Iterator[Markup]:
        step = 1 << (self._size // 8).bit_length()
        ticks = [tick for tick in range(0, self._size, step) if tick < 0.95 * self._size]
        for address in (*ticks, self._size):
            y = self._y(address)
            yield element("line", x1=_LEFT - 4, x2=self._right, y1=y, y2=y)
            yield element("text", format_bytes(address), x=_LEFT - 8, y=y + 4, class_="address")

    def _time_axis(self) -> Iterator[Markup]:
        step = next(step for step in (1, 2, 5, 10, 20) if step * self._column >= 44)
        ends = [time for time in (self._first, self._last) if not 1 <= time <= self._kernels]
        numbers = range(step, self._kernels + 1, step)
        y = _TOP + _HEIGHT + 16
        for time in (*ends, *(n for n in numbers if all(abs(n - end) >= step for end in ends))):
            yield element("text", _name_time(time, self._kernels), x=self._x(time + 0.5), y=y)
        yield element("text", "kernel, in the order of a run", x=_LEFT + _WIDTH / 2, y=y + 17)

    def _draw_column(self, number: int) -> Markup:
        return element(
            "a",
            element("title", f"#{number} ", self._explanation.kernels[number - 1].name),
            self._band(number, number, below=22),
            class_="column",
            href=f"#k{number}",
            tabindex=-1,
            data_kernels=number,
        )

    def _draw_buffer(self, buffer: Buffer) -> Markup:
        hues = self._explanation.hues
        born, dies = buffer.first, buffer.last
        maker = buffer.users[0] if buffer.users else None
        kind = "port" if not (born and maker) else "shared" if born == dies else hues[maker]
        tooltip = [
            buffer.name,
            f"{buffer.bytes:,} bytes at {buffer.offset:,}",
            f"live: {lifetime(buffer, self._kernels)}",
        ]
        return element(
            "a",
            element("title", lines(tooltip, 200)),
            (self._outline(region, born, dies) for region in buffer.regions),
            self._label(buffer, f"#{maker}" if 0 < born < dies else ""),
            class_=f"buffer {kind}",
            href=f"#k{maker}" if maker else None,
            data_kernels=chosen_by(buffer.users),
        )

    def _label(self, buffer: Buffer, short: str) -> Markup | None:
        """`short` stands in where too little of the name would fit."""
        region = max(buffer.regions, key=lambda r: (r.end - r.begin) * (r.last + 1 - r.first))
        slopes = sum(time in self._slopes for time in (region.first, region.last))
        width = (region.last + 1 - region.first - slopes / 2) * self._column
        room = int((width - 4) / CHAR_WIDTH)
        top, bottom = self._y(region.end), self._y(region.begin)
        label = abridge(buffer.name, _LONGEST_LABEL)
        if columns(label) > room:
            label = abridge(label, room) if room >= _SHORTEST_CUT else short
        if bottom - top < _LABEL_HEIGHT or not 0 < columns(label) <= room:
            return None
        x = self._x((region.first + region.last + 1) / 2)
        return element("text", label, x=x, y=(top + bottom) / 2 + 4)

    def _draw_peak(self) -> Markup:
        time = self._peak_time
        when = _name_time(time, self._kernels)
        label = f"peak: {format_bytes(self._peak_bytes)} in use at "
        label += f"kernel {when}" if when.isdecimal() else f"the {when}"
        half = len(label) * CHAR_WIDTH / 2
        middle = self._x(time + 0.5)
        return element(
            "g",
            self._band(time, time),
            element("path", d=f"M{middle:.1f} {_TOP - 1}l-4 -6h8z"),
            element("text", label, x=min(max(middle, _LEFT + half), self._right - half), y=13),
            class_="peak",
        )
