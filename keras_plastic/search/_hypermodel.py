"""The Keras Tuner hypermodel, which builds and scores the prior that a trial names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import keras_tuner
from numpy.typing import ArrayLike

from keras_plastic.search import _folder
from keras_plastic.search._faults import stopping_for_faults
from keras_plastic.search._model import PriorClassifier, save_checkpoint
from keras_plastic.search._oracle import random_architecture
from keras_plastic.search._reward import LabelledImages, Reward

_LAST_DRAW = 999_999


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
        seed: The seed of the priors' weights, the subsample and the batches.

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
        self._reward = Reward(
            input_shape, num_classes, kind=reward, examples=examples, epochs=epochs, seed=seed
        )

    def build(self, hp: keras_tuner.HyperParameters) -> PriorClassifier:
        """Return the compiled model of the prior in `hp`, with no statistics and a zero head."""
        if _folder.ARCHITECTURE in hp:
            architecture = hp[_folder.ARCHITECTURE]
        else:
            architecture = random_architecture(
                self._reward.input_shape, hp.Int("draw", 0, _LAST_DRAW)
            )
        with stopping_for_faults():
            model = PriorClassifier(
                architecture,
                input_shape=self._reward.input_shape,
                num_classes=self._reward.num_classes,
                seed=self._reward.seed,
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
        # Keras Tuner's own callback would store every kernel, so only its path is used.
        savers = [callback for callback in callbacks if type(callback).__name__ == "SaveBestEpoch"]
        checkpoints = [Path(saver.filepath) for saver in savers]
        try:
            if others or x is None or y is None:
                received = ", ".join(others) if others else "no x or no y"
                raise ValueError(
                    "A search takes arrays x and y, and `validation_data` or `validation_split`. "
                    f"Received: {received}"
                )
            held_out = validation_split if validation_data is None else validation_data
            train, validation = self._reward.subsamples(x, y, held_out)
            for checkpoint in checkpoints:
                folder = checkpoint.parent.parent  # the search's, above the trial's
                _folder.check_input_shape(folder, self._reward.input_shape)
                _folder.record_reward(folder, self._reward.settings(train, validation))
        except (ValueError, TypeError, OSError) as error:
            # After any error that is not fatal, Keras Tuner would go on to the next trial.
            raise keras_tuner.errors.FatalValueError(str(error)) from None

        listeners = keras.callbacks.CallbackList(
            [callback for callback in callbacks if callback not in savers], model=model, epochs=1
        )
        listeners.on_train_begin()
        listeners.on_epoch_begin(0)
        with stopping_for_faults():
            model.calibrate(train.images)  # on all, so that a prior is the same at every share
            share = hp.values.get(_folder.SHARE, 1)
            logs = self._reward.fit_and_score(
                model, self._reward.share_of(train, share), self._reward.share_of(validation, share)
            )
            for checkpoint in checkpoints:
                save_checkpoint(model, checkpoint)
        listeners.on_epoch_end(0, dict(logs))
        listeners.on_train_end(dict(logs))
        if keras.backend.backend() == "jax":  # it keeps a program for each shape it has seen
            import jax

            jax.clear_caches()  # type: ignore[no-untyped-call]
        return logs


def check_folder(
    hypermodel: DeepPriorHyperModel, folder: Path, train: LabelledImages, validation: LabelledImages
) -> None:
    """Refuses a folder of other data or rewards, as `fit` does, even if no trial is left to run."""
    reward = hypermodel._reward
    subsamples = reward.subsamples(train.images, train.labels, validation)
    _folder.record_reward(folder, reward.settings(*subsamples))
