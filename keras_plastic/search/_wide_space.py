"""The space "extended": one or two convolutions and a grid, as wide as the budget allows.

A prior is the answers to a series of questions, such as "which window?". The first option of each
is its cheapest, so an answer is allowed if the prior that goes on with first options fits.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.search._space import Space
from keras_plastic.search._widening import widened, with_filters, within
from keras_plastic.zoo.internal import (
    BESIDE,
    Layer,
    branches_of,
    cost_of,
)

_NO_YES = (False, True)
_OPTIONS: dict[str, tuple[Any, ...]] = {
    "branches": (1, 2),
    "depth": (1, 2),
    "window": (1, 2, 3, 4, 5, 6, 7),
    "stride": (2, 1),
    "padding": ("valid", "same"),
    "shaping": ("", "centred", "whitened", "patches"),
    "contrast": _NO_YES,
    "activation": ("relu", "crelu", "fourier"),
    "threshold": (0.0, 0.1, 0.25, 0.5, 1.0, 1.5),
    "filters": (8, 16, 32),
    "pool": ((3, 2), (2, 2)),
    "pool kind": ("avgpool", "maxpool"),
    "sqrt": _NO_YES,
    "cells": (1, 2, 3, 4, 5, 6, 7, 8),
    "mirror": _NO_YES,
    "fourier": _NO_YES,
}
_ORDERED = ("window", "threshold", "filters", "cells")
_FEWEST_FILTERS = 8
_GROWTH, _CHANCE_OF_GROWTH = [("branches", 2), ("depth", 2), ("fourier", True)], 0.25


class _Question(NamedTuple):
    """`stage` is 1 or 2 for a convolution and its pooling, and 0 for the rest of a branch."""

    branch: int
    stage: int
    name: str


_Ask: TypeAlias = Callable[[_Question, Sequence[Any]], Any]


@dataclasses.dataclass(frozen=True)
class _Point:
    answers: tuple[tuple[_Question, Any], ...]
    place: _Question | None
    layers: tuple[Layer, ...] = ()

    @property
    def finished(self) -> bool:
        return self.place is None

    @property
    def branches(self) -> int:
        return int(self.answers[0][1]) if self.answers else 1

    @property
    def depth(self) -> int:
        """Of the branch in hand, once that is known."""
        key = _Question(self.place.branch if self.place else 0, 0, "depth")
        return int(dict(self.answers).get(key, 0))

    @property
    def state(self) -> Hashable:
        """With the answers that decide which questions follow."""
        stage = self.place[:2] if self.place else None
        own = {question.name: value for question, value in self.answers if question[:2] == stage}
        kinds = own.get("shaping"), own.get("activation") == "fourier"
        return self.place, self.branches, self.depth, kinds


class WideSpace(Space[_Point]):
    def __init__(self, *settings: Any) -> None:
        super().__init__(*settings)
        self.actions = [(name, value) for name, values in _OPTIONS.items() for value in values]
        self._draft = functools.lru_cache(4096)(self._drafted)
        self.start = _Point((), _Question(0, 0, "branches"))
        for self._fewest in range(_FEWEST_FILTERS, 0, -1):
            if self.allowed(self.start):
                return
            self._draft.cache_clear()
        self._refuse_budget()

    def allowed(self, point: _Point) -> list[int]:
        assert point.place
        return [
            self.actions.index((point.place.name, value))
            for value in self._draft(point.answers)[1]
            if self._draft((*point.answers, (point.place, value)))[2]
        ]

    def after(self, point: _Point, action: int) -> _Point:
        assert point.place
        answers = (*point.answers, (point.place, self.actions[action][1]))
        question, _, layers = self._draft(answers)
        if question:
            return _Point(answers, question)
        return _Point(answers, None, widened(layers, self._shape, self._features, self._flops))

    def path(self, layers: Sequence[Layer]) -> Iterator[tuple[_Point, int]]:
        point, answers = self.start, _answers_of(layers)
        while point.place:
            action = self.actions.index((point.place.name, answers[point.place]))
            yield point, action
            point = self.after(point, action)

    def traits(self, point: _Point, action: int) -> dict[Hashable, float]:
        """An answer counts wherever it is given, and again for its role. A size has a trait for
        each size that it reaches, so neighbours differ in one."""
        assert point.place
        name, value = self.actions[action]
        own = [v for v in _OPTIONS[name][1:] if v <= value] if name in _ORDERED else [value]
        roles = [None, (point.depth, point.place.stage)]
        return {(role, name, v): 1 / point.branches for role in roles for v in own}

    def any_of(self, actions: Array, random: np.random.RandomState) -> int:
        """With even chances, seven priors in eight would have a second part."""
        if len(actions) == 2 and self.actions[actions[1]] in _GROWTH:
            return int(actions[int(random.random_sample() < _CHANCE_OF_GROWTH)])
        return super().any_of(actions, random)

    def _drafted(
        self, answers: tuple[tuple[_Question, Any], ...]
    ) -> tuple[_Question | None, Sequence[Any], list[Layer]]:
        """(the next question, its options, the cheapest prior from here on if that fits)."""
        given, open_questions = dict(answers), []

        def ask(question: _Question, options: Sequence[Any]) -> Any:
            if question not in given:
                open_questions.append((question, options))
            return given.get(question, options[0])

        count, layers = ask(_Question(0, 0, "branches"), _OPTIONS["branches"]), list[Layer]()
        try:
            for number in range(count):
                branch = self._branch(number, ask) + [Layer("unit")] * (count > 1)
                branch = with_filters(branch, self._shape, self._fewest)
                if not within(branch, self._shape, self._features // count, self._flops / count):
                    return None, (), []
                layers += [BESIDE, *branch]
        except ValueError:  # a window is larger than what is left of the image
            return None, (), []
        question, options = open_questions[0] if open_questions else (None, ())
        return question, options, layers[1:]

    def _branch(self, number: int, ask: _Ask) -> list[Layer]:
        def answer(stage: int, name: str, keep: Callable[[Any], bool] = lambda _: True) -> Any:
            options = [*filter(keep, _OPTIONS[name])] or _OPTIONS[name][:1]
            return ask(_Question(number, stage, name), options)

        depth = answer(0, "depth", lambda depth: depth <= self._depth)
        layers = [self._convolution(functools.partial(answer, 1), first=True)]
        if depth == 2:
            layers[0] = dataclasses.replace(layers[0], filters=answer(1, "filters"))
            window, stride = answer(1, "pool")
            layers.append(Layer(answer(1, "pool kind"), window=window, stride=stride))
            layers += [Layer("sqrt")] * answer(1, "sqrt")
            layers.append(self._convolution(functools.partial(answer, 2), first=False))
        side = min(cost_of(layers, self._shape).shape[:2])
        layers.append(Layer("gridpool", window=answer(0, "cells", lambda n: 2 <= n <= side)))
        layers += [Layer(kind) for kind in ("sqrt", "mirror") if answer(0, kind)]
        return layers + [Layer("fourier", 1)] * (self._calibrate and answer(0, "fourier"))

    def _convolution(self, answer: Callable[..., Any], *, first: bool) -> Layer:
        """A second one has no `whitened` filters, whose calibration would take most of a trial."""
        smallest, largest = (2, min(self._shape[:2])) if first else (1, 3)
        shapings = ["", "centred", *["whitened", "patches"][not first :] * self._calibrate]
        window = answer("window", lambda side: smallest <= side <= largest)
        stride = answer("stride") if first else 1
        padding = answer("padding") if window > 1 else "valid"
        layer = Layer("conv", 1, window, stride, padding, answer("activation"))
        layer = dataclasses.replace(layer, shaping=answer("shaping", shapings.__contains__))
        contrast, highest = layer.whitens and answer("contrast"), 1.5 if layer.whitens else 0.25
        rectifies = layer.activation != "fourier"
        threshold = answer("threshold", lambda value: value <= highest) if rectifies else 0.0
        return dataclasses.replace(layer, contrast=contrast, threshold=threshold)


def _answers_of(layers: Sequence[Layer]) -> dict[_Question, Any]:
    branches = [[*branch.values()] for branch in branches_of(layers)]
    answers: dict[_Question, Any] = {_Question(0, 0, "branches"): len(branches)}
    for number, branch in enumerate(branches):
        kinds, convolutions = [layer.kind for layer in branch], [c for c in branch if c.depth]
        top = kinds.index("gridpool")
        stages: list[dict[str, Any]] = [{"depth": len(convolutions), "cells": branch[top].window}]
        stages[0] |= {kind: kind in kinds[top:] for kind in ("sqrt", "mirror", "fourier")}
        stages += map(dataclasses.asdict, convolutions)
        stages[1] |= {"pool": (branch[1].window, branch[1].stride), "pool kind": kinds[1]}
        stages[1]["sqrt"] = "sqrt" in kinds[:top]
        for stage, values in enumerate(stages):
            answers |= {_Question(number, stage, name): value for name, value in values.items()}
    return answers
