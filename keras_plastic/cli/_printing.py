"""Lines and tables in which the names of files and classes stay text."""

from collections.abc import Sequence


def say(line: str) -> None:
    from keras_plastic._text import printable

    print(printable(line), flush=True)


def say_table(headings: Sequence[str], rows: Sequence[Sequence[object]], *, text: int) -> None:
    """The first `text` columns are aligned left. Unlike rich's tables, it never cuts a path."""
    from rich.cells import cell_len

    from keras_plastic._text import printable

    lines = [list(map(printable, row)) for row in [headings, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            c + g if i < text else g + c for i, (c, g) in enumerate(zip(line, gaps, strict=True))
        ]
        say("  ".join(cells))
