"""Writing a command's result to a file, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from plait._errors import InvalidValueError


def check_destination(path: Path) -> None:
    """Fails before the compilation, and never lets a rename replace a device or a pipe."""
    if not path.parent.is_dir():
        raise InvalidValueError(f"cannot write {str(path)!r}: its folder does not exist")
    if path.exists() and not path.is_file():
        raise InvalidValueError(f"cannot write {str(path)!r}: it is not a regular file")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` if the block succeeds."""
    target = path.resolve()
    try:
        with TemporaryDirectory(dir=target.parent, prefix=".plait") as folder:
            partial = Path(folder, target.name)
            yield partial
            partial.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {str(path)!r}: {error.strerror}") from None
