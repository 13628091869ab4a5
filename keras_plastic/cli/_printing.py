"""Lines and tables in which the names of files and classes stay text."""

from collections.abc import Sequence


def say(line: str) -> None:
    from keras_plastic._base._text import printable

    print(printable(line), flush=True)


def say_table(headings: Sequence[str], rows: Sequence[Sequence[object]], *, text: int) -> None:
    """The first `text` columns are aligned left."""
    from keras_plastic._base._text import aligned

    for cells in aligned([headings, *rows], [i >= text for i in range(len(headings))]):
        say("  ".join(cells))
