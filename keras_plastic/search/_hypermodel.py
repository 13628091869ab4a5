import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np
from numpy.typing import ArrayLike

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import label_vector, scaled
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array
from keras_plastic._keras.embedding import checked_inputs, embeddings, stacked
from keras_plastic.data import Split, from_arrays
from keras_plastic.data.internal import stratified_order
from keras_plastic.incremental.internal import Training, ridge_from_examples, zeros
from keras_plastic.search import _folder
from keras_plastic.search._faults import stopping_for_faults
from keras_plastic.search._model import PriorClassifier
from keras_plastic.search._oracle import random_architecture
from keras_plastic.zoo.internal import image_shape

_RIDGE_EXAMPLES = 4000
_LAST_DRAW = 999_999
_FEWEST_IN_A_SHARE = 200


class DeepPriorHyperModel(keras_tuner.HyperModel):
    """Builds the prior that a trial names, fits a linear head, and reports "val_accuracy".

    Under one of Keras Tuner's own oracles, the hyperparameter is "draw": the number of a random
    prior from `DeepPriorOracle`'s default space and budget.

    Args:
        input_shape: (height, width, channels).
        num_classes: Labels are indices below this, or one-hot rows.
        reward: "ridge" is the exact head, in closed form. "adam" is the paper's: a softmax layer,
            Adam at 1e-3, batches of 128.
        examples: The most to train on, and the most to validate on; the same for every trial, or
            the "share" of them that it names. By default 4,000 for "ridge" and all for "adam".
            Their embeddings are held in memory.
        epochs: For "adam".
        seed: Of the priors' weights, the subsample and the batches.

    See `DeepPriorOracle` for an example.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        *,
        reward: str = "ridge",
        examples: int | None = None,
        epochs: int = 30,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self._shape = image_shape(input_shape)
        self._num_classes = checks.integer("num_classes", num_classes, minimum=2)
        self._reward = checks.choice("reward", reward, ["ridge", "adam"])
        usual = _RIDGE_EXAMPLES if reward == "ridge" else None
        self._examples = (
            usual if examples is None else checks.integer("examples", examples, minimum=2)
        )
        self._training = Training(checks.integer("epochs", epochs))
        self._seed = checks.integer("seed", seed, minimum=0)

    def build(self, hp: keras_tuner.HyperParameters) -> PriorClassifier:
        """The compiled model of the "architecture" in `hp`, with no statistics and a zero head."""
        if _folder.ARCHITECTURE in hp:
            architecture = hp[_folder.ARCHITECTURE]
        else:
            architecture = random_architecture(self._shape, hp.Int("draw", 0, _LAST_DRAW))
        with stopping_for_faults():
            model = PriorClassifier(
                architecture,
                input_shape=self._shape,
                num_classes=self._num_classes,
                seed=self._seed,
            )
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, metrics=["accuracy"])
        model.optimizer.build(model.trainable_variables)  # or loading a saved model would warn
        return model

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: PriorClassifier,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        validation_data: tuple[ArrayLike, ArrayLike] | None = None,
        validation_split: float | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: object = None,
        **others: Any,
    ) -> dict[str, float]:
        """Calibrate a trial's prior, fit its head, and return "val_accuracy" and "val_loss".

        `tuner.search` calls this with its own arguments.

        Args:
            hp: The trial's hyperparameters.
            model: What `build` made of them.
            x: Images, one per row. uint8 is scaled to [0, 1].
            y: Their class indices, or one-hot rows.
            validation_data: (x, y) to measure the reward on.
            validation_split: Or the share of each class to hold out for that; by default a tenth.
            callbacks: They see a trial as one epoch.
            verbose: Has no effect.
            others: The other arguments of Keras's `fit` are refused.
        """
        savers = [c for c in callbacks if type(c).__name__ == "SaveBestEpoch"]  # Keras Tuner's own
        try:
            if others or x is None or y is None:
                raise ValueError(
                    "A search takes arrays x and y, and `validation_data` or `validation_split`. "
                    f"Received: {', '.join(others) or 'no x or no y'}"
                )
            held_out = validation_split if validation_data is None else validation_data
            train, validation = self._subsamples(x, y, held_out)
            for saver in savers:
                folder = Path(saver.filepath).parents[1]
                _folder.check_input_shape(folder, self._shape)
                _folder.claim(folder, self._settings(train, validation))
        except (ValueError, TypeError, OSError) as error:  # or Keras Tuner tries the next trial
            raise keras_tuner.errors.FatalValueError(str(error)) from None

        listeners = keras.callbacks.CallbackList(
            [callback for callback in callbacks if callback not in savers], model=model, epochs=1
        )
        listeners.on_train_begin()
        listeners.on_epoch_begin(0)
        with stopping_for_faults():
            model.calibrate(train[0])  # on all, so that a prior is the same at every share
            share = hp.values.get(_folder.SHARE, 1)
            parts = (self._share_of(split, share) for split in (train, validation))
            logs = self._scores(model, *parts)
            for saver in savers:
                model._save_trial(Path(saver.filepath))
        listeners.on_epoch_end(0, dict(logs))
        listeners.on_train_end(dict(logs))
        if keras.backend.backend() == "jax":  # it keeps a program for each shape it has seen
            import jax

            jax.clear_caches()  # type: ignore[no-untyped-call]
        return logs

    def _check_folder(self, folder: Path, x: Array, y: Array, validation: Any) -> None:
        """Refuse a folder of other data or rewards, even if no trial is left to run."""
        _folder.claim(folder, self._settings(*self._subsamples(x, y, validation)))

    def _subsamples(self, x: ArrayLike, y: ArrayLike, validation: Any) -> list[tuple[Array, Array]]:
        if (labels := label_vector(y, "train")).dtype.kind == "U" and len(labels):
            raise ValueError(
                "A hypermodel needs class indices; `kp.search.run` also takes names. "
                f"Received the label {labels[0].item()!r}."
            )
        names = [str(label) for label in range(self._num_classes)]
        data = from_arrays(x, y, validation=validation, class_names=names)
        if not len(data.validation):
            raise ValueError("There are too few examples to hold any out. Give `validation_data`.")
        train = self._subsample(data.train, "train")
        if not np.ptp(train[1]):
            raise ValueError(
                f"A search needs two classes or more, and the {len(train[1])} examples to train on "
                f"all have the label {train[1][0]}."
            )
        return [train, self._subsample(data.validation, "validation")]

    def _subsample(self, split: Split, name: str) -> tuple[Array, Array]:
        rows = np.sort(stratified_order(split.labels, self._seed, "search")[: self._examples])
        return checked_inputs(split._read(rows), self._shape, name), split.labels[rows]

    def _share_of(self, split: tuple[Array, Array], share: float) -> tuple[Array, Array]:
        x, labels = split
        count = max(math.ceil(share * len(x)), _FEWEST_IN_A_SHARE, 2 * self._num_classes)
        rows = np.sort(stratified_order(labels, self._seed, "share")[:count])
        return x[rows], labels[rows]

    def _settings(self, *splits: tuple[Array, Array]) -> dict[str, Any]:
        digest = hashlib.sha256()
        for x, labels in splits:
            digest.update(np.ascontiguousarray(x[:: max(1, len(x) // 256)]).data)
            digest.update(labels.tobytes())
        settings = {"reward": self._reward, "examples": self._examples, "weight_seed": self._seed}
        settings |= {"epochs": self._training.epochs, "num_classes": self._num_classes}
        return settings | {"data": digest.hexdigest()[:16]}

    def _scores(
        self, model: PriorClassifier, train: tuple[Array, Array], validation: tuple[Array, Array]
    ) -> dict[str, float]:
        (x, labels), classes = train, self._num_classes
        both = np.concatenate([scaled(x), scaled(validation[0])])  # one pass compiles once
        z, held_out = np.split(stacked(embeddings(model.encoder, both), len(both)), [len(x)])
        if self._reward == "ridge":
            linear = ridge_from_examples(z, labels, classes, overwrite=True).linear()
        else:
            start, random = zeros(z.shape[1], np.arange(classes)), generator(self._seed, "reward")
            linear = self._training.fit(start, z, labels, random)
        model.head.set_weights([linear.kernel, linear.bias])
        logits, truth = linear.logits(held_out).astype(float), validation[1]
        losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(truth)), truth]
        accuracy = np.mean(logits.argmax(axis=1) == truth)
        return {"val_accuracy": float(accuracy), _folder.LOSS: float(losses.mean())}
