"""`pseudo_examples()`."""

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import finite_examples
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Tensor
from keras_plastic._engine import Batch, Observed, backend_for
from keras_plastic._keras.logits import Logits
from keras_plastic._keras.models import check_built, input_dtype
from keras_plastic.regularizers.internal import plain_model

_BATCH_SIZE = 256
_STEPS = 20


def pseudo_examples(
    model: keras.Model, x: ArrayLike, *, distance: float = 0.2, seed: int = 0
) -> tuple[Array, Array]:
    """Return (inputs, labels) that stand in for the old data of a classifier, when that is gone.

    Each of `x` is given one of the model's classes, and is moved towards it by 20 steps along the
    gradient's sign. Call it before `add_classes`, on the new data, and train on both.

    Args:
        model: A classifier with one float input, and an output for each class. It is not changed.
        x: Examples as the model takes them. The results stay within their range of values.
        distance: The most that a value may move, as a share of that range.
        seed: Fixes which example gets which class. Each class gets equally many.

    Example:

    >>> x, model = kp.data.load().train.arrays(slice(20))[0], kp.zoo.mlp(num_classes=4, seed=0)
    >>> x, y = kp.pseudo_examples(model, x)
    >>> np.bincount(y).tolist(), np.array_equal(np.argmax(model(x), axis=1), y)
    ([5, 5, 5, 5], True)
    """
    check_built(model, "making examples")
    model = plain_model(model)
    distance = checks.number("distance", distance, maximum=1)
    if "float" not in input_dtype(model):
        raise ValueError(f"Only float inputs can be moved. The model takes {input_dtype(model)}.")
    start = finite_examples(x, "given").astype("float32")
    logits = Logits(model)
    shapes = [tuple(z.shape[1:]) for z in keras.tree.flatten(logits(start[:1], training=False)[1])]
    if len(shapes) > 1 or len(shapes[0]) != 1 or shapes[0][0] < 2:
        raise ValueError(f"The model needs one output, with a column for each class, not {shapes}.")
    random = generator(checks.integer("seed", seed, minimum=0), "pseudo-examples")
    labels = random.permutation(np.arange(len(start), dtype="int32") % shapes[0][0])
    low, high = start.min(), start.max()
    backend = backend_for(model)

    def moved(rows: slice) -> Array:
        """Return those examples, moved towards their labels."""
        inputs = keras.Variable(start[rows], autocast=False)
        backend.variables = [*model.variables, *model.metrics_variables, inputs]

        def loss(_: Batch) -> tuple[Tensor, Observed]:
            (z,) = keras.tree.flatten(logits(inputs.value + 0, training=False)[1])
            losses = ops.sparse_categorical_crossentropy(labels[rows], z, from_logits=True)
            return ops.sum(losses), Observed([], [])

        for _step in range(_STEPS):
            (gradient,), _ = backend.gradients(loss, Batch(None), [inputs])
            step = float(distance * (high - low) / _STEPS) * ops.sign(gradient)
            inputs.assign(ops.clip(inputs - step, low, high))
        return np.array(inputs.numpy())

    parts = [
        moved(slice(first, first + _BATCH_SIZE)) for first in range(0, len(start), _BATCH_SIZE)
    ]
    return np.concatenate(parts), labels
