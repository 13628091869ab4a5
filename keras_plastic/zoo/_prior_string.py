"""The parser of architecture strings. docs/deep-priors.md has the grammar."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn

from keras_plastic._base import checks
from keras_plastic.zoo._architecture import BRANCH_BAR, OUTPUTS_PER_FILTER, POOLS, LayerSpec

BARE_KINDS = ("sqrt", "norm", "unit", "mirror")
"""The layers that are a single word."""
_KINDS = ("conv", "residual", *POOLS, "gridpool", "fourier", *BARE_KINDS)
_MAX_LAYERS = 100

# The digits are bounded, so that no input overflows or makes an error's message long.
_COUNT = "([1-9][0-9]{0,17})"
_NUMBER_OPTION = r"(bias|threshold)=([0-9]{1,6}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,2})?)"

_OPTION_WORDS: dict[str, dict[str, tuple[str, Any]]] = {
    "conv": {
        "same": ("padding", "same"),
        "valid": ("padding", "valid"),
        **{word: ("activation", word) for word in OUTPUTS_PER_FILTER},
        "centred": ("shaping", "centred"),
        "whitened": ("shaping", "whitened"),
        "patches": ("shaping", "patches"),
        "norm": ("norm", True),
        "contrast": ("contrast", True),
    },
    "residual": {"norm": ("norm", True)},
}
"""For a kind of layer, the words that may follow its sizes, and the field and value of each."""

# How many characters an error shows before the wrong token, and from its start on.
_SHOWN_BEFORE = 60
_SHOWN_AFTER = 40


def parse(text: str) -> tuple[LayerSpec, ...]:
    """Returns the layers of a string. Raises a `ValueError` that points at its first mistake."""
    tokens = _Tokens(text)
    layers = [_read_layer(tokens)]
    mirrored = layers[0].kind == "mirror"
    while tokens.current in (",", "|"):
        if len(layers) >= _MAX_LAYERS:
            tokens.fail(f"A prior has at most {_MAX_LAYERS} layers")
        if tokens.current == "|":
            layers.append(BRANCH_BAR)
            mirrored = False
        tokens.advance()
        if tokens.current == "mirror":
            if mirrored:
                tokens.fail("A branch is mirrored twice")
            mirrored = True
        layers.append(_read_layer(tokens))
    return tuple(layers)


class _Tokens:
    """A cursor over the words, commas and bars of a string.

    Attributes:
        current: The token under the cursor; empty at the end.
    """

    def __init__(self, text: str) -> None:
        self._text = re.sub(r"\s", " ", text)
        self._matches = re.finditer(r"[,|]|[^ ,|]+|\Z", self._text)
        self.advance()

    def advance(self) -> None:
        match = next(self._matches)
        self.current = match[0]
        self._start = match.start()

    def take(self, pattern: str, expected: str, options: Iterable[str] = ()) -> re.Match[str]:
        """Matches the current token against `pattern`, and moves past it."""
        match = re.fullmatch(pattern, self.current)
        if match is None:
            self.unexpected(expected, options)
        self.advance()
        return match

    def unexpected(self, expected: str, options: Iterable[str] = ()) -> NoReturn:
        """Fails with what was `expected`, and suggests the nearest of `options`."""
        token = repr(self.current)[:_SHOWN_AFTER] if self.current else "the end"
        hint = checks.suggestion(self.current, options)
        self.fail(f"Expected {expected}, and found {token}", hint)

    def fail(self, message: str, hint: str = "") -> NoReturn:
        """Raises a `ValueError` that shows the current token, underlined, in its context."""
        first = max(0, self._start - _SHOWN_BEFORE)
        context = self._text[first : self._start + _SHOWN_AFTER]
        shown = "".join(character if character.isprintable() else "?" for character in context)
        underline = "^" * min(max(1, len(self.current)), _SHOWN_AFTER)
        indent = " " * (self._start - first)
        raise ValueError(f"{message} in this architecture.{hint}\n  {shown}\n  {indent}{underline}")


def _read_layer(tokens: _Tokens) -> LayerSpec:
    kind = tokens.take("|".join(_KINDS), f"a layer ({', '.join(_KINDS)})", _KINDS)[0]
    fields = _read_sizes(tokens, kind)
    while tokens.current not in (",", "|", ""):
        field, value = _current_option(tokens, kind)
        if field in fields:
            tokens.fail(f"The {field} of a layer is given twice")
        fields[field] = value
        tokens.advance()
    layer = LayerSpec(kind, **fields)
    if layer.contrast and not layer.whitens:
        tokens.fail("`contrast` needs `whitened` or `patches`")
    if layer.threshold and layer.activation not in ("relu", "crelu"):
        tokens.fail("A threshold needs `relu` or `crelu`")
    return layer


def _read_sizes(tokens: _Tokens, kind: str) -> dict[str, Any]:
    """Reads the numbers that must follow a layer's kind, as fields of `LayerSpec`."""
    fields = {}
    if kind in ("conv", "residual", "fourier"):
        fields["filters"] = int(tokens.take(_COUNT, "a number of filters")[0])
    if kind == "conv":
        window, stride = tokens.take(
            rf"{_COUNT}[x×]\1(?:/{_COUNT})?", "a square kernel such as 3x3, or 3x3/2 with a stride"
        ).groups()
        fields["window"] = int(window)
        fields["stride"] = 1 if stride is None else int(stride)
    elif kind in POOLS:
        window, stride = tokens.take(
            rf"{_COUNT}(?:/{_COUNT})?", "a window and a stride such as 3/2"
        ).groups()
        fields["window"] = int(window)
        fields["stride"] = int(window if stride is None else stride)
    elif kind == "gridpool":
        fields["window"] = int(tokens.take(_COUNT, "the number of cells along a side")[0])
    return fields


def _current_option(tokens: _Tokens, kind: str) -> tuple[str, Any]:
    """Returns the field of `LayerSpec` that the current token sets, and its value."""
    words = _OPTION_WORDS.get(kind, {})
    options = list(words)
    if kind == "conv":
        number = re.fullmatch(_NUMBER_OPTION, tokens.current)
        if number:
            return number[1], float(number[2])
        options += ["bias=0.5", "threshold=1"]
    if tokens.current not in words:
        expected = f"a comma or one of {', '.join(options)}" if options else "a comma"
        tokens.unexpected(expected, options)
    return words[tokens.current]
