"""Knowing which rows of a file a learner has had, so that a log that grows is not learned twice."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

_MOST_SOURCES = 100
_BYTES_AT_ONCE = 2**20


class Source(NamedTuple):
    """A file's first `size` bytes by their SHA-256, and how many of its rows have been taken."""

    size: int
    digest: str
    rows: int


def source_of(path: Path, size: int) -> Source:
    """Returns it with no row taken."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, _BYTES_AT_ONCE):
            digest.update(file.read(min(_BYTES_AT_ONCE, size - start)))
    return Source(size, digest.hexdigest(), 0)


def rows_taken(path: Path, notes: dict[str, Any]) -> int:
    """Returns how many rows an earlier run took, from a file that this one begins with."""
    size = path.stat().st_size
    for source in sorted(_sources(notes), key=lambda source: -source.rows):
        if source.size <= size and source_of(path, source.size).digest == source.digest:
            return source.rows
    return 0


def note_source(source: Source, notes: dict[str, Any]) -> None:
    others = [other for other in _sources(notes) if other.digest != source.digest]
    notes["sources"] = [*others, source][-_MOST_SOURCES:]


def _sources(notes: dict[str, Any]) -> list[Source]:
    return [Source(*source) for source in notes.get("sources", ())]
