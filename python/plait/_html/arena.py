"""The arena as a picture of address against time."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from plait._cli.terminal import format_bytes
from plait._html.drawing import CHAR_WIDTH, chosen_by, hue
from plait._html.explanation import Buffer, Explanation, Region
from plait._html.markup import Markup, abridge, element, lines

_LEFT, _TOP, _RIGHT, _BOTTOM = 76, 26, 12, 38
_WIDTH, _HEIGHT = 1240, 380
_NARROWEST_COLUMN = 3
_LABEL_HEIGHT = 14


def find_overwrites(regions: list[Region]) -> list[Region]:
    """Where a kernel's result takes over bytes of an operand that the same kernel is reading."""
    dying = defaultdict(list)
    for region in regions:
        if region.first < region.last:
            dying[region.last].append(region)
    return [
        Region(max(new.begin, old.begin), min(new.end, old.end), new.first, new.first)
        for new in regions
        for old in dying[new.first]
        if new.begin < old.end and old.begin < new.end
    ]


def lifetime(buffer: Buffer, kernels: int) -> str:
    first = min(region.first for region in buffer.regions)
    last = max(region.last for region in buffer.regions)
    start, end = (_name_time(time, kernels) for time in (first, last))
    return start if first == last else f"{start} to {end}"


def _name_time(time: int, kernels: int) -> str:
    return "start" if time == 0 else "end" if time > kernels else str(time)


class ArenaPicture:
    """There must be a buffer with some bytes."""

    def __init__(self, explanation: Explanation) -> None:
        self._explanation = explanation
        self._kernels = len(explanation.kernels)
        self._size = explanation.report["arena_bytes"] - explanation.carried_bytes
        regions = [region for buffer in explanation.buffers for region in buffer.regions]
        self.overwrites = find_overwrites(regions)
        self._first = min(1, *(region.first for region in regions))
        self._last = max(self._kernels, *(region.last for region in regions))
        self._column = max(_WIDTH / (self._last - self._first + 1), _NARROWEST_COLUMN)
        self._right = self._x(self._last + 1)

        changes = [0] * (self._last + 2)
        for sign, each in ((1, regions), (-1, self.overwrites)):
            for begin, end, first, last in each:
                changes[first] += sign * (end - begin)
                changes[last + 1] -= sign * (end - begin)
        in_use = list(accumulate(changes))
        self._peak_bytes = max(in_use)
        self._peak_time = in_use.index(self._peak_bytes)

    def draw(self) -> Markup:
        width, height = self._right + _RIGHT, _TOP + _HEIGHT + _BOTTOM
        stripe = element("path", d="M0 0V6")
        return element(
            "svg",
            element(
                "pattern",
                stripe,
                id="hatching",
                width=4,
                height=6,
                patternUnits="userSpaceOnUse",
                patternTransform="rotate(45)",
            ),
            self._rectangle(Region(0, self._size, self._first, self._last), "frame"),
            element("g", self._address_axis(), self._time_axis(), class_="axes"),
            map(self._draw_column, range(1, self._kernels + 1)),
            map(self._draw_buffer, self._explanation.buffers),
            (self._rectangle(region, "overwrite") for region in self.overwrites),
            self._draw_peak(),
            viewBox=f"0 0 {width:.0f} {height}",
            style=f"min-width: {width * 0.65:.0f}px",
            aria_label="The arena's buffers, by address and time",
        )

    def _x(self, time: float) -> float:
        return _LEFT + (time - self._first) * self._column

    def _y(self, address: int) -> float:
        return float(_TOP + _HEIGHT * (1 - address / self._size))

    def _rectangle(self, region: Region, kind: str | None = None) -> Markup:
        left, top = self._x(region.first), self._y(region.end)
        width, height = self._x(region.last + 1) - left, self._y(region.begin) - top
        return element("rect", x=left, y=top, width=width, height=height, class_=kind)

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
            self._rectangle(Region(0, self._size, number, number)),
            class_="column",
            href=f"#k{number}",
            tabindex=-1,
            data_kernels=self._explanation.leaders[number],
        )

    def _draw_buffer(self, buffer: Buffer) -> Markup:
        leaders = self._explanation.leaders
        is_input = any(region.first == 0 for region in buffer.regions)
        is_scratch = all(region.first == region.last for region in buffer.regions)
        maker = buffer.users[0] if buffer.users else None
        kind = "port" if is_input or not maker else "shared" if is_scratch else hue(leaders[maker])
        tooltip = [
            buffer.name,
            f"{buffer.bytes:,} bytes at {buffer.offset:,}",
            f"live: {lifetime(buffer, self._kernels)}",
        ]
        return element(
            "a",
            element("title", lines(tooltip, 200)),
            map(self._rectangle, buffer.regions),
            self._label(buffer),
            class_=f"buffer {kind}",
            href=f"#k{maker}" if maker else None,
            data_kernels=chosen_by(leaders[user] for user in buffer.users),
        )

    def _label(self, buffer: Buffer) -> Markup | None:
        region = max(buffer.regions, key=lambda r: (r.end - r.begin) * (r.last + 1 - r.first))
        room = int(((region.last + 1 - region.first) * self._column - 6) / CHAR_WIDTH)
        top, bottom = self._y(region.end), self._y(region.begin)
        if bottom - top < _LABEL_HEIGHT or room < min(len(buffer.name), 7):
            return None
        x = self._x((region.first + region.last + 1) / 2)
        return element("text", abridge(buffer.name, min(room, 48)), x=x, y=(top + bottom) / 2 + 4)

    def _draw_peak(self) -> Markup:
        time = self._peak_time
        when = _name_time(time, self._kernels)
        label = f"peak: {format_bytes(self._peak_bytes)} in use at "
        label += f"kernel {when}" if when.isdecimal() else f"the {when}"
        half = len(label) * CHAR_WIDTH / 2
        middle = self._x(time + 0.5)
        return element(
            "g",
            self._rectangle(Region(0, self._size, time, time)),
            element("path", d=f"M{middle:.1f} {_TOP - 1}l-4 -6h8z"),
            element("text", label, x=min(max(middle, _LEFT + half), self._right - half), y=13),
            class_="peak",
        )
