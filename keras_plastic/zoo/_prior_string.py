"""Reading an architecture string."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn

from keras_plastic._base import checks
from keras_plastic.zoo._architecture import BESIDE, OUTPUTS_PER_FILTER, POOLS, Layer

_MOST_LAYERS = 100
BARE_KINDS = ("sqrt", "norm", "unit", "mirror")
_KINDS = ("conv", "residual", *POOLS, "gridpool", "fourier", *BARE_KINDS)
_COUNT = "([1-9][0-9]{0,17})"
_NUMBER = r"(bias|threshold)=([0-9]{1,6}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,2})?)"
_CONV_WORDS: dict[str, tuple[str, Any]] = {
    **{word: ("padding", word) for word in ("same", "valid")},
    **{word: ("activation", word) for word in OUTPUTS_PER_FILTER},
    **{word: ("shaping", word) for word in ("centred", "whitened", "patches")},
    **{word: (word, True) for word in ("norm", "contrast")},
}


def parse(text: str) -> tuple[Layer, ...]:
    """Raises a `ValueError` that points at the first token that is wrong."""
    tokens = _Tokens(text)
    layers = [_layer(tokens)]
    mirrored = layers[0].kind == "mirror"
    while tokens.next in (",", "|"):
        if len(layers) >= _MOST_LAYERS:
            tokens.fail(f"A prior has at most {_MOST_LAYERS} layers")
        if tokens.next == "|":
            layers.append(BESIDE)
            mirrored = False
        tokens.advance()
        if mirrored and tokens.next == "mirror":
            tokens.fail("A branch is mirrored twice")
        layers.append(_layer(tokens))
        mirrored |= layers[-1].kind == "mirror"
    return tuple(layers)


class _Tokens:
    """Words, commas and bars. `next` is empty at the end."""

    def __init__(self, text: str) -> None:
        self._text = re.sub(r"\s", " ", text)
        self._found = re.finditer(r"[,|]|[^ ,|]+|\Z", self._text)
        self.advance()

    def advance(self) -> None:
        match = next(self._found)
        self.next, self._start = match[0], match.start()

    def take(self, pattern: str, expected: str, options: Iterable[str] = ()) -> re.Match[str]:
        if not (match := re.fullmatch(pattern, self.next)):
            self.unexpected(expected, options)
        self.advance()
        return match

    def unexpected(self, expected: str, options: Iterable[str] = ()) -> NoReturn:
        found = f"{self.next!r:.40}" if self.next else "the end"
        self.fail(f"Expected {expected}, and found {found}", checks.suggestion(self.next, options))

    def fail(self, message: str, hint: str = "") -> NoReturn:
        first = max(0, self._start - 60)
        shown = "".join(c if c.isprintable() else "?" for c in self._text[first : self._start + 40])
        marker = " " * (self._start - first) + "^" * min(max(1, len(self.next)), 40)
        raise ValueError(f"{message} in this architecture.{hint}\n  {shown}\n  {marker}")


def _layer(tokens: _Tokens) -> Layer:
    kind = tokens.take("|".join(_KINDS), f"a layer ({', '.join(_KINDS)})", _KINDS)[0]
    fields: dict[str, Any] = {}
    if kind in ("conv", "residual", "fourier"):
        fields["filters"] = int(tokens.take(_COUNT, "a number of filters")[0])
    if kind == "conv":
        size = tokens.take(
            rf"{_COUNT}[x×]\1(?:/{_COUNT})?", "a square kernel such as 3x3, or 3x3/2 with a stride"
        )
        fields |= {"window": int(size[1]), "stride": int(size[2] or 1)}
    elif kind in POOLS:
        size = tokens.take(rf"{_COUNT}(?:/{_COUNT})?", "a window and a stride such as 3/2")
        fields |= {"window": int(size[1]), "stride": int(size[2] or size[1])}
    elif kind == "gridpool":
        fields["window"] = int(tokens.take(_COUNT, "the number of cells along a side")[0])
    words = {"conv": _CONV_WORDS, "residual": {"norm": _CONV_WORDS["norm"]}}.get(kind, {})
    while tokens.next not in (",", "|", ""):
        if kind == "conv" and (number := re.fullmatch(_NUMBER, tokens.next)):
            field, value = number[1], float(number[2])
        elif tokens.next in words:
            field, value = words[tokens.next]
        else:
            options = [*words, *["bias=0.5", "threshold=1"] * (kind == "conv")]
            tokens.unexpected("a comma" + f" or one of {', '.join(options)}" * bool(words), options)
        if field in fields:
            tokens.fail(f"The {field} of a layer is given twice")
        fields[field] = value
        tokens.advance()
    layer = Layer(kind, **fields)
    if layer.contrast and not layer.whitens:
        tokens.fail("`contrast` needs `whitened` or `patches`")
    if layer.threshold and layer.activation not in ("relu", "crelu"):
        tokens.fail("A threshold needs `relu` or `crelu`")
    return layer
