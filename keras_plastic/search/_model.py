"""The model of a search's trial, and its checkpoint."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import h5py
import keras
from numpy.typing import ArrayLike

from keras_plastic import formats
from keras_plastic._base import checks, file_io
from keras_plastic._base.types import Tensor
from keras_plastic._keras.embedding import checked_inputs
from keras_plastic.zoo.internal import PriorNetwork, image_shape, layers_of, text_of


@keras.saving.register_keras_serializable(package="keras_plastic")
class PriorClassifier(keras.Model):
    """A deep prior and a linear head, which put out logits: the model of a search's trial.

    Like a search, it scales uint8 images to [0, 1]. A new one whose layers take statistics from
    data needs a call of `calibrate`.

    Args:
        architecture: A name or layers, as for `kp.zoo.deep_prior`.
        input_shape: (height, width, channels).
        num_classes: The number of logits.
        seed: The seed of the prior's weights.
        kwargs: For `keras.Model`, such as `name`.

    Attributes:
        architecture: The prior's layers, as a string.
        encoder: The frozen prior, which can be handed to `kp.IncrementalClassifier`.
        head: A `Dense` layer.
    """

    def __init__(
        self,
        architecture: str,
        *,
        input_shape: Sequence[int],
        num_classes: int,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("dtype", "float32")
        super().__init__(**kwargs)
        layers = layers_of(architecture)
        shape = image_shape(input_shape)
        self.architecture = text_of(layers)
        self._network = PriorNetwork(layers, shape, checks.integer("seed", seed, minimum=0))
        self._calibrated = not any(layer.needs_calibration for layer in layers)
        self.encoder = self._network.model
        self.head = keras.layers.Dense(
            checks.integer("num_classes", num_classes), kernel_initializer="zeros", dtype="float32"
        )
        self.build((None, *shape))

    def build(self, input_shape: Sequence[int | None]) -> None:
        """Create the head's weights; the constructor has already fixed `input_shape`."""
        if not self.head.built:
            self.head.build(self.encoder.output_shape)

    def calibrate(self, images: ArrayLike) -> None:
        """Take the encoder's statistics from `images`, an unlabelled array."""
        self._network.calibrate(checked_inputs(images, self.encoder.input_shape[1:], "calibration"))
        self._calibrated = True

    def call(self, inputs: Tensor) -> Tensor:
        """Return the logits of `inputs`, a batch of images."""
        if not self._calibrated:
            raise ValueError(f"The prior '{self.architecture}' needs `model.calibrate(images)`.")
        if keras.backend.standardize_dtype(inputs.dtype) == "uint8":
            inputs = keras.ops.cast(inputs, "float32") / 255
        if len(inputs.shape) == 3:  # grey images without their axis of channels
            inputs = keras.ops.expand_dims(inputs, -1)
        return self.head(self.encoder(inputs))

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, and whether the encoder has its statistics."""
        return {
            "name": self.name,
            "trainable": self.trainable,
            "calibrated": self._calibrated,
            "architecture": self.architecture,
            "input_shape": self.encoder.input_shape[1:],
            "num_classes": self.head.units,
            "seed": self._network.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Rebuild a model from `config`, which `get_config` gave."""
        model = cls(**{key: value for key, value in config.items() if key != "calibrated"})
        model._calibrated = config["calibrated"]
        return model

    def load_weights(self, filepath: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Load a trial's checkpoint, or any file of Keras's.

        Args:
            filepath: The file.
            args, kwargs: As for `keras.Model.load_weights`.
        """
        if _is_checkpoint(Path(filepath)):
            self._load_checkpoint(Path(filepath))
        else:
            super().load_weights(filepath, *args, **kwargs)
        self._calibrated = True

    def _load_checkpoint(self, path: Path) -> None:
        with h5py.File(path) as file:
            formats.check_version("trial", dict(file.attrs), path)
            statistics = {name: value[()] for name, value in file["statistics"].items()}
            self._network.assign(int(file.attrs["seed"]), statistics)
            self.head.set_weights([file["kernel"][()], file["bias"][()]])


def save_checkpoint(model: PriorClassifier, path: Path) -> None:
    """Stores only the seed, the statistics and the head: a search's kernels would fill a disk."""
    network = model._network
    content = io.BytesIO()  # HDF5 crashes the process after a write that fails
    with h5py.File(content, "w") as file:
        file.attrs.update(formats.stamp("trial"), seed=str(network.seed))
        file["kernel"], file["bias"] = model.head.get_weights()
        statistics = file.create_group("statistics")
        for name, value in network.statistics.items():
            statistics[name] = value
    with file_io.replacing(path) as temporary:
        temporary.write_bytes(content.getvalue())


def _is_checkpoint(path: Path) -> bool:
    """Returns whether `save_checkpoint` wrote the file. Keras's weights are HDF5 files too."""
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return bool(file.attrs.get("format") == formats.stamp("trial")["format"])
