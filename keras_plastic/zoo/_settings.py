"""A publisher's JSON files, whose settings are either obeyed or refused by name."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from keras_plastic._base import checks
from keras_plastic._base.text import error_summary


class Settings:
    """The keys of one file. A key that is null counts as absent.

    Args:
        values: The file's content.
        file: Its name, for errors.
        source: The model's name, for errors.
    """

    def __init__(self, values: Any, file: str, source: str) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{file} of {source} is damaged: it holds {checks.shown(values)}.")
        self.values = {key: value for key, value in values.items() if value is not None}
        self.file = file
        self.source = source

    @classmethod
    def read(cls, folder: Path, file: str, source: str, *, optional: bool = False) -> Self:
        """Reads a file of the model in `folder`. An `optional` one that is missing has no keys."""
        if optional and not (folder / file).is_file():
            return cls({}, file, source)
        return cls(read_json(folder, file, source), file, source)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Returns the settings with what the publisher's library assumes for absent keys."""
        return type(self)({**defaults, **self.values}, self.file, self.source)

    def __getitem__(self, key: str) -> Any:
        if key not in self.values:
            raise ValueError(f"{self.file} of {self.source} lacks `{key}`.")
        return self.values[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def choice(self, key: str, supported: Collection[Any]) -> Any:
        """Returns the value of `key`, which must be one of those `supported`."""
        if self[key] not in list(supported):
            raise self.refusal(key, f"Supported: {', '.join(map(repr, supported))}.")
        return self[key]

    def require(self, **only_values: Any) -> None:
        """Refuses a key that has another value than the one given. None allows no value."""
        for key, only in only_values.items():
            value = self.get(key, only)
            if value != only and value not in ({}, []):
                raise self.refusal(key, "" if only is None else f"Supported: {only!r}.")

    def refuse_all_but(self, known: Collection[str]) -> None:
        """Refuses any other key, since it may change the embedding."""
        self.require(**{key: None for key in self.values if key not in known})

    def refusal(self, key: str, reason: str = "") -> ValueError:
        """Returns the error for a setting that cannot be obeyed."""
        return ValueError(
            f"{self.source} cannot be loaded: its {self.file} sets `{key}` to "
            f"{checks.shown(self.get(key))}, which is not supported. {reason}".strip()
        )


def read_json(folder: Path, file: str, source: str) -> Any:
    """Returns the content of a file of the model `source`, which lies in `folder`."""
    try:
        return json.loads((folder / file).read_bytes())
    except FileNotFoundError:
        raise FileNotFoundError(f"The model {source} lacks its {file}.") from None
    except ValueError as error:
        raise ValueError(f"{folder / file} is damaged: {error_summary(error)}") from None
