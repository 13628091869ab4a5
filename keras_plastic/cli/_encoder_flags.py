"""The classifier that `learn`'s flags `--encoder` and `--image-size` describe."""

import os
from pathlib import Path

import keras

from keras_plastic._base import checks
from keras_plastic._keras.models import read_model
from keras_plastic.data.internal import ReadOptions, lists_images
from keras_plastic.incremental import ExactHead, IncrementalClassifier
from keras_plastic.incremental.internal import FrozenEncoder, is_classifier, state_of
from keras_plastic.layers.internal import intake_of
from keras_plastic.zoo import deep_prior, encoder
from keras_plastic.zoo.internal import NAMED, application_names, is_pretrained

_DEFAULT_ENCODER = "photos_2"
_PUBLISHED = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
_USUAL_SIDE = 224


def created(
    name: str | None,
    side: int | None,
    sources: list[Path],
    options: ReadOptions,
    *,
    weighted: bool,
) -> IncrementalClassifier:
    """Returns a new classifier. With no `name`, tables that list no image hold features."""
    if name is None:
        has_photos = any(lists_images(source, options) for source in sources)
        name = _DEFAULT_ENCODER if has_photos else "none"
    return IncrementalClassifier(_encoder(name, side), head=ExactHead(balanced=not weighted))


def opened(path: Path, name: str | None, side: int | None) -> IncrementalClassifier:
    """Returns a stored classifier. A script may give the same flags every time, but not others."""
    clf = IncrementalClassifier.load(path)
    if not _described(state_of(clf).encoder, name, side):
        raise ValueError(
            f"{path} was made with another encoder or image size, which cannot change "
            "without its examples. Leave --encoder and --image-size out, or start a new file."
        )
    return clf


def _described(stored: FrozenEncoder, name: str | None, side: int | None) -> bool:
    """Whether the flags describe the stored encoder."""
    intake = intake_of(stored.model) if stored.model else None
    if intake and stored.source:
        has_that_side = side in (None, intake.side)
        if name is not None and stored.source in (name, Path(name).name):
            return has_that_side  # by name, so that it needs no network
    else:
        has_that_side = side is None or (stored.shape or ())[:2] == (side, side)
    return has_that_side and (name is None or _is_same(stored, name, side))


def _is_same(stored: FrozenEncoder, name: str, side: int | None) -> bool:
    named = FrozenEncoder.of(_encoder(name, side))
    if named.model is None or stored.model is None:
        return named.model is stored.model
    if named.shape != stored.shape or stored.model.name == f"{named.model.name}_pooled":
        return named.checked_weights() == stored.checksum  # --image-size need not be repeated
    return stored.has_encoder_of(named)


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
                + checks.suggestion(name, [*NAMED, *application_names(), *_PUBLISHED])
            )
        model = deep_prior(name)
        return deep_prior(name, input_shape=(side, side, model.input_shape[3])) if side else model
    return _encoder_in_file(path, side)


def _encoder_in_file(path: Path, side: int | None) -> keras.Model | None:
    """Returns a saved model, or a saved classifier's encoder, with a fixed size of image."""
    model = IncrementalClassifier.load(path).encoder if is_classifier(path) else read_model(path)
    if model is None:
        return None
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, 3))]
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) == 1 and len(shape) == 3 and None in shape:
        usual = (side or _USUAL_SIDE, side or _USUAL_SIDE, 3)
        sized = tuple(fixed or default for fixed, default in zip(shape, usual, strict=True))
    elif side and shape[:2] != (side, side):
        raise ValueError(f"{path} takes inputs of shape {shape}, so leave --image-size out.")
    else:
        sized = shape
    if sized == shape:
        return model
    return keras.Sequential([keras.Input(sized, dtype=inputs[0].dtype), model])
