"""Matches the arrays of --input with a model's inputs, in name, shape and type.

An array that changes type or is left out gets a note. One that would lose more than a rounding is
refused.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._cli.array_files import Stored, read_file
from plait._cli.terminal import note
from plait._dtypes import is_float
from plait._errors import InvalidTypeError, InvalidValueError, blaming
from plait._importing import check_input_shape
from plait._module import Port


class InputFiles:
    def __init__(self, options: Iterable[tuple[str | None, Path]]) -> None:
        self._files = [(name, path, read_file(path)) for name, path in options]

    def __bool__(self) -> bool:
        return bool(self._files)

    def by_input(self, inputs: Collection[str]) -> dict[str, Stored]:
        """A name that was typed is kept, whether or not it is among `inputs`."""
        chosen: dict[str, Stored] = {}
        for typed, path, contents in self._files:
            for name, stored in _choose(typed, path, contents, inputs).items():
                if name in chosen:
                    raise InvalidValueError(f"--input names {name!r} twice; expected it once")
                chosen[name] = stored
        return chosen

    def arrays(self, inputs: Collection[str], ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
        """An array for each of `ports`, which are what a cut has left of `inputs`."""
        chosen = self.by_input(inputs)
        if missing := [port.name for port in ports if port.name not in chosen]:
            raise InvalidValueError(
                f"--input gives {list(chosen)}, expected {missing} too; give every input or none"
            )
        used = {port.name: chosen[port.name] for port in ports}
        arrays = {port.name: _fit(used[port.name], port) for port in ports}
        for name, stored in used.items():
            before, after = stored.read().dtype.name, arrays[name].dtype.name
            if before != after:
                note(f"converted {stored.label} from {before} to {after}, with no scaling")
        if unused := [stored.label for stored in self._all() if stored not in used.values()]:
            note(f"not used as an input: {', '.join(unused)}")
        return arrays

    def _all(self) -> Iterator[Stored]:
        """An archive's other arrays do not count where one was asked for by name."""
        for typed, path, contents in self._files:
            if isinstance(contents, Stored):
                yield contents
            elif typed is None:
                yield from contents.values()
            else:
                yield from _choose(typed, path, contents, ()).values()


def _choose(
    typed: str | None, path: Path, contents: Stored | dict[str, Stored], inputs: Collection[str]
) -> Mapping[str, Stored]:
    wanted = list(inputs) if typed is None else [typed]
    if isinstance(contents, Stored):
        if len(wanted) != 1:
            raise InvalidValueError(
                f"{contents.label} holds one array with no name; expected NAME={path}, "
                f"with one of {wanted}"
            )
        return {wanted[0]: contents}
    if named := {name: contents[name] for name in wanted if name in contents}:
        return named
    # numpy.savez gives these names to the arrays that it is passed in order.
    is_in_order = list(contents) == [f"arr_{position}" for position in range(len(wanted))]
    if is_in_order or len(contents) == len(wanted) == 1:
        return dict(zip(wanted, contents.values(), strict=True))
    raise InvalidValueError(f"{str(path)!r} holds the arrays {list(contents)}, expected {wanted}")


def fit_shape(shape: tuple[int, ...], declared: Sequence[int | str] | None) -> tuple[int, ...]:
    """`shape` at the declared rank if only axes of 1 are in the way, and otherwise as it is."""
    if declared is None or len(shape) == len(declared):
        return shape
    if _without_ones(shape) == _without_ones(declared):
        return tuple(map(int, declared))
    # Next to a free dimension, only the front is a sure place for them.
    padded = (1,) * len(declared) + shape
    extra, fitted = padded[: len(shape)], padded[len(shape) :]
    is_match = all(isinstance(d, str) or d == n for d, n in zip(declared, fitted, strict=True))
    return fitted if is_match and not _without_ones(extra) else shape


def _without_ones(shape: Iterable[int | str]) -> list[int | str]:
    return [extent for extent in shape if extent != 1]


def _fit(stored: Stored, port: Port) -> NDArray[Any]:
    array = stored.read()
    with blaming(stored.label):
        shape = fit_shape(array.shape, port.shape)
        check_input_shape(port.name, shape, port.shape)
        with blaming(f"input {port.name!r}"):
            return _convert(array, port.dtype).reshape(shape)


def _convert(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The result is in this machine's byte order, which ONNX Runtime assumes without looking."""
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise InvalidTypeError(f"received dtype {array.dtype}, expected {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C", copy=False)
    lost = np.isinf(result) & np.isfinite(array) if is_float(dtype) else result != array
    if lost.any():
        raise InvalidValueError(
            f"received dtype {array.dtype.name} with the value {array[lost][0]}, "
            f"expected values that {dtype} can hold"
        )
    return result
