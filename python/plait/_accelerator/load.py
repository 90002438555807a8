"""From what `accelerator=` was given to a description."""

from __future__ import annotations

import os
import runpy
import traceback
from pathlib import Path
from typing import TypeAlias

from plait import _arguments as check
from plait._accelerator.device import Accelerator
from plait._errors import Error, InvalidValueError

AcceleratorLike: TypeAlias = Accelerator | str | os.PathLike[str]

_SHIPPED = Path(__file__).with_name("shipped")


def shipped() -> dict[str, Path]:
    return {path.stem.replace("_", "-"): path for path in sorted(_SHIPPED.glob("[a-z]*.py"))}


def load_accelerator(op: str, source: object) -> Accelerator:
    """`source` is an Accelerator, a name or a path. Those two may end in `:VARIABLE`."""
    if isinstance(source, Accelerator):
        return source
    if not isinstance(source, str | os.PathLike):
        check.refuse_type(op, "accelerator", source, "a name, a path or an Accelerator")
    text = os.fsdecode(source)
    name, colon, variable = text.rpartition(":")
    if not (colon and variable.isidentifier()):
        name, variable = text, "accelerator"
    path = Path(name) if name.endswith(".py") else shipped().get(name)
    if path is None:
        raise InvalidValueError(
            f"{op}: received the accelerator {text!r}, expected a .py file or one of "
            f"{', '.join(shipped())}"
        )
    variables = _run(path)
    if not isinstance(variables.get(variable), Accelerator):
        found = [key for key, value in variables.items() if isinstance(value, Accelerator)]
        others = f"; it has {', '.join(found)}" if found else ""
        raise InvalidValueError(f"{path}: expected `{variable} = Accelerator(...)` in it{others}")
    return load_accelerator(op, variables[variable])


def _run(path: Path) -> dict[str, object]:
    """Any mistake becomes an error that starts with the file and the line."""
    if not path.is_file():
        raise InvalidValueError(f"{path}: there is no such file, expected a description")
    try:
        return runpy.run_path(str(path))
    except SyntaxError as error:
        raise InvalidValueError(f"{error.filename or path}:{error.lineno}: {error.msg}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = "".join([f":{frame.lineno}" for frame in frames if frame.filename == str(path)][-1:])
        if isinstance(error, Error):
            raise type(error)(f"{path}{line}: {error}") from error
        raise InvalidValueError(f"{path}{line}: {type(error).__name__}: {error}") from error
