"""The `data` that a recipe's experiment is given."""

import functools
import os
import re
from pathlib import Path
from typing import Any

from keras_plastic import data

_KINDS = {  # by the shape of an image, and the number of images to train and validate on
    ((32, 32, 3), 50_000): "cifar",
    ((64, 64, 3), 100_000): "tiny imagenet",
}
_VALIDATION_FROM_TEST = 1000
_CIFAR_VALIDATION = 2000


class RecipeData:
    """The data set of a recipe's run.

    Args:
        usual: The preset's data set: a name, a table, or None if the experiment makes its own.
        chosen: What the user gave in its place, if anything.
        paper: The preset's `paper_splits`: whether to split the data as the papers do.

    Attributes:
        name: The data set's name or path.
    """

    def __init__(
        self,
        usual: str | dict[str, Any] | None,
        chosen: str | os.PathLike[str] | None,
        *,
        paper: bool,
    ) -> None:
        source = os.fspath(chosen) if chosen else usual
        self._table = source if isinstance(source, dict) else {"name": source or ""}
        self.name: str = self._table["name"]
        self._paper = paper
        # A paper's own data set is known to be large enough, so its settings need no download.
        self._is_papers_own = paper and not chosen

    def other(self, name: str) -> "RecipeData":
        """Returns a second data set of the recipe, which is split by the same rules."""
        return RecipeData(name, None, paper=self._paper)

    @functools.cached_property
    def loaded(self) -> data.Dataset:
        return data.load(self.name)

    @property
    def kind(self) -> str:
        """One of "cifar", "tiny imagenet" and "". A path is judged by what it holds."""
        if not Path(self.name).expanduser().exists():
            return "cifar" if re.fullmatch("cifar-?100?", self.name.lower()) else ""
        images = len(self.loaded.train) + len(self.loaded.validation)
        size: Any = self.loaded.input_shape, images
        return _KINDS.get(size, "")

    @property
    def held_out(self) -> str | None:
        """The split to report on: "test", "val" or none."""
        if self._paper or len(self.loaded.test):
            return "test"
        return "val" if len(self.loaded.validation) else None

    def table(self, examples: int | None = None) -> dict[str, Any]:
        """Returns a sweep's `data`, with at most that many training examples."""
        table = dict(self._table)
        if self._paper and self.kind:  # the paper trains on every training image
            table |= {"validation": _VALIDATION_FROM_TEST, "validation_from": "test"}
        elif self.kind == "cifar":  # a tenth would take as long to evaluate as a small run to train
            table["validation"] = _CIFAR_VALIDATION
        if examples and (self._is_papers_own or len(self.loaded.train) > examples):
            table["subset"] = examples
        return table

    def table_with_test_split(self) -> dict[str, Any]:
        """Returns a sweep's `data`: all of it, as `kp.data.load` splits it. It must have tests."""
        if self.held_out != "test":
            raise ValueError(
                f"This recipe reports test accuracy, and {self.name} has no test split."
            )
        return dict(self._table)

    def file(self) -> str:
        """Returns the path of a file that the recipe's function reads itself. It must exist."""
        path = Path(self.name).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}. Give its path as --dataset.")
        return str(path)
