"""What `keras-plastic predict` prints: a record for each file, row or text that can be read."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from keras_plastic.data._account import Account, Reading
from keras_plastic.data._folders import files_of
from keras_plastic.incremental import _photos, _sources
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._sources import Examples
from keras_plastic.incremental._state import State


def examples_of(frozen: FrozenEncoder, words: list[str], text: bool, pixel_range: Any) -> Examples:
    if text:
        if not frozen.takes_text:
            raise ValueError("This classifier has no text encoder, so leave --text out.")
        examples = _sources.unlabelled(frozen, words)
        return dataclasses.replace(examples, origin=lambda i: {"text": words[i]})
    paths, reading = _photos.paths_in(words) or [], Reading(pixel_range=pixel_range)
    if frozen.takes_text and (missing := [path for path in paths if not os.path.exists(path)]):
        raise FileNotFoundError(f"There is no file {missing[0]}. For a text, add --text.")
    if frozen.takes_rows:
        reading.refuse("a table")
        return _sources.unlabelled_rows(frozen, paths)
    files = [file for path in paths for file in files_of(path)]
    return _sources.of_photos(frozen, files, None, Account(), reading.pixel_range)


def unknown_like(name: str | None, classes: list[Any]) -> Any:
    """A flag's text, as a number if the classes are."""
    numeric = name and not isinstance(classes[0], str) and name.removeprefix("-").isdecimal()
    return int(name or 0) if numeric else name


def answers(
    state: State, examples: Examples, task: int | None, false_alarms: float | None, unknown: Any
) -> Iterator[dict[str, Any]]:
    """The confidence is that of the likeliest class, even where the answer is `unknown`."""
    readout = state.readout(task)
    names, threshold = state.answers(readout, false_alarms, unknown)
    for places, x in examples.inputs():
        waiting = iter(places.tolist())
        for z in state.frozen.embed(x):
            columns = {"class": [names[i] for i in readout.choices(z, threshold)]}
            columns["confidence"] = readout.outputs(z).max(axis=1).astype(float).round(6).tolist()
            if threshold is not None:
                columns["novelty"] = readout.novelty(z).astype(float).round(4).tolist()
            for row in zip(*columns.values(), strict=True):
                yield examples.origin(next(waiting)) | dict(zip(columns, row, strict=True))
