"""What the importers of all model formats share: the meaning of `load`'s options, and checks."""

import operator
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from plait import _arguments as check
from plait._dim import Length, is_fixed
from plait._errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    MissingFileError,
    UnreadableFileError,
    UnsupportedError,
    blaming,
)
from plait._internal import inputs_of
from plait._tensor import Tensor

Shapes: TypeAlias = Mapping[str, Sequence[Any]]  # A string or a Dim is a free dimension.
# A free dimension is its name, or "?". A shape of unknown rank is None.
DeclaredShapes: TypeAlias = dict[str, tuple[int | str, ...] | None]
File: TypeAlias = str | bytes  # Its path, or its content.

_UNNAMED = re.compile(r"\s*(\?|\*|-?\d*|None|#.*)\s*")

MAX_NODES = 1_000_000
HOW_TO_CUT = "plait.load's outputs= or --outputs"


class Declared(NamedTuple):
    """A port as its model describes it. An output's dtype may be None."""

    name: str
    shape: tuple[int | str, ...] | None
    dtype: Any

    @property
    def is_free(self) -> bool:
        return self.shape is None or any(isinstance(extent, str) for extent in self.shape)

    @property
    def named_shape(self) -> tuple[int | str, ...]:
        return named_shape(self.name, self.shape or ())


def is_named(dimension: str) -> bool:
    return not _UNNAMED.fullmatch(dimension)


def named_shape(port: str, shape: Sequence[int | str]) -> tuple[int | str, ...]:
    """A dimension with no real name is like no other, and is named for its place."""
    return tuple(
        extent if isinstance(extent, int) or is_named(extent) else f"{port}[{axis}]"
        for axis, extent in enumerate(shape)
    )


def as_file(source: object) -> File | None:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else None


def label_of(file: File) -> str:
    return repr(file) if isinstance(file, str) else "the buffer"


@contextmanager
def opened(path: File) -> Iterator[BufferedReader]:
    """A file of a model. Git LFS leaves a note in the place of one that it has not fetched."""
    if isinstance(path, bytes):
        yield BufferedReader(BytesIO(path))
        return
    if "\0" in path:
        raise InvalidValueError(f"received the path {path!r}, expected one without a null")
    try:
        with Path(path).open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs.github.com/spec/"):
                raise InvalidValueError(
                    f"{path!r} is a Git LFS pointer, not the file itself; `git lfs pull` fetches it"
                )
            yield file
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else UnreadableFileError
        raise kind(f"cannot read {path!r}: {error.strerror or error}") from None


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise UnsupportedError(f"it has {count:,} nodes; expected at most {MAX_NODES:,}")


def check_constant_size(tensor: Tensor) -> None:
    """A few bytes of a file can ask for a constant that no time or memory would suffice for."""
    if is_fixed(tensor.size) and tensor.size > 2**32 and not inputs_of(tensor):
        raise UnsupportedError(
            f"it makes a constant of shape {tensor.shape}; expected at most 2^32 elements"
        )


def blaming_file(source: object) -> AbstractContextManager[None]:
    """A model in memory has no name to give."""
    if isinstance(source, str | os.PathLike):
        return blaming(repr(os.fsdecode(source)))
    return nullcontext()


@contextmanager
def asking_for_shapes() -> Iterator[None]:
    """Says what to do about a node that cannot take free dimensions."""
    try:
        yield
    except Error as error:
        if error._names:
            error.args = (
                f"{error}; fix {', '.join(map(repr, error._names))} with shapes={{'input': (...)}} "
                "or --shape NAME=AxBxC",
            )
        raise


def choose_outputs(
    outputs: Sequence[str] | None, declared: list[str], known: Collection[str]
) -> list[str]:
    if outputs is None:
        return declared
    if not isinstance(outputs, list | tuple) or not all(isinstance(name, str) for name in outputs):
        raise InvalidTypeError(f"outputs is {outputs!r}; expected a list of tensors' names")
    if not outputs or len(set(outputs)) != len(outputs):
        raise InvalidValueError(f"outputs is {outputs!r}; expected one or more distinct names")
    if unknown := [name for name in outputs if name not in known]:
        raise InvalidValueError(
            f"the model has no tensor named {', '.join(map(repr, unknown))}; "
            f"its own outputs are {declared}"
        )
    return list(outputs)


def refuse_unsupported(
    family: str, operators: Iterable[str], supported: Collection[str], reason: str = ""
) -> None:
    listed = [
        f"{name} ({count} node{'s' * (count > 1)})"
        for name, count in sorted(Counter(operators).items())
        if name not in supported
    ]
    if listed:
        raise UnsupportedError(
            f"unsupported {family} operators: {', '.join(listed)}; {reason and f'{reason}; '}"
            f"{HOW_TO_CUT} can cut the graph before them"
        )


def _items(shape: Iterable[Any]) -> Iterable[Any]:
    if isinstance(shape, str):
        raise TypeError(shape)
    return shape


def _extent(item: Any) -> Any:
    if isinstance(item, str):
        return check.named_lengths("shapes", "an extent", item)[0]
    return operator.index(item) if is_fixed(item) else item


def checked_shapes(shapes: Shapes | None, inputs: list[str]) -> dict[str, list[Any]]:
    if shapes is None:
        return {}
    try:
        checked = {name: list(map(_extent, _items(shape))) for name, shape in shapes.items()}
    except (AttributeError, TypeError):
        raise InvalidTypeError(
            f"shapes is {shapes!r}; expected a dict from inputs' names to tuples of integers "
            "and dimensions' names"
        ) from None
    for name in checked:
        if name not in inputs:
            raise InvalidValueError(
                f"the model has no input named {name!r}; its inputs are {inputs}"
            )
    return checked


def check_input_shape(
    name: str, given: Sequence[Length | str], declared: tuple[int | str, ...]
) -> None:
    """A string in `declared` is a free dimension."""
    if len(given) != len(declared) or any(
        isinstance(expected, int) and extent != expected
        for extent, expected in zip(given, declared, strict=True)
    ):
        raise InvalidValueError(
            f"input {name!r}: received shape {tuple(given)}, expected {declared}"
        )


def require_rank(tensor: Tensor, *ranks: int) -> None:
    if tensor.ndim not in ranks:
        expected = " or ".join(map(str, ranks))
        raise UnsupportedError(
            f"{tensor.name!r} has shape {tensor.shape}; expected rank {expected}"
        )
