"""Tables in the form that the docs hold them."""

from collections.abc import Iterable, Sequence


def print_markdown(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table that also reads well in a terminal. A header that starts with ">" aligns right."""
    lines = [[header.lstrip(">") for header in headers], *([*map(str, row)] for row in rows)]
    columns = []
    for header, cells in zip(headers, zip(*lines, strict=True), strict=True):
        width = max(3, *map(len, cells))
        is_right = header.startswith(">")
        column = [cell.rjust(width) if is_right else cell.ljust(width) for cell in cells]
        column.insert(1, "-" * (width - 1) + (":" if is_right else "-"))
        columns.append(column)
    for line in zip(*columns, strict=True):
        print(f"| {' | '.join(line)} |")
    print()
