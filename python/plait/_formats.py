"""Names, shapes, times and sizes, as people read them."""

from collections.abc import Sequence

PACKING_REASON = "stored in another layout, since a product then gains more than the copy costs"


def printable(text: str) -> str:
    """The text with control characters spelled out, as in a Python string."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_shape(shape: Sequence[object]) -> str:
    """A free dimension needs commas around it, since its name may have an x of its own."""
    if not all(isinstance(extent, int) for extent in shape):
        return f"({', '.join(map(str, shape))})"
    return "x".join(map(str, shape)) or "scalar"


def format_seconds(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e9:.1f} ns"


def format_bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
