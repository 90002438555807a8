"""Reads what `numpy.save` and `numpy.savez` write."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._dtypes import BFLOAT16
from plait._errors import InvalidValueError
from plait._importing import opened


class Stored(NamedTuple):
    """An array that is read on demand, so that an archive's others may hold anything."""

    label: str
    read: Callable[[], NDArray[Any]]


def read_file(path: Path) -> Stored | dict[str, Stored]:
    """A .npy file's array, or a .npz file's by name. The contents tell which it is."""
    label = repr(str(path))
    with opened(str(path)) as file:
        content = file.read()
    if not content.startswith(b"PK"):
        return _stored(label, partial(io.BytesIO, content))
    with _blaming_damage(label, ".npz"):
        archive = zipfile.ZipFile(io.BytesIO(content))
    arrays = {
        name: _stored(f"{name!r} in {label}", partial(archive.open, member))
        for member in archive.namelist()
        if (name := member.removesuffix(".npy")) != member
    }
    if not arrays:
        raise InvalidValueError(
            f"{label} is a zip archive with no .npy file in it; expected one from numpy.savez"
        )
    return arrays


def _stored(label: str, open_file: Callable[[], IO[bytes]]) -> Stored:
    @cache
    def read() -> NDArray[Any]:
        with _blaming_damage(label, ".npy"), open_file() as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
            rest = file.read(1)
        if rest:
            raise InvalidValueError(
                f"{label} has more after its first array; expected one, or a .npz for several"
            )
        # The format has no name for bfloat16, which NumPy writes as two raw bytes.
        return array.view(BFLOAT16) if array.dtype == np.dtype("V2") else array

    return Stored(label, read)


@contextmanager
def _blaming_damage(label: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy, zipfile and each decompressor have their own.
        if "allow_pickle" in str(error):
            raise InvalidValueError(
                f"{label} holds Python objects; expected an array of numbers"
            ) from None
        raise InvalidValueError(f"{label} is not a whole {kind} file: {error}") from None
