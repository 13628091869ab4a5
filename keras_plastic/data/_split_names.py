"""The names that stand for a split."""

import re
from collections.abc import Collection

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
_FILLER = rf"(?:{CONTAINER}|labels?|v?\d+)*"
_SET_ASIDE = "holdout|heldout|unlabell?ed"
HELD_OUT = ("validation", "test")


def words(name: str) -> list[str]:
    """ "TrainData_v2" has train, data, v and 2."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def exact_split(name: str) -> str:
    """That of a keyword, alone or with empty words as in "training_set"; otherwise ""."""
    found = re.fullmatch(rf"{_FILLER}({'|'.join(_KEYWORDS)}){_FILLER}", "".join(words(name)))
    return _KEYWORDS[found[1]] if found else ""


def hinted_split(name: str) -> str:
    """That of the one keyword among its words. It may be chance, as in "train_station"."""
    found = {_KEYWORDS[word] for word in words(name) if word in _KEYWORDS}
    return exact_split(name) or (found.pop() if len(found) == 1 else "")


def looks_held_out(name: str) -> bool:
    aside = re.fullmatch(f"{_FILLER}({_SET_ASIDE}){_FILLER}", "".join(words(name)))
    return bool(aside) or exact_split(name) in HELD_OUT


def splits_among(
    names: Collection[str], reading: Reading, *, alike: bool = False
) -> dict[str, str]:
    """The role of each of these siblings that has one.

    A longer name counts beside one that differs only in its keyword, as "seg_train" does beside
    "seg_test". Where the siblings are `alike` inside, it also counts beside an exact one.
    """
    hints = {name: split for name in names if (split := hinted_split(name))}
    rests = {name: [word for word in words(name) if word not in _KEYWORDS] for name in hints}
    found = {
        name: split
        for name, split in hints.items()
        if exact_split(name)
        or (alike and any(map(exact_split, hints)))
        or any(rests[other] == rests[name] and hints[other] != split for other in hints)
    }
    found |= {name: role for name in names if (role := reading.role(name))}
    return {name: role for name, role in found.items() if role != "class"}


def choices_for(name: str) -> str:
    """The end of a message about something that may be a split."""
    return (
        f"Say which with {option('splits', {name: 'test'})}, or 'train', 'val', 'skip' or 'class'."
    )
