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
        seed: Of the prior's weights.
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
        super().__init__(**{"dtype": "float32", **kwargs})
        layers, shape = layers_of(architecture), image_shape(input_shape)
        self.architecture = text_of(layers)
        self._network = PriorNetwork(layers, shape, checks.integer("seed", seed, minimum=0))
        self._ready = not any(layer.calibrated for layer in layers)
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
        self._ready = True

    def call(self, inputs: Tensor) -> Tensor:
        """The logits of `inputs`, a batch of images."""
        if not self._ready:
            raise ValueError(f"The prior '{self.architecture}' needs `model.calibrate(images)`.")
        if keras.backend.standardize_dtype(inputs.dtype) == "uint8":
            inputs = keras.ops.cast(inputs, "float32") / 255
        if len(inputs.shape) == 3:
            inputs = keras.ops.expand_dims(inputs, -1)
        return self.head(self.encoder(inputs))

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, and whether the encoder has its statistics."""
        own = {"architecture": self.architecture, "input_shape": self.encoder.input_shape[1:]}
        own |= {"num_classes": self.head.units, "seed": self._network.seed}
        return {"name": self.name, "trainable": self.trainable, "calibrated": self._ready, **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Rebuild a model from `config`, which `get_config` gave."""
        model = cls(**{key: value for key, value in config.items() if key != "calibrated"})
        model._ready = config["calibrated"]
        return model

    def _save_trial(self, path: Path) -> None:
        """Only the seed, the statistics and the head: a search's kernels would fill a disk."""
        content = io.BytesIO()  # HDF5 crashes the process after a write that fails
        with h5py.File(content, "w") as file:
            file.attrs.update(formats.stamp("trial"), seed=str(self._network.seed))
            file["kernel"], file["bias"] = self.head.get_weights()
            statistics = file.create_group("statistics")
            for name, value in self._network.statistics.items():
                statistics[name] = value
        with file_io.replacing(path) as temporary:
            temporary.write_bytes(content.getvalue())

    def load_weights(self, filepath: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Load a trial's checkpoint, or any file of Keras's.

        Args:
            filepath: The file.
            args, kwargs: As for `keras.Model.load_weights`.
        """
        if not (h5py.is_hdf5(filepath) and self._load_trial(Path(filepath))):
            super().load_weights(filepath, *args, **kwargs)
        self._ready = True

    def _load_trial(self, path: Path) -> bool:
        with h5py.File(path) as file:
            if file.attrs.get("format") != formats.stamp("trial")["format"]:
                return False
            formats.check_version("trial", dict(file.attrs), path)
            statistics = {name: value[()] for name, value in file["statistics"].items()}
            self._network.assign(int(file.attrs["seed"]), statistics)
            self.head.set_weights([file["kernel"][()], file["bias"][()]])
        return True
