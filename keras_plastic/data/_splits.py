"""From what a source holds to a `Dataset` with a fixed validation split."""

import dataclasses
import numbers
import warnings

import numpy as np

from keras_plastic._base import checks
from keras_plastic.data._account import Account
from keras_plastic.data._dataset import Dataset, Split, stratified_order
from keras_plastic.data._reading import first_problem


@dataclasses.dataclass(frozen=True)
class Source:
    """The splits that a source really has."""

    class_names: list[str]
    train: Split
    validation: Split | None = None
    test: Split | None = None
    account: Account = dataclasses.field(default_factory=Account)


def assemble(name: str, source: Source, validation: float | None, validation_from: str) -> Dataset:
    """Complete the splits. The arguments are those of `load`."""
    checks.choice("validation_from", validation_from, ["train", "test"])
    if not len(source.train):
        raise ValueError(
            f"{name} has no training examples.{first_problem(source.account.left_out)}"
        )
    for kind, split in (("validation", source.validation), ("test", source.test)):
        if split and len(unseen := np.setdiff1d(split._strata, source.train._strata)):
            names = ", ".join(repr(source.class_names[label]) for label in unseen[:10])
            warnings.warn(
                f"The {kind} split of {name} has classes with no training example: {names}.",
                stacklevel=3,
            )
    empty = source.train._select(np.arange(0))
    splits = {"train": source.train, "test": source.test or empty}
    if source.validation and (validation or validation_from != "train"):
        raise ValueError(
            f"{name} has a validation split of its own, so leave `validation` and "
            f"`validation_from` out. Received: {validation=}, {validation_from=}"
        )
    held_out = source.validation
    if not held_out:
        if not len(splits[validation_from]):
            raise ValueError(f"{name} has no test split. Received: {validation_from=}")
        splits[validation_from], held_out = _hold_out(splits[validation_from], validation)
        if len(held_out):
            source.account.notes.append(
                f"{len(held_out):,} of the {validation_from} split are held out for validation."
            )
    parts = splits["train"], held_out, splits["test"]
    return Dataset(name, *parts, source.class_names, source.account)


def _hold_out(split: Split, size: float | None) -> tuple[Split, Split]:
    """(the rest, the held-out examples). Every class keeps an example in the rest."""
    order = stratified_order(split._strata, 0, "validation")
    _, last_of_class = np.unique(split._strata[order[::-1]], return_index=True)
    spare = np.delete(order, len(order) - 1 - last_of_class)
    if size is None:
        count = min(len(split) // 10, len(spare))
    elif isinstance(size, numbers.Integral):
        count = checks.integer("validation", size, minimum=0)
    else:
        count = round(len(split) * checks.number("validation", size, maximum=1))
    if count > len(spare):
        raise ValueError(
            f"At most {len(spare)} of these {len(split)} examples can be held out for validation. "
            f"Received: validation={size}"
        )
    held_out = np.sort(spare[:count])
    return split._select(np.delete(np.arange(len(split)), held_out)), split._select(held_out)
