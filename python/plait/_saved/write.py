"""What a module's file holds."""

from collections.abc import Mapping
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
    return settings._asdict() | {"bounds": dict(settings.bounds)}


def write_module(
    graph: _core.Graph,
    settings: Settings,
    compiled: _core.Module | None,
    file: BinaryIO,
    more: Mapping[str, Any] = {},
    more_parts: Mapping[str, container.Blob] = {},
) -> None:
    """Only a module that has sizes takes the format that has them, which older Plaits refuse."""
    about: dict[str, Any] = {"plait": _core.version, "options": _options(settings), **more}
    text, code, weights = _core.store(graph, compiled)
    parts: dict[str, list[container.Blob]] = {name: [blob] for name, blob in more_parts.items()}
    parts |= {"graph": [text], "graph weights": [array.data for array in weights]}
    if code:
        about["sources"] = _core.source_digest
        parts["code"] = [code]
    has_sizes = bool(more) or compiled is None or compiled.has_sizes()
    container.write(file, about, parts, container.FORMAT if has_sizes else 1)
