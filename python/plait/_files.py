"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from plait._errors import InvalidValueError, UnwritableFileError


@contextmanager
def _blaming_destination(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnwritableFileError(
            f"cannot write {str(path)!r}: {error.strerror or error}"
        ) from None


def check_destination(path: Path, model: Path | None = None) -> None:
    """Can fail before a compilation does, and never lets a rename replace a device or a pipe."""
    if "\0" in str(path):
        raise InvalidValueError(f"received the path {str(path)!r}, expected one without a null")
    with _blaming_destination(path):
        if not path.parent.is_dir():
            raise OSError("its folder does not exist")
        if path.exists() and not path.is_file():
            raise OSError("it is not a regular file")
        if model and os.path.realpath(path) == os.path.realpath(model):
            raise OSError("it is the model")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is complete and on the disk."""
    check_destination(path)
    target = Path(os.path.realpath(path))
    with (
        _blaming_destination(path),
        TemporaryDirectory(dir=target.parent, prefix=".plait") as folder,
    ):
        partial = Path(folder, target.name)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
