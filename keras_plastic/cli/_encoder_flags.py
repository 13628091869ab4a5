"""The classifier that `learn`'s flags `--encoder` and `--image-size` describe."""

import os
from pathlib import Path

import keras

from keras_plastic import zoo
from keras_plastic._base import checks
from keras_plastic._keras.models import read_model
from keras_plastic.data.internal import ReadOptions, holds_texts, lists_images
from keras_plastic.incremental import ExactHead, IncrementalClassifier
from keras_plastic.incremental.internal import FrozenEncoder, is_classifier, state_of
from keras_plastic.zoo.internal import NAMED, application_names, is_pretrained

_FOR_PHOTOS = "facebook/dinov2-small"
_FOR_TEXTS = "sentence-transformers/all-MiniLM-L6-v2"
_WITHOUT_DOWNLOAD = {
    _FOR_PHOTOS: "The deep prior `--encoder photos_2` needs neither a network nor the extra "
    "`pretrained`, but is far less accurate on natural photos.",
    _FOR_TEXTS: "Text needs a pretrained encoder, and `--encoder FOLDER` takes one without a "
    "network. The deep prior that needs neither that nor the extra, photos_2, is only for photos.",
}
_USUAL_SIDE = 224


def created(
    name: str | None,
    side: int | None,
    sources: list[Path],
    options: ReadOptions,
    *,
    balanced: bool,
    multi_label: bool,
    weight_column: str | None = None,
) -> IncrementalClassifier:
    """Returns a new classifier. With no `name`, its encoder is the default for these sources."""
    missing = [source for source in sources if not os.path.exists(source)]
    if missing:  # before an encoder is downloaded for it
        raise FileNotFoundError(f"There is no file or folder {missing[0]}.")
    if name is not None:
        model = _encoder(name, side)
    elif any(lists_images(source, options) for source in sources):
        model = _default_encoder(_FOR_PHOTOS, side)
    elif any(holds_texts(source, options, weight_column, multi_label) for source in sources):
        model = _default_encoder(_FOR_TEXTS, side)
    else:
        model = _encoder("none", side)
    return IncrementalClassifier(model, head=ExactHead(balanced=balanced), multi_label=multi_label)


def _default_encoder(name: str, side: int | None) -> keras.Model | None:
    """Returns that pretrained encoder. If it cannot be had, the error says what can."""
    try:
        return _encoder(name, side)
    except (OSError, ImportError) as error:
        kind = ImportError if isinstance(error, ImportError) else OSError
        raise kind(
            f"The default encoder, {name}, cannot be loaded. {error}\n{_WITHOUT_DOWNLOAD[name]}"
        ) from error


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
    if stored.intake:
        has_that_side = side in (None, stored.intake.side)
        # A name stands for the revision that is stored, so it needs no network. A folder may have
        # changed, or share its name with another, so its model is compared.
        if name is not None and Path(name).expanduser().is_dir():
            side = stored.intake.side  # --image-size need not be repeated
        elif name == stored.source:
            return has_that_side
    else:
        has_that_side = side is None or (stored.shape or ())[:2] == (side, side)
    return has_that_side and (name is None or _is_same(stored, name, side))


def _is_same(stored: FrozenEncoder, name: str, side: int | None) -> bool:
    named = FrozenEncoder.of(_encoder(name, side))
    if named.model is None or stored.model is None:
        return named.model is stored.model
    if named.intake and stored.intake:
        return stored.has_encoder_of(named)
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
            return zoo.encoder(name, image_size=side)
        if name and " " not in name and name not in NAMED:
            raise ValueError(
                f"There is no encoder {name!r}. Give a name on Hugging Face with its owner, such "
                "as facebook/dinov2-small; one of keras.applications; a deep prior "
                f"({', '.join(NAMED)}); a folder or a .keras file; or none."
                + checks.suggestion(name, [*NAMED, *application_names(), _FOR_PHOTOS, _FOR_TEXTS])
            )
        model = zoo.deep_prior(name)
        return (
            zoo.deep_prior(name, input_shape=(side, side, model.input_shape[3])) if side else model
        )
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
