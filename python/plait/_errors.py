"""Plait's exceptions. Each is a `plait.Error`, and the built-in that Python would raise."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class Error(Exception):
    """Plait refused something. The message says what it received and what it expected."""

    __module__ = "plait"
    # The free dimensions that would have to be fixed for the request to be met, if any.
    _names: Sequence[str] = ()


class InvalidValueError(Error, ValueError):
    """An argument has the right type but a value, such as a shape, that does not fit."""


class SizeError(InvalidValueError):
    """A run's sizes do not meet what an operator needs of them."""


class BoundError(InvalidValueError):
    """A run's size is past its bound."""

    name: str
    value: int


class InvalidTypeError(Error, TypeError):
    """An argument has the wrong Python type or dtype."""


class OutOfRangeError(Error, IndexError):
    """An index can leave its tensor."""


class UnsupportedError(Error, NotImplementedError):
    """The request makes sense, but Plait cannot do it."""


class NotFreeError(UnsupportedError):
    """Something needs a number where it received a free dimension."""


class CopyError(Error, ValueError):
    """A copy would remain under `no_copies=True`. The message names its operator, and says why."""

    __module__ = "plait"


class DeviceError(Error, RuntimeError):
    """An accelerator's call reported a failure."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class UnreadableFileError(Error, OSError):
    """A file that Plait was asked to read cannot be."""


class MissingFileError(UnreadableFileError, FileNotFoundError):
    """A file that Plait was asked to read does not exist."""


class UnwritableFileError(Error, OSError):
    """A file that Plait was asked to write cannot be."""


class InternalError(Error, RuntimeError):
    """A bug in Plait, and not the caller's mistake."""


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Starts the message of any refusal with `subject`."""
    try:
        yield
    except Error as error:
        error.args = (f"{subject}: {error}",)
        raise
