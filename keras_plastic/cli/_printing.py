"""Lines and tables in which the names of files and classes stay text."""

import sys
from collections.abc import Sequence


def say(line: str) -> None:
    from keras_plastic._base.text import printable

    print(printable(line), flush=True)


def say_notes(notes: Sequence[str]) -> None:
    """How the data was read. Like the warnings it goes to stderr, so stdout has only results."""
    from keras_plastic._base.text import printable

    for note in notes:
        print(printable(note), file=sys.stderr, flush=True)


def say_table(headings: Sequence[str], rows: Sequence[Sequence[object]], *, text: int) -> None:
    """The first `text` columns are aligned left."""
    from keras_plastic._base.text import aligned

    for cells in aligned([headings, *rows], [i >= text for i in range(len(headings))]):
        say("  ".join(cells))
