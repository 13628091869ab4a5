from collections.abc import Sequence

import keras

from keras_plastic._base import checks
from keras_plastic.zoo._parts import Activation, Parts, Regularizers, any_input


def mlp(
    *,
    input_shape: Sequence[int] = (28, 28, 1),
    num_classes: int = 10,
    width: int = 256,
    depth: int = 3,
    activation: Activation = "relu",
    normalization: str | None = None,
    head: str = "linear",
    regularizer: Regularizers = None,
    seed: int | None = None,
) -> keras.Model:
    """A multi-layer perceptron on the flattened input.

    Args:
        input_shape: The shape of one example.
        num_classes: The number of logits.
        width: Outputs of each hidden layer. A concatenating activation gets half as many units.
        depth: Hidden layers; 0 gives a linear model.
        activation: "relu", "leaky_relu" (slope 0.2), "sin", "linear", "crelu", "fourier",
            "running_fourier" or "stable_fourier" (both also cap the hidden kernels),
            "shallow_fourier" (Fourier in the first layer, ReLU after it), "interval_dropout", the
            name of another Keras activation, or a layer such as `AlphaLinear(0.5)`, which is copied
            for each use.
        normalization: None or "none", "batch", "layer" or "linearized_layer", before each
            activation.
        head: "linear", or "cosine", whose logits are 10 × the cosine between the features and each
            class's weights. That is the head of ER-ACE's authors.
        regularizer: One or a list, as for `kp.regularizers.attach`.
        seed: Fixes the initial weights on a given backend. None draws from Keras's global seed.

    Example:

    >>> kp.zoo.mlp(input_shape=(8,), width=4, depth=1, activation="fourier").count_params()
    68
    """
    width = checks.integer("width", width)
    depth = checks.integer("depth", depth, minimum=0)
    parts = Parts(activation, normalization, seed)
    inputs = any_input(input_shape)
    x = keras.layers.Flatten("channels_last", name="flatten")(inputs)
    for index in range(depth):
        name = f"hidden{index + 1}"
        first = index == 0
        x = parts.dense(x, parts.units(width, first=first), name)
        x = parts.activate(parts.normalize(x, name), name, first=first)
    return parts.classifier(
        inputs, x, num_classes=num_classes, head=head, regularizer=regularizer, name="mlp"
    )
