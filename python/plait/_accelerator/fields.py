"""Checks of a description's fields. `op` names the object and the method, for the message."""

import re
from collections.abc import Collection
from string import Template
from textwrap import dedent

from plait import _arguments as check
from plait._errors import InvalidValueError


def identifier(op: str, what: str, value: object, pattern: str = r"[A-Za-z][A-Za-z0-9_]*") -> str:
    name = check.text(op, what, value)
    if not re.fullmatch(pattern, name):
        raise InvalidValueError(
            f"{op}: received {name!r} for {what}, expected a letter, then letters, digits or _"
        )
    return name


def statements(op: str, value: object, names: Collection[str]) -> tuple[str, list[str]]:
    """C with each `$name` as the parameter `name_`, which no header's macro is likely to be.

    Also gives the names that it uses.
    """
    template = Template(check.text(op, "the C statements", value))
    if not template.is_valid():
        raise InvalidValueError(f"{op}: received a $ with no name after it, expected $name or $$")
    used = template.get_identifiers()
    for name in used:
        if name not in names:
            raise InvalidValueError(f"{op}: received ${name}, expected one of {', '.join(names)}")
    return dedent(template.substitute({name: f"{name}_" for name in used})).strip(), used
