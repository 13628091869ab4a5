"""Pixels, random encoders and trained ones: the deep-prior paper's table 1."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "fashion_mnist"),
    "epochs": (5, 5, 30),
    "seeds": (2, 3, 10),
}


def prior_baselines(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    import keras

    import keras_plastic as kp

    def on_pixels(seed: int) -> Any:
        pixels = keras.Sequential([keras.Input(data.loaded.input_shape), keras.layers.Flatten()])
        return data.accuracy(pixels, kp.incremental.SoftmaxHead(seed=seed))

    def variants(label: str, prior: str) -> dict[str, Any]:
        return {
            f"Random {label}": lambda seed: data.accuracy(
                data.encoder(prior, seed), kp.incremental.SoftmaxHead(seed=seed)
            ),
            f"Random {label}, exact head": lambda seed: data.accuracy(data.encoder(prior, seed)),
            f"Trained {label}": lambda seed: data.trained_accuracy(prior, seed, size.epochs),
        }

    priors = variants("LeNet", "lenet") | variants("CNN-2L", "cnn_2l")
    return {
        "seeds": size.seeds,
        "stream": "one task of all classes",
        "model": "a linear head on pixels, lenet or cnn_2l",
        "optimizer": f"adam; {size.epochs} epochs where every weight is trained",
        "variants": {"Linear": on_pixels} | priors,
    }


if __name__ == "__main__":
    run_recipe(globals())
