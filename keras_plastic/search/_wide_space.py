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
from keras_plastic.search._space import Budget, Space
from keras_plastic.search._widening import is_within, widened, with_filters
from keras_plastic.zoo.internal import LayerSpec, branches_of, cost_of, join_branches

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
    "pool": ((3, 2), (2, 2)),  # window and stride
    "pool kind": ("avgpool", "maxpool"),
    "sqrt": _NO_YES,
    "cells": (1, 2, 3, 4, 5, 6, 7, 8),
    "mirror": _NO_YES,
    "fourier": _NO_YES,
}
"""The answers to each question, the cheapest first."""
_SIZES = ("window", "threshold", "filters", "cells")
"""The questions whose neighbouring answers are alike."""
_SECOND_PARTS = [("branches", 2), ("depth", 2), ("fourier", True)]
_CHANCE_OF_A_SECOND_PART = 0.25
_FEWEST_FILTERS = 8
"""A prior must fit with so many in its last convolution, unless the budget allows none that do."""
_MAX_THRESHOLD_UNWHITENED = 0.25
_CACHED_DRAFTS = 4096

# The stages of a branch. That of the first convolution includes the pooling after it.
_WHOLE_BRANCH = 0
_FIRST_CONV = 1
_SECOND_CONV = 2


class _Question(NamedTuple):
    """A key of `_OPTIONS`, asked about one stage of one branch."""

    branch: int
    stage: int
    name: str


_FIRST_QUESTION = _Question(branch=0, stage=_WHOLE_BRANCH, name="branches")
_Answers: TypeAlias = tuple[tuple[_Question, Any], ...]


@dataclasses.dataclass(frozen=True)
class WidePoint:
    """A `Point` of the `WideSpace`: the answers so far.

    Attributes:
        place: The next question; None once all are answered.
    """

    answers: _Answers
    place: _Question | None
    layers: tuple[LayerSpec, ...] = ()

    @property
    def finished(self) -> bool:
        return self.place is None

    @property
    def branches(self) -> int:
        """The number of branches; 1 until that is answered."""
        return int(dict(self.answers).get(_FIRST_QUESTION, 1))

    @property
    def depth(self) -> int:
        """The number of convolutions in the branch in hand; 0 until that is answered."""
        branch = 0 if self.place is None else self.place.branch
        return int(dict(self.answers).get(_Question(branch, _WHOLE_BRANCH, "depth"), 0))

    @property
    def state(self) -> Hashable:
        """The next question, and the answers that decide which questions follow it."""
        if self.place is None:
            return None
        answers = dict(self.answers)
        shaping = answers.get(self.place._replace(name="shaping"))
        is_fourier = answers.get(self.place._replace(name="activation")) == "fourier"
        return self.place, self.branches, self.depth, shaping, is_fourier


class _Draft(NamedTuple):
    """The cheapest prior that agrees with some answers, and the first question that they leave."""

    layers: tuple[LayerSpec, ...]
    question: _Question | None
    options: Sequence[Any]


class _Questionnaire:
    """Gives the answers that it has, and the cheapest option to every other question.

    Attributes:
        question, options: The first question that it had no answer to, if any, and its options.
    """

    def __init__(self, answers: _Answers) -> None:
        self._answers = dict(answers)
        self.question: _Question | None = None
        self.options: Sequence[Any] = ()

    def ask(
        self, branch: int, stage: int, name: str, *, only: Callable[[Any], bool] | None = None
    ) -> Any:
        """Returns the answer. `only` narrows the options; if it leaves none, the cheapest stays."""
        question = _Question(branch, stage, name)
        if question in self._answers:
            return self._answers[question]
        options = [option for option in _OPTIONS[name] if only is None or only(option)]
        if not options:
            options = [_OPTIONS[name][0]]
        if self.question is None:
            self.question = question
            self.options = options
        return options[0]


class WideSpace(Space[WidePoint]):
    """A space whose actions are pairs of a question's name and an answer."""

    def __init__(self, name: str, budget: Budget) -> None:
        super().__init__(name, budget)
        self.actions = [(name, value) for name, values in _OPTIONS.items() for value in values]
        self.start = WidePoint(answers=(), place=_FIRST_QUESTION)
        self._fewest_filters = _FEWEST_FILTERS
        while self._cheapest_draft(()) is None:
            self._fewest_filters -= 1
            if self._fewest_filters == 0:
                budget.refuse()
        self._draft = functools.lru_cache(_CACHED_DRAFTS)(self._cheapest_draft)

    def allowed(self, point: WidePoint) -> list[int]:
        draft = self._draft(point.answers)
        assert draft is not None
        assert point.place is not None
        return [
            self.actions.index((point.place.name, value))
            for value in draft.options
            if self._draft((*point.answers, (point.place, value))) is not None
        ]

    def after(self, point: WidePoint, action: int) -> WidePoint:
        """Returns the point that an allowed action leads to. The last one also widens the prior."""
        assert point.place is not None
        _, value = self.actions[action]
        answers = (*point.answers, (point.place, value))
        draft = self._draft(answers)
        assert draft is not None
        if draft.question is not None:
            return WidePoint(answers, place=draft.question)
        layers = widened(
            draft.layers,
            self.budget.input_shape,
            max_features=self.budget.max_features,
            max_flops=self.budget.flops_limit,
        )
        return WidePoint(answers, place=None, layers=layers)

    def path(self, layers: Sequence[LayerSpec]) -> Iterator[tuple[WidePoint, int]]:
        answers = _answers_of(layers)
        point = self.start
        while point.place is not None:
            action = self.actions.index((point.place.name, answers[point.place]))
            yield point, action
            point = self.after(point, action)

    def traits(self, point: WidePoint, action: int) -> dict[Hashable, float]:
        """Returns a trait for the answer wherever it is given, and another for it in its role.

        A size has a trait for each size that it reaches, so neighbours differ in one.
        """
        assert point.place is not None
        name, answer = self.actions[action]
        if name in _SIZES:
            values = [size for size in _OPTIONS[name][1:] if size <= answer]
        else:
            values = [answer]
        roles = [None, (point.depth, point.place.stage)]
        amount = 1 / point.branches
        return {(role, name, value): amount for role in roles for value in values}

    def random_action(self, actions: Array, random: np.random.RandomState) -> int:
        """Draws a second part seldom. With even chances, seven priors in eight would have one."""
        if len(actions) == 2 and self.actions[actions[1]] in _SECOND_PARTS:
            grows = random.random_sample() < _CHANCE_OF_A_SECOND_PART
            return int(actions[1] if grows else actions[0])
        return super().random_action(actions, random)

    def _cheapest_draft(self, answers: _Answers) -> _Draft | None:
        """Returns the cheapest prior with these answers, or None if even that does not fit."""
        shape = self.budget.input_shape
        questionnaire = _Questionnaire(answers)
        count = questionnaire.ask(*_FIRST_QUESTION)
        branches = []
        for number in range(count):
            try:
                branch = self._branch(questionnaire, number)
                if count > 1:  # so that the branches weigh alike
                    branch.append(LayerSpec("unit"))
                branch = with_filters(branch, shape, self._fewest_filters)
                fits = is_within(
                    branch,
                    shape,
                    max_features=self.budget.max_features // count,
                    max_flops=self.budget.flops_limit / count,
                )
            except ValueError:  # a window is larger than what is left of the image
                return None
            if not fits:
                return None
            branches.append(branch)
        return _Draft(join_branches(branches), questionnaire.question, questionnaire.options)

    def _branch(self, questionnaire: _Questionnaire, number: int) -> list[LayerSpec]:
        """Asks for the layers of one branch. `with_filters` sets the sizes that are left at 1."""
        ask = functools.partial(questionnaire.ask, number)
        depth = ask(_WHOLE_BRANCH, "depth", only=lambda depth: depth <= self.budget.max_depth)
        layers = [self._convolution(questionnaire, number, _FIRST_CONV)]
        if depth == 2:
            layers[0] = dataclasses.replace(layers[0], filters=ask(_FIRST_CONV, "filters"))
            window, stride = ask(_FIRST_CONV, "pool")
            layers.append(LayerSpec(ask(_FIRST_CONV, "pool kind"), window=window, stride=stride))
            if ask(_FIRST_CONV, "sqrt"):
                layers.append(LayerSpec("sqrt"))
            layers.append(self._convolution(questionnaire, number, _SECOND_CONV))
        side = min(cost_of(layers, self.budget.input_shape).shape[:2])
        cells = ask(_WHOLE_BRANCH, "cells", only=lambda cells: 2 <= cells <= side)
        layers.append(LayerSpec("gridpool", window=cells))
        if ask(_WHOLE_BRANCH, "sqrt"):
            layers.append(LayerSpec("sqrt"))
        if ask(_WHOLE_BRANCH, "mirror"):
            layers.append(LayerSpec("mirror"))
        if self.budget.calibrate and ask(_WHOLE_BRANCH, "fourier"):
            layers.append(LayerSpec("fourier", filters=1))
        return layers

    def _convolution(self, questionnaire: _Questionnaire, branch: int, stage: int) -> LayerSpec:
        """Asks for one convolution, apart from its number of filters."""
        ask = functools.partial(questionnaire.ask, branch, stage)
        if stage == _FIRST_CONV:
            side = min(self.budget.input_shape[:2])
            window = ask("window", only=lambda window: 2 <= window <= side)
            stride = ask("stride")
            calibrated_shapings = ["whitened", "patches"]
        else:
            window = ask("window", only=lambda window: window <= 3)
            stride = 1
            calibrated_shapings = ["patches"]  # calibrating "whitened" would take most of a trial
        padding = ask("padding") if window > 1 else "valid"
        activation = ask("activation")
        shapings = ["", "centred"]
        if self.budget.calibrate:
            shapings += calibrated_shapings
        conv = LayerSpec(
            "conv",
            filters=1,
            window=window,
            stride=stride,
            padding=padding,
            activation=activation,
            shaping=ask("shaping", only=lambda shaping: shaping in shapings),
        )
        contrast = ask("contrast") if conv.whitens else False
        if activation == "fourier":
            threshold = 0.0
        elif conv.whitens:
            threshold = ask("threshold")
        else:
            threshold = ask("threshold", only=lambda value: value <= _MAX_THRESHOLD_UNWHITENED)
        return dataclasses.replace(conv, contrast=contrast, threshold=threshold)


def _answers_of(layers: Sequence[LayerSpec]) -> dict[_Question, Any]:
    """Returns the answers that give a prior of this space, and some that it is never asked for."""
    branches = branches_of(layers)
    answers: dict[_Question, Any] = {_FIRST_QUESTION: len(branches)}
    for number, branch in enumerate(branches):
        for stage, by_name in _answers_by_stage(list(branch.values())).items():
            for name, value in by_name.items():
                answers[_Question(number, stage, name)] = value
    return answers


def _answers_by_stage(branch: list[LayerSpec]) -> dict[int, dict[str, Any]]:
    kinds = [layer.kind for layer in branch]
    grid = kinds.index("gridpool")
    convolutions = [layer for layer in branch if layer.kind == "conv"]
    stages: dict[int, dict[str, Any]] = {
        _WHOLE_BRANCH: {
            "depth": len(convolutions),
            "cells": branch[grid].window,
            "sqrt": "sqrt" in kinds[grid:],
            "mirror": "mirror" in kinds[grid:],
            "fourier": "fourier" in kinds[grid:],
        },
        # The questions about a convolution are named after its fields.
        _FIRST_CONV: dataclasses.asdict(convolutions[0]),
    }
    if len(convolutions) == 2:
        pool = branch[1]
        stages[_FIRST_CONV]["pool"] = (pool.window, pool.stride)
        stages[_FIRST_CONV]["pool kind"] = pool.kind
        stages[_FIRST_CONV]["sqrt"] = "sqrt" in kinds[:grid]
        stages[_SECOND_CONV] = dataclasses.asdict(convolutions[1])
    return stages
