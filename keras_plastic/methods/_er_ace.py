import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.methods._classes import MASKED, check_mean_loss, class_count, present
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._replay import Replay


@keras.saving.register_keras_serializable(package="keras_plastic")
class ERACE(Replay):
    """ER-ACE: replay in which a new batch cannot push down the earlier classes that it lacks.

    Their logits are masked in the loss of that batch. The replayed batch has all the logits, so
    only it sets old classes against new ones. It needs no task boundaries.

    Its authors also give the model a cosine head, which in the zoo is `head="cosine"`.

    Args:
        capacity, batch_size: As in `Replay`.

    Example:

    >>> kp.methods.ERACE(200)
    ERACE(capacity=200, batch_size=None)

    Reference: Caccia et al., "New Insights on Reducing Abrupt Representation Change in Online
    Continual Learning".
    """

    needs_classes = True

    def build(self, setup: Setup) -> None:
        super().build(setup)
        self._count = class_count(setup, self)
        self._loss = setup.loss
        self._loss_is_sum = setup.loss_is_sum
        self._seen = self.state(ops.zeros(self._count))

    def loss(self, step: Step) -> Tensor:
        check_mean_loss(self._loss_is_sum(), self)
        absent = self._seen > present(step.all_y, step.all_sample_weight, self._count)
        logits = keras.tree.map_structure(lambda z: ops.where(absent, MASKED, z), step.outputs)
        masked = ops.mean(self._loss(step.y, logits, step.sample_weight))
        return masked - step.loss + super().loss(step)

    def after_step(self, step: Step) -> None:
        super().after_step(step)
        classes = present(step.y, step.sample_weight, self._count)
        self._seen.assign(ops.maximum(self._seen, classes))
