"""The trained models that come with the package. `zoo/store_trained.py` writes their files."""

import json
from collections.abc import Callable
from importlib import resources

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic.zoo._resnet import resnet18
from keras_plastic.zoo._wide_resnet import wide_resnet

TRAINED = (
    "resnet18_relu_cifar10",
    "resnet18_stable_fourier_cifar10",
    "wide_resnet_relu_cifar10",
    "wide_resnet_stable_fourier_cifar10",
    "wide_resnet_worn_cifar10",
)
_BUILDERS: dict[str, Callable[..., keras.Model]] = {
    "resnet18": resnet18,
    "wide_resnet": wide_resnet,
}


def pretrained(name: str) -> keras.Model:
    """A ResNet that was trained on CIFAR-10. Its weights come with the package.

    It takes 32×32 RGB images with pixels from 0 to 1. It puts out logits for airplane, automobile,
    bird, cat, deer, dog, frog, horse, ship and truck. Each call returns a new, uncompiled model.

    Args:
        name: "resnet18_relu_cifar10", "resnet18_stable_fourier_cifar10",
            "wide_resnet_relu_cifar10" or "wide_resnet_stable_fourier_cifar10", which are narrow
            and have about 90%. "wide_resnet_worn_cifar10" has lost plasticity on purpose, and is
            for trying `kp.diagnose`.

    Example:

    >>> model = kp.zoo.pretrained("resnet18_stable_fourier_cifar10")
    >>> model.predict(np.zeros((1, 32, 32, 3)), verbose=0).shape
    (1, 10)
    """
    checks.choice("name", name, TRAINED)
    path = resources.files("keras_plastic.zoo") / "trained" / f"{name}.npz"
    with path.open("rb") as file, np.load(file) as stored:
        arguments = json.loads(str(stored["model"]))
        model = _BUILDERS[arguments.pop("name")](**arguments)
        for key, weight in learned_weights(model).items():
            weight.assign(stored[key].astype("float32"))
    return model


def learned_weights(model: keras.Model) -> dict[str, keras.Variable]:
    """Returns the weights of all layers but the frozen prior, by their keys in a file."""
    return {
        f"{layer.name}.{weight.name}": weight
        for layer in model.layers
        if layer.trainable
        for weight in layer.weights
    }
