"""The names that stand for a split."""

import re
from collections.abc import Mapping

from keras_plastic.data._account import Reading, option

_KEYWORDS = {
    **dict.fromkeys(("training", "train"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval"), "validation"),
    **dict.fromkeys(("testing", "test"), "test"),
}
CONTAINER = (
    r"(?:data(?:set)?|sets?|splits?|files|photos?|pics|pictures|im(?:age|g)s?|jpe?gs?|pngs?)"
)
"""Words that say nothing of what something shows."""
FILLER = rf"(?:{CONTAINER}|labels?|v?\d+)*"
_SET_ASIDE = "holdout|heldout|unlabell?ed"
HELD_OUT = ("validation", "test")


def words(name: str) -> list[str]:
    """ "TrainData_v2" has train, data, v and 2."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def exact_split(name: str) -> str:
    """That of a keyword, alone or with empty words as in "training_set"; otherwise ""."""
    found = re.fullmatch(rf"{FILLER}({'|'.join(_KEYWORDS)}){FILLER}", "".join(words(name)))
    return _KEYWORDS[found[1]] if found else ""


def hinted_split(name: str) -> str:
    """That of the one keyword among its words. It may be chance, as in "train_station"."""
    found = {_KEYWORDS[word] for word in words(name) if word in _KEYWORDS}
    return exact_split(name) or (found.pop() if len(found) == 1 else "")


def looks_held_out(name: str) -> bool:
    aside = re.fullmatch(f"{FILLER}({_SET_ASIDE}){FILLER}", "".join(words(name)))
    return bool(aside) or exact_split(name) in HELD_OUT


def splits_among(
    inside: Mapping[str, set[str]], reading: Reading, doubts: list[str] | None = None
) -> dict[str, str]:
    """The role of each of these siblings that has one. `inside` has the classes that each holds.

    A longer name counts beside one that differs only in its keyword, as "seg_train" does beside
    "seg_test". If it holds classes, it also counts beside an exact name; and, with a doubt, beside
    another long one that holds the same.
    """
    hints = {name: split for name in inside if (split := hinted_split(name))}
    rests = {name: [word for word in words(name) if word not in _KEYWORDS] for name in hints}
    found = {}
    for name, split in hints.items():
        others = [other for other in hints if hints[other] != split]
        twin = any(rests[other] == rests[name] for other in others)
        if exact_split(name) or twin or (inside[name] and any(map(exact_split, others))):
            found[name] = split
        elif any(inside[name] & inside[other] for other in others):
            found[name] = split
            if doubts is not None and not reading.role(name):
                doubts.append(f"{name!r} is read as the {split} split. {choices_for(name)}")
    found |= {name: role for name in inside if (role := reading.role(name))}
    return {name: role for name, role in found.items() if role != "class"}


def choices_for(name: str) -> str:
    """The end of a message about something that may be a split."""
    given = option("splits", {name: "ROLE"})
    return f"Say what it is with {given}, where ROLE is train, val, test, skip or class."
