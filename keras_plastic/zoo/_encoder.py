"""Pretrained encoders, by name or from a folder."""

import os
from pathlib import Path

import keras

from keras_plastic._base import checks
from keras_plastic.zoo._applications import application_encoder, application_names
from keras_plastic.zoo._hub import download_settings, download_weights, is_hub_name
from keras_plastic.zoo._hugging_face import read_plan


def encoder(
    name: str | os.PathLike[str],
    *,
    image_size: int | None = None,
    prompt: str | None = None,
    revision: str | None = None,
) -> keras.Model:
    """A pretrained network with its publisher's preprocessing and pooling, frozen.

    One for images takes them square, scaled to [0, 1], at the size from which its publisher crops.
    One for text takes token ids, and holds its tokenizer for `IncrementalClassifier` to use.
    The weights are downloaded once. The model can be saved, and then loads without a network.
    A setting in the publisher's files is obeyed, or the model is refused before that download.

    Args:
        name: A model on Hugging Face, or a folder with its files: a DINOv2
            ("facebook/dinov2-small"), a ViT, a ResNet of timm or Transformers, a BERT
            ("sentence-transformers/all-MiniLM-L6-v2"), a DistilBERT or an MPNet. These need the
            extra `pretrained`. Or one of `keras.applications` ("MobileNetV2"), with its ImageNet
            weights.
        image_size: The side that the network sees, if not its publisher's. Half of it takes about
            a quarter of the time. A ViT's cannot change.
        prompt: What is put before each text. By default the model's default prompt, or "query: "
            for E5. "" puts nothing.
        revision: A branch, tag or commit on Hugging Face. By default the newest. The encoder
            records the commit.

    Example:

    >>> encoder = kp.zoo.encoder("sentence-transformers/all-MiniLM-L6-v2")
    >>> clf = kp.IncrementalClassifier(encoder).learn(["Hi there", "Farewell"], ["hello", "bye"])
    >>> clf.predict(["Goodbye"]).tolist()
    ['bye']
    """
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"`name` must be a name or a path. Received: name={checks.shown(name)}")
    side = None if image_size is None else checks.integer("image_size", image_size)
    for argument, value in {"prompt": prompt, "revision": revision}.items():
        if not isinstance(value, str | None):
            raise TypeError(f"`{argument}` must be text. Received: {checks.shown(value)}")
    folder = Path(os.path.expanduser(name))
    if revision is not None and (name in application_names() or folder.is_dir()):
        raise ValueError(f"{name} is not a model on Hugging Face, so leave the revision out.")
    if name in application_names():
        if prompt is not None:
            raise ValueError(f"{name} takes images, so leave the prompt out.")
        model = application_encoder(str(name), side)
    elif folder.is_dir():
        source = folder.resolve().name
        model = read_plan(folder, source, side=side, prompt=prompt).build(folder, source, None)
    elif is_hub_name(name):
        source = str(name)
        folder = download_settings(source, revision)
        plan = read_plan(folder, source, side=side, prompt=prompt)
        download_weights(source, commit=folder.name)
        model = plan.build(folder, source, folder.name)
    else:
        raise ValueError(
            f"{str(name)!r} is no folder, no model of `keras.applications`, and no name on Hugging "
            "Face, which is like 'facebook/dinov2-small'."
            + checks.suggestion(name, application_names())
        )
    model.trainable = False
    return model


def is_pretrained(name: str) -> bool:
    """Returns whether `name` is meant for `encoder`, and not for `deep_prior`."""
    is_model_folder = os.path.isfile(os.path.expanduser(os.path.join(name, "config.json")))
    # An architecture string has a slash only after a space, as in "maxpool 2/2".
    has_an_owner = "/" in name and " " not in name
    return name in application_names() or is_model_folder or has_an_owner
