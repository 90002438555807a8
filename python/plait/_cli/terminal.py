"""Everything that reaches the terminal. Names come from model files, so none is trusted."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from plait._formats import printable

# A pipe gets each row on one line, for grep.
_UNWRAPPED_WIDTH = 100_000


def say(text: str) -> None:
    print(printable(text))


def note(text: str, *details: str) -> None:
    print(f"plait: {printable(text)}", *map(printable, details), sep="\n  ", file=sys.stderr)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], width: int = _UNWRAPPED_WIDTH
) -> None:
    """A header that starts with ">" is aligned to the right, with its column."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        is_right = header.startswith(">")
        table.add_column(
            header.lstrip(">"), justify="right" if is_right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=min(Console().width, width) if sys.stdout.isatty() else width).print(table)


def progress_bar(*, animated: bool = True) -> Progress:
    """A bar on a terminal's stderr. Animating it takes a thread, which would disturb a timing."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        auto_refresh=animated,
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
