"""What a module's file holds."""

from collections.abc import Callable
from typing import Any, BinaryIO, TypeAlias

from plait import _core
from plait._errors import UnsupportedError
from plait._options import Recipe, Settings
from plait._saved import container

# What a module is saved from: a recipe, or the pieces of the file that its code came from.
Origin: TypeAlias = Recipe | list[container.Blob]


def _options(settings: Settings) -> dict[str, Any]:
    if not isinstance(settings.accelerator, str | None):
        raise UnsupportedError(
            "cannot save a module that was given an Accelerator object, since loading it needs the "
            "description; pass `compile` the description's path instead"
        )
    return settings._asdict()


def write_module(origin: Origin, compiled: Callable[[], _core.Module], file: BinaryIO) -> None:
    """Only a module with fixed shapes is asked for its compiled code."""
    if not isinstance(origin, Recipe):
        file.writelines(origin)  # With its checksums, which may not all have been checked.
        return

    about: dict[str, Any] = {"plait": _core.version, "options": _options(origin.settings)}
    parts: dict[str, list[container.Blob]] = {}
    if isinstance(origin.model, _core.Graph):
        text, code, weights = _core.store(origin.model, compiled())
        parts |= {"graph": [text], "graph weights": [array.data for array in weights]}
        if code:
            about["sources"] = _core.source_digest
            parts["code"] = [code]
    else:
        about["shapes"] = origin.shapes
        parts["onnx"] = [origin.model.serialized()]
    container.write(file, about, parts)
