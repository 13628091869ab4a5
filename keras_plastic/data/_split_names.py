"""The names that stand for a split."""

import re
from collections.abc import Mapping

from keras_plastic.data._options import ReadOptions, option

_KEYWORDS = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "eval": "validation",
    "testing": "test",
    "test": "test",
}
CONTAINER = (
    r"(?:data(?:set)?|sets?|splits?|files|photos?|pics|pictures|im(?:age|g)s?|jpe?gs?|pngs?)"
)
"""Words that say nothing of what something shows."""
FILLER = rf"(?:{CONTAINER}|labels?|v?\d+)*"
_SET_ASIDE = "holdout|heldout|unlabell?ed"
HELD_OUT = ("validation", "test")
TABLE_CONTENT = {"rows"}
"""What `splits_among` is told that any table holds, so that two tables count as alike."""


def words(name: str) -> list[str]:
    """Returns the words of a name in lower case: train, data, v and 2 for "TrainData_v2"."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def exact_split(name: str) -> str:
    """Returns the split of a keyword, alone or with empty words as in "training_set", or ""."""
    match = re.fullmatch(rf"{FILLER}({'|'.join(_KEYWORDS)}){FILLER}", "".join(words(name)))
    return _KEYWORDS[match[1]] if match else ""


def hinted_split(name: str) -> str:
    """Returns the split of the one keyword in a name. It may be chance, as in "train_station"."""
    splits = {_KEYWORDS[word] for word in words(name) if word in _KEYWORDS}
    return exact_split(name) or (splits.pop() if len(splits) == 1 else "")


def looks_held_out(name: str) -> bool:
    set_aside = re.fullmatch(f"{FILLER}({_SET_ASIDE}){FILLER}", "".join(words(name)))
    return bool(set_aside) or exact_split(name) in HELD_OUT


def splits_among(
    contents: Mapping[str, set[str]], options: ReadOptions, doubts: list[str] | None = None
) -> dict[str, str]:
    """Returns the role of each of these siblings that has one.

    A longer name counts beside one that differs only in its keyword, as "seg_train" does beside
    "seg_test". If it holds classes, it also counts beside an exact name; and, with a doubt, beside
    another long one that holds the same.

    Args:
        contents: For each name, the classes that it holds.
        options: A role in `splits` overrules the name.
        doubts: The list to which doubts are added.
    """
    hints = {name: hinted_split(name) for name in contents if hinted_split(name)}
    other_words = {name: [word for word in words(name) if word not in _KEYWORDS] for name in hints}
    roles = {}
    for name, split in hints.items():
        others = [other for other in hints if hints[other] != split]
        has_twin = any(other_words[other] == other_words[name] for other in others)
        beside_exact = bool(contents[name]) and any(exact_split(other) for other in others)
        if exact_split(name) or has_twin or beside_exact:
            roles[name] = split
        elif any(contents[name] & contents[other] for other in others):
            roles[name] = split
            if doubts is not None and not options.role(name):
                doubts.append(f"{name!r} is read as the {split} split. {choices_for(name)}")
    for name in contents:
        if options.role(name):
            roles[name] = options.role(name)
    return {name: role for name, role in roles.items() if role != "class"}


def choices_for(name: str) -> str:
    """Returns the end of a message about something that may be a split."""
    setting = option("splits", {name: "ROLE"})
    return f"Say what it is with {setting}, where ROLE is train, val, test, skip or class."


def may_be_held_out(source: object, name: str) -> ValueError:
    """Returns the error for a source whose name does not say whether to train on it."""
    return ValueError(f"{source} may be held out, or be for training. {choices_for(name)}")


def check_splits_were_met(options: ReadOptions, names: set[str]) -> None:
    for name in options.splits:
        if name not in names:
            raise ValueError(f"`splits` names {name!r}, and no folder, table or cell is called so.")
