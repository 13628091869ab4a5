"""The classifier that `learn`'s flags `--encoder` and `--image-size` describe."""

import math
import os
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._random import generator
from keras_plastic._keras._embedding import embeddings
from keras_plastic._keras._model_files import read_model
from keras_plastic._keras._models import takes_raw_pixels
from keras_plastic.incremental import _archive
from keras_plastic.incremental._classifier import IncrementalClassifier
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.zoo import deep_prior

_DEFAULT_ENCODER = "photos"
_USUAL_SIDE = 224
_MANY_FEATURES = 7000


def created(name: str | None, side: int | None) -> IncrementalClassifier:
    encoder = _encoder(_DEFAULT_ENCODER if name is None else name, side)
    clf = IncrementalClassifier(encoder, head=ExactHead(balanced=True))
    shape = encoder.outputs[0].shape[1:]
    if None not in shape and (features := math.prod(shape)) > _MANY_FEATURES:
        warnings.warn(
            f"This encoder puts out {features:,} features, so the classifier will take over "
            f"{2 * features**2 // 10**6:,} MB. One that pools more would be smaller and faster.",
            stacklevel=1,
        )
    return clf


def opened(path: Path, name: str | None, side: int | None) -> IncrementalClassifier:
    """A script may give the same flags every time, but not others."""
    clf = IncrementalClassifier.load(path)
    same = side is None or (clf._shape or ())[:2] == (side, side)
    if not same or (name is not None and not _has_encoder(clf, _encoder(name, side))):
        raise ValueError(
            f"{path} was made with another encoder or image size, which cannot change "
            "without its photos. Leave --encoder and --image-size out, or start a new file."
        )
    return clf


def _has_encoder(clf: IncrementalClassifier, encoder: keras.Model) -> bool:
    """Equal weights are not enough: two priors may differ only in their pooling."""
    other = IncrementalClassifier(encoder)
    if other._checked_weights() != clf._checked_weights():
        return False
    if other._shape != clf._shape:  # --image-size need not be repeated
        return True
    shape: Any = clf._shape
    probe = generator(0, "probe").randint(0, 256, (2, *shape)).astype("uint8")
    theirs, own = (next(embeddings(one, probe)) for one in (encoder, clf.encoder))
    return theirs.shape == own.shape and np.allclose(theirs, own, rtol=1e-3, atol=1e-5)


def _encoder(name: str, side: int | None) -> keras.Model:
    if side is not None:
        _checks.integer("--image-size", side)
    path = Path(name).expanduser()
    if not (os.path.isfile(path) or path.suffix in (".keras", ".h5")):
        model = deep_prior(name)
        return deep_prior(name, input_shape=(side, side, model.input_shape[3])) if side else model
    if _archive.is_classifier(path):
        model = IncrementalClassifier.load(path).encoder
    else:
        model = read_model(path)
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, 3))]
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) == 1 and len(shape) == 3 and None in shape:
        usual = (side or _USUAL_SIDE, side or _USUAL_SIDE, 3)
        sized = tuple(own or other for own, other in zip(shape, usual, strict=True))
    elif side and shape[:2] != (side, side):
        raise ValueError(f"{path} takes inputs of shape {shape}, so leave --image-size out.")
    else:
        sized = shape
    raw = len(inputs) == 1 and inputs[0].dtype != "uint8" and takes_raw_pixels(model)
    if sized == shape and not raw:
        return model
    scaling = [keras.layers.Rescaling(255)] if raw else []
    return keras.Sequential([keras.Input(sized, dtype=inputs[0].dtype), *scaling, model])
