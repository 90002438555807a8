"""Reads the values of options, in the spellings that people type or paste."""

import os
import re
from argparse import ArgumentTypeError
from fractions import Fraction
from pathlib import Path

# Between the extents of a shape or the sides of a frame.
TIMES = r"\s*[xX*\N{MULTIPLICATION SIGN}]\s*"
_BRACKETS = ("()", "[]", "{}")
_UNITS = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def items(text: str) -> list[str]:
    """The items of a list such as `1,2`, `1 2`, `[1, 2]` or `(1,)`."""
    text = text.strip()
    if text[:1] + text[-1:] in _BRACKETS:
        text = text[1:-1].strip()
    if "," not in text:
        return text.split()
    return [item.strip() for item in text.removesuffix(",").split(",")]


def names(text: str) -> list[str]:
    return re.split(r",\s*", text.removesuffix(","))


def named_file(text: str) -> tuple[str | None, Path]:
    """An archive's arrays have their own names, and a model's only input needs none."""
    name, equals, path = text.partition("=")
    if text.lower().endswith((".npy", ".npz")) and (not equals or os.path.exists(text)):  # noqa: PTH110
        return None, _expanded(text)
    if not (name and path):
        raise ArgumentTypeError(f"received {text!r}, expected NAME=FILE.npy or FILE.npz")
    return name, _expanded(path)


def _expanded(path: str) -> Path:
    """Not every shell expands a tilde after `=`. Path.expanduser raises if it names no user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def named_shape(text: str) -> tuple[str, tuple[int | str, ...]]:
    name, _, shape = text.rpartition("=")
    if shape[:1].isspace():
        name = name.rstrip()
    shape = re.sub(r"^torch\.Size\((.*)\)$|^scalar$", r"\1", shape.strip())
    # With a comma too, as in 1x1,024, it separates thousands. So it does in 1,024.
    is_ambiguous = re.search(rf",0\d|,.*\d\s*{TIMES}\s*\d|\d\s*{TIMES}\s*\d.*,", shape)
    extents = items(re.sub(rf"(?<=\d){TIMES}(?=\d)", ",", shape))
    # A name needs commas around it, since it may have an x of its own.
    named = [re.fullmatch(r"""(['"]?)([^\W\d]\w*)\1""", extent) for extent in extents]
    is_plain = all(
        x.isdecimal() or (word and len(extents) > 1) for x, word in zip(extents, named, strict=True)
    )
    if not name or is_ambiguous or not is_plain:
        raise ArgumentTypeError(
            f"received {text!r}, expected a name and a plain number for each axis, "
            "such as NAME=1x3x224x224 or NAME=1,3,224,224; NAME=1,3,height,width names two"
        )
    return name, tuple(word[2] if word else int(x) for x, word in zip(extents, named, strict=True))


def named_bound(text: str) -> tuple[str, int]:
    name, _, most = (part.strip() for part in text.rpartition("="))
    if not name or not most.isdecimal() or int(most) < 1:
        raise ArgumentTypeError(f"received {text!r}, expected NAME=MOST, such as length=512")
    return name, int(most)


def pair(text: str) -> tuple[str, str]:
    names = [name.strip() for name in text.split("=")]
    if len(names) != 2 or not all(names):
        raise ArgumentTypeError(f"received {text!r}, expected INPUT=OUTPUT")
    return names[0], names[1]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"received {text!r}, expected a positive integer")
    return int(text)


def byte_count(text: str) -> int:
    """K and M are powers of 1024, as in a linker script and in a chip's data sheet."""
    plain = text.strip().lower()
    if re.fullmatch(r"0x[0-9a-f]+", plain):
        return int(plain, 16)
    if match := re.fullmatch(r"(\d+|[1-9]\d{0,2}(?:[,_]\d{3})+)\s*(?:b|bytes)?", plain):
        return int(re.sub("[,_]", "", match[1]))
    if match := re.fullmatch(r"(\d*\.?\d+)\s*([kmg])i?b?", plain):
        return int(Fraction(match[1]) * _UNITS[match[2]])
    raise ArgumentTypeError(
        f"received {text!r}, expected a number of bytes, such as 65536, 64K, 1.5M or 0x10000"
    )


def axis_and_step(text: str) -> tuple[int, int]:
    axis, colon, step = text.partition(":")
    try:
        return int(axis), int(step) if colon else 1
    except ValueError:
        raise ArgumentTypeError(
            f"received {text!r}, expected AXIS or AXIS:STEP, such as 1 or 1:4"
        ) from None
