"""A trainer that outlives its call of `train`, so that the next one need not compile again."""

import dataclasses
from typing import Any

import keras

from keras_plastic._keras.internals import all_layers
from keras_plastic._keras.models import has_users_code
from keras_plastic._keras.objective import Loss
from keras_plastic._own_loop import Captures, read_by_a_step, watch_settings
from keras_plastic.methods import Method
from keras_plastic.methods.internal import unwrapped
from keras_plastic.training._plan import Plan
from keras_plastic.training._trainer import Trainer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """What a run asks of its trainer.

    Attributes:
        settings: Plain values that are compiled into its programs, such as the shapes of a batch.
        evaluated_rows: The best size for a batch of an evaluation.
        steps_are_fixed: Whether the user chose the plan's steps for each call.
    """

    model: keras.Model
    optimizer: keras.Optimizer
    methods: list[Method]
    loss: Loss
    augment: Any
    settings: Any
    plan: Plan
    evaluated_rows: int
    steps_are_fixed: bool

    def objects(self) -> list[Any]:
        """Return what must be the very same, and not only equal."""
        weights = [*self.model.variables, None, *self.model.trainable_variables]
        attached = [part for w in self.model.weights for part in (w.constraint, w.regularizer)]
        return [self.model, self.optimizer, *map(unwrapped, self.methods), *weights, *attached]


class KeptTrainer:
    """A trainer that has just been built, with all that it was built for.

    Args:
        trainer, needs: Those.
        carries_on: Whether its call had `after`. Looking through a user's own code for what it
            reads can be slow, so that waits until the user is seen to train in several calls.
    """

    def __init__(self, trainer: Trainer, needs: Needs, *, carries_on: bool) -> None:
        self.trainer = trainer
        self.needs = needs
        self._objects = needs.objects()
        self._captures: Captures | None = None
        parts = [*all_layers(needs.model), *self._objects, needs.loss, needs.augment]
        if carries_on or not has_users_code(parts):
            roots = read_by_a_step(needs.model, trainer.engine, needs.optimizer, needs.loss)
            self._captures = Captures(roots | {"augment": needs.augment})
            for method, built in zip(trainer.engine.methods, trainer.engine.built, strict=True):
                watch_settings(self._captures.watch, method, built.setting_names())

    def suits(self, needs: Needs) -> bool:
        """Return whether it computes what a new one would, and about as fast."""
        own, objects = self.needs, needs.objects()
        if self._captures is None or list(map(id, objects)) != list(map(id, self._objects)):
            return False
        if (needs.loss, needs.augment, needs.settings) != (own.loss, own.augment, own.settings):
            return False
        if needs.plan.name != own.plan.name:
            return False
        if needs.steps_are_fixed and needs.plan.steps_per_call != own.plan.steps_per_call:
            return False
        # Blocks and batches that are too small cost more calls. Those too large are padded.
        if needs.plan.steps_per_call > 2 * own.plan.steps_per_call:
            return False
        if needs.evaluated_rows > 2 * own.evaluated_rows:
            return False
        self.trainer.engine.claim_methods()
        return not self._captures.watch.changed()
