"""The arguments that `compile` and `emit` have in common."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._accelerator.load import AcceleratorLike, load_accelerator
from plait._errors import InvalidValueError
from plait._graph import Graph
from plait._importing import blaming_file
from plait._load import Source, graph_with_state, open_model, use_integer_io
from plait._state import hiding_state

_MAX_THREADS = 256
MAX_BOUND = 2**31 - 2
GENERATORS = ("c", "llvm")
RUNTIMES = ("vulkan", "nnapi", "hailo", "sophon")


class Settings(NamedTuple):
    """`compile`'s options. Saved modules hold them by name, so a new one needs a default."""

    target: str
    cpu: str
    threads: int | None
    disable: list[str]
    donate: list[str]
    no_copies: bool
    accelerator: AcceleratorLike | None
    schedule: str | None
    bounds: Mapping[str, int] = {}
    seed: int = 0


class Recipe(NamedTuple):
    """All that it takes to compile a module again."""

    graph: _core.Graph
    settings: Settings


def as_graph(
    op: str,
    model: Graph | Source,
    shapes: Mapping[str, Sequence[int | str]] | None,
    state: Mapping[str, str],
    integer_io: bool = False,
) -> Graph:
    integer_io = check.flag(op, "integer_io", integer_io)
    if not isinstance(model, Graph):
        opened = open_model(model)
        with blaming_file(model):
            if integer_io:
                use_integer_io(opened, None, state)
            return graph_with_state(opened, shapes, state)
    if integer_io:
        raise InvalidValueError(
            f"{op}: received integer_io with a Graph, expected it with a model's file; "
            "plait.load takes it too"
        )
    if shapes:
        raise InvalidValueError(
            f"{op}: received shapes with a Graph, expected none, since its inputs have their shapes"
        )
    return hiding_state(model, state)


def _thread_count(op: str, threads: object) -> int:
    if threads is None:
        return 0
    count = check.integer(op, "threads", threads)
    if not 1 <= count <= _MAX_THREADS:
        raise InvalidValueError(f"{op}: received {count} threads, expected 1 to {_MAX_THREADS}")
    return count


def _absolute(accelerator: AcceleratorLike | None) -> AcceleratorLike | None:
    if not isinstance(accelerator, str | os.PathLike):
        return accelerator
    text = os.fsdecode(accelerator)
    return str(Path(text).absolute()) if ".py" in Path(text).name else text


def portable(settings: Settings) -> Settings:
    """Settings that have been checked, in plain types, and whatever the current folder is."""
    return settings._replace(
        threads=settings.threads and int(settings.threads),
        no_copies=bool(settings.no_copies),
        accelerator=_absolute(settings.accelerator),
    )


def make_options(
    op: str,
    target: str,
    cpu: str,
    threads: int | None,
    disable: str | Iterable[str],
    donate: str | Iterable[str],
    no_copies: bool,
    accelerator: AcceleratorLike | None,
    schedule: str | None,
    generator: str | None = None,
) -> _core.Options:
    """`generator` makes the CPU's share, if `target` is a runtime."""
    target = check.choice(op, "target", target, {name: name for name in GENERATORS + RUNTIMES})
    if target in GENERATORS and generator is not None:
        raise InvalidValueError(
            f"{op}: received a generator for the target {target!r}, expected one only for "
            f"{', '.join(RUNTIMES)}"
        )
    if generator is None:
        generator = target if target in GENERATORS else "c"
    options = _core.Options(
        check.choice(op, "generator", generator, _core.Target.__members__),
        check.text(op, "cpu", cpu),
        _thread_count(op, threads),
        [check.text(op, "disable", name) for name in check.one_or_many(disable)],
        [check.text(op, "donate", name) for name in check.one_or_many(donate)],
        check.flag(op, "no_copies", no_copies),
    )
    if target in RUNTIMES:
        options.runtime = target
    if accelerator is not None:
        options.accelerator = load_accelerator(op, accelerator)._node
    if schedule is not None:
        options.set_schedule(check.text(op, "schedule", schedule))
    return options


def checked_bounds(op: str, bounds: object) -> dict[str, int]:
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping):
        check.refuse_type(op, "bounds", bounds, "a dict from a dimension's name to its most")
    checked = {
        check.text(op, "bounds", x): check.integer(op, "bounds", y) for x, y in bounds.items()
    }
    for name, most in checked.items():
        if not 1 <= most <= MAX_BOUND:
            raise InvalidValueError(
                f"{op}: received the bound {most} for {name!r}, expected 1 to {MAX_BOUND}"
            )
    return checked


def within(own: Mapping[str, int], given: Mapping[str, int]) -> dict[str, int]:
    """A caller's bounds can only lower those that a model declares."""
    return {**own} | {name: min(most, own.get(name, most)) for name, most in given.items()}


def checked_seed(op: str, seed: object) -> int:
    return check.any_integer(op, "seed", seed) % 2**64


def set_sizes(options: _core.Options, bounds: Mapping[str, int], seed: int) -> None:
    options.bounds = {name: _core.Bound(most, 0) for name, most in bounds.items()}
    options.seed = seed


def set_memory(
    op: str, options: _core.Options, io_in_arena: bool, ram_limit: int | None, by_rows: bool = False
) -> None:
    options.input_by_rows = check.flag(op, "input_by_rows", by_rows)
    options.io_in_arena = check.flag(op, "io_in_arena", io_in_arena)
    if ram_limit is not None:
        limit = check.integer(op, "ram_limit", ram_limit)
        if limit < 0:
            raise InvalidValueError(f"{op}: received the RAM limit {limit}, expected 0 or more")
        options.ram_limit = limit


def set_device_dtype(op: str, options: _core.Options, dtype: npt.DTypeLike | None) -> None:
    if dtype is None:
        return
    if not options.runtime:
        raise InvalidValueError(f"{op}: received a device dtype, expected one only for a runtime")
    options.set_edge_dtype(check.dtype(op, dtype))
