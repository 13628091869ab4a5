"""The classifier that `learn`'s flags `--encoder` and `--image-size` describe."""

import os
from pathlib import Path
from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._keras.models import read_model
from keras_plastic.data._listing import lists_images
from keras_plastic.incremental import _archive
from keras_plastic.incremental._classifier import IncrementalClassifier
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.layers.internal import intake_of
from keras_plastic.zoo import deep_prior, encoder
from keras_plastic.zoo.internal import NAMED, is_pretrained
from keras_plastic.zoo.internal import names as applications

_DEFAULT_ENCODER = "photos_2"
_PUBLISHED = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
_USUAL_SIDE = 224


def created(
    name: str | None,
    side: int | None,
    sources: list[Path],
    options: dict[str, Any],
    *,
    weighted: bool,
) -> IncrementalClassifier:
    """With no `name`, CSV files that list no image are tables of features."""
    if name is None:
        photos = options.get("file_column") or any(map(lists_images, sources))
        name = _DEFAULT_ENCODER if photos and "columns" not in options else "none"
    return IncrementalClassifier(_encoder(name, side), head=ExactHead(balanced=not weighted))


def opened(path: Path, name: str | None, side: int | None) -> IncrementalClassifier:
    """A script may give the same flags every time, but not others."""
    clf = IncrementalClassifier.load(path)
    if not _described(clf._state.frozen, name, side):
        raise ValueError(
            f"{path} was made with another encoder or image size, which cannot change "
            "without its examples. Leave --encoder and --image-size out, or start a new file."
        )
    return clf


def _described(own: FrozenEncoder, name: str | None, side: int | None) -> bool:
    if own.source and own.model:  # by name, so that it needs no network
        intake = intake_of(own.model)
        named = name is None or own.source in (name, Path(name).name)
        return bool(intake and side in (None, intake.side)) and (
            named or _same(own, name or "", side)
        )
    return (side is None or (own.shape or ())[:2] == (side, side)) and (
        name is None or _same(own, name, side)
    )


def _same(own: FrozenEncoder, name: str, side: int | None) -> bool:
    other = FrozenEncoder.of(_encoder(name, side))
    if other.model is None or own.model is None:
        return other.model is own.model
    if other.shape != own.shape or own.model.name == f"{other.model.name}_pooled":
        return other.checked_weights() == own.checksum  # --image-size need not be repeated
    return own.has_encoder_of(other)


def _encoder(name: str, side: int | None) -> keras.Model | None:
    if side is not None:
        checks.integer("--image-size", side)
    path = Path(name).expanduser()
    if name == "none":
        if side:
            raise ValueError("A table has no images, so leave --image-size out.")
        return None
    if not (os.path.isfile(path) or path.suffix in (".keras", ".h5")):
        if is_pretrained(name):
            return encoder(name, image_size=side)
        if name and " " not in name and name not in NAMED:
            raise ValueError(
                f"There is no encoder {name!r}. Give a name on Hugging Face with its owner, such "
                "as facebook/dinov2-small; one of keras.applications; a deep prior "
                f"({', '.join(NAMED)}); a folder or a .keras file; or none."
                + checks.suggestion(name, [*NAMED, *applications(), *_PUBLISHED])
            )
        model = deep_prior(name)
        return deep_prior(name, input_shape=(side, side, model.input_shape[3])) if side else model
    if _archive.is_classifier(path):
        model = IncrementalClassifier.load(path).encoder
    else:
        model = read_model(path)
    if model is None:
        return None
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, 3))]
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) == 1 and len(shape) == 3 and None in shape:
        usual = (side or _USUAL_SIDE, side or _USUAL_SIDE, 3)
        sized = tuple(own or other for own, other in zip(shape, usual, strict=True))
    elif side and shape[:2] != (side, side):
        raise ValueError(f"{path} takes inputs of shape {shape}, so leave --image-size out.")
    else:
        sized = shape
    if sized == shape:
        return model
    return keras.Sequential([keras.Input(sized, dtype=inputs[0].dtype), model])
