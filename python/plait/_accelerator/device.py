"""An accelerator as a whole: its primitives, and what its calls are built with."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from plait import _arguments as check
from plait._accelerator import fields
from plait._accelerator.primitive import Primitive, native
from plait._errors import InvalidValueError

Paths: TypeAlias = Iterable[str | os.PathLike[str]]


class Accelerator:
    """What `accelerator=` takes, and what a description's file assigns to `accelerator`.

    Args:
        name: The `device` of its kernels in the report.
        primitives: Where several fit equally well, the first is taken.
        headers: What the calls `#include`.
        sources: C files that `plait.compile` builds along with the calls.
        include_dirs: Where headers are, besides the folder of the file that makes this object.
            Relative paths, here and in `sources`, start from that folder.
        libraries: Names for the linker's `-l`.
    """

    __module__ = "plait.accelerator"

    def __init__(
        self,
        name: str,
        primitives: Iterable[Primitive],
        *,
        headers: Iterable[str] = (),
        sources: Paths = (),
        include_dirs: Paths = (),
        libraries: Iterable[str] = (),
    ) -> None:
        name = fields.identifier("Accelerator", "name", name, r"[A-Za-z][A-Za-z0-9_-]*")
        op = f"accelerator {name!r}"
        if name == "cpu":
            raise InvalidValueError(f"{op}: the report gives that name to generated code")
        listed = check.sequence(op, "primitives", primitives)
        for primitive in listed:
            if not isinstance(primitive, Primitive):
                check.refuse_type(op, "primitives", primitive, "a Primitive")
        file = Path(inspect.stack(0)[1].filename).absolute()
        self._node = native.make_accelerator(
            name=name,
            file=file,
            headers=_words(op, "headers", headers),
            sources=_paths(op, "sources", sources, file.parent),
            include_dirs=[file.parent, *_paths(op, "include_dirs", include_dirs, file.parent)],
            libraries=_words(op, "libraries", libraries),
            primitives=[primitive._node for primitive in listed],
        )


def _words(op: str, what: str, values: object) -> list[str]:
    """Names that can stand between the quotes of an `#include`, or after `-l`."""
    words = [check.text(op, what, value) for value in check.sequence(op, what, values)]
    for word in words:
        if not re.fullmatch(r"[\w./+ -]+", word):
            raise InvalidValueError(
                f"{op}: received {word!r} in {what}, expected letters, digits, spaces and _./+-"
            )
    return words


def _paths(op: str, what: str, values: object, folder: Path) -> list[Path]:
    paths = []
    for value in check.sequence(op, what, values):
        if not isinstance(value, str | os.PathLike):
            check.refuse_type(op, what, value, "a path")
        paths.append(folder / value)
        if not paths[-1].exists():
            raise InvalidValueError(
                f"{op}: received {str(paths[-1])!r} in {what}, which is missing"
            )
    return paths
