"""A prior's reward: the validation accuracy of a linear head on its embeddings."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import label_vector, scaled
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic._keras.embedding import checked_inputs, embeddings, stacked
from keras_plastic.data import Split, from_arrays
from keras_plastic.data.internal import stored_inputs, stratified_order
from keras_plastic.incremental.internal import Training, ridge_from_examples, zeros
from keras_plastic.search._folder import LOSS
from keras_plastic.search._model import PriorClassifier
from keras_plastic.zoo.internal import image_shape

_RIDGE_EXAMPLES = 4000
_FEWEST_IN_A_SHARE = 200
_HASHED_IMAGES = 256
"""About so many of a split's images go into the checksum of the data."""


class LabelledImages(NamedTuple):
    """Images in their stored type, and their class indices."""

    images: Array
    labels: Array


class Reward:
    """Chooses the examples that every trial gets, and scores a prior on them.

    The arguments are those of `DeepPriorHyperModel`, whose `reward` is `kind` here.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        *,
        kind: str,
        examples: int | None,
        epochs: int,
        seed: int,
    ) -> None:
        self.input_shape = image_shape(input_shape)
        self.num_classes = checks.integer("num_classes", num_classes, minimum=2)
        self._kind = checks.choice("reward", kind, ["ridge", "adam"])
        self._examples: int | None = None  # all of them
        if examples is not None:
            self._examples = checks.integer("examples", examples, minimum=2)
        elif kind == "ridge":
            self._examples = _RIDGE_EXAMPLES
        self._training = Training(epochs=checks.integer("epochs", epochs))
        self.seed = checks.integer("seed", seed, minimum=0)

    def subsamples(
        self, x: ArrayLike, y: ArrayLike, validation: Any
    ) -> tuple[LabelledImages, LabelledImages]:
        """Returns the examples to train on and to validate on.

        `validation` is (x, y), a share to hold out, or None, as for `kp.data.from_arrays`.
        """
        labels = label_vector(y, "train")
        if labels.dtype.kind == "U" and len(labels):
            raise ValueError(
                "A hypermodel needs class indices; `kp.search.run` also takes names. "
                f"Received the label {labels[0].item()!r}."
            )
        names = [str(label) for label in range(self.num_classes)]
        data = from_arrays(x, y, validation=validation, class_names=names)
        if not len(data.validation):
            raise ValueError("There are too few examples to hold any out. Give `validation_data`.")
        train = self._subsample(data.train, "train")
        if train.labels.min() == train.labels.max():
            raise ValueError(
                f"A search needs two classes or more, and the {len(train.labels)} examples to "
                f"train on all have the label {train.labels[0]}."
            )
        return train, self._subsample(data.validation, "validation")

    def _subsample(self, split: Split, name: str) -> LabelledImages:
        rows = np.sort(stratified_order(split.labels, self.seed, "search")[: self._examples])
        images = checked_inputs(stored_inputs(split, rows), self.input_shape, name)
        return LabelledImages(images, split.labels[rows])

    def share_of(self, examples: LabelledImages, share: float) -> LabelledImages:
        """Returns that share of each class, or more if it would be very few."""
        count = math.ceil(share * len(examples.labels))
        count = max(count, _FEWEST_IN_A_SHARE, 2 * self.num_classes)
        rows = np.sort(stratified_order(examples.labels, self.seed, "share")[:count])
        return LabelledImages(examples.images[rows], examples.labels[rows])

    def settings(self, train: LabelledImages, validation: LabelledImages) -> dict[str, Any]:
        """Returns all that decides a prior's reward, as a search folder stores it."""
        checksum = hashlib.sha256()
        for images, labels in (train, validation):
            step = max(1, len(images) // _HASHED_IMAGES)
            checksum.update(np.ascontiguousarray(images[::step]).data)
            checksum.update(labels.tobytes())
        return {
            "reward": self._kind,
            "examples": self._examples,
            "weight_seed": self.seed,
            "epochs": self._training.epochs,
            "num_classes": self.num_classes,
            "data": checksum.hexdigest()[:16],
        }

    def fit_and_score(
        self, model: PriorClassifier, train: LabelledImages, validation: LabelledImages
    ) -> dict[str, float]:
        """Fits the model's head, and returns its validation accuracy and loss."""
        # Both splits are embedded in one pass, since each pass compiles the prior.
        images = np.concatenate([scaled(train.images), scaled(validation.images)])
        embedded = stacked(embeddings(model.encoder, images), len(images))
        train_z, validation_z = np.split(embedded, [len(train.labels)])
        if self._kind == "ridge":
            ridge = ridge_from_examples(train_z, train.labels, self.num_classes, overwrite=True)
            head = ridge.linear()
        else:
            start = zeros(train_z.shape[1], np.arange(self.num_classes))
            head = self._training.fit(start, train_z, train.labels, generator(self.seed, "reward"))
        model.head.set_weights([head.kernel, head.bias])

        logits = head.logits(validation_z).astype(float)
        true_logits = logits[np.arange(len(logits)), validation.labels]
        cross_entropy = np.mean(np.logaddexp.reduce(logits, axis=1) - true_logits)
        accuracy = np.mean(logits.argmax(axis=1) == validation.labels)
        return {"val_accuracy": float(accuracy), LOSS: float(cross_entropy)}
