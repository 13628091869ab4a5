"""Pretrained encoders, by name or from a folder."""

import os
from pathlib import Path

import keras

from keras_plastic._base import checks
from keras_plastic.zoo._applications import application_encoder, application_names
from keras_plastic.zoo._hugging_face import download, encoder_from_folder


def encoder(name: str | os.PathLike[str], *, image_size: int | None = None) -> keras.Model:
    """A pretrained network with its publisher's preprocessing and pooling, frozen.

    One for images takes them square, scaled to [0, 1], at the size from which its publisher crops.
    One for text takes token ids, and holds its tokenizer for `IncrementalClassifier` to use.
    The weights are downloaded once. The model can be saved, and then loads without a network.

    Args:
        name: A model on Hugging Face, or a folder with its files: a DINOv2
            ("facebook/dinov2-small"), a ViT ("google/vit-base-patch16-224"), a timm ResNet
            ("timm/resnet18.a1_in1k"), or a BERT ("sentence-transformers/all-MiniLM-L6-v2"). These
            need the extra `pretrained`. Or one of `keras.applications` ("MobileNetV2"), with
            its ImageNet weights.
        image_size: The side that the network sees, if not its publisher's. Half of it takes about
            a quarter of the time. A ViT's cannot change.

    Example:

    >>> encoder = kp.zoo.encoder("sentence-transformers/all-MiniLM-L6-v2")
    >>> clf = kp.IncrementalClassifier(encoder).learn(["Hi there", "Farewell"], ["hello", "bye"])
    >>> clf.predict(["Goodbye"]).tolist()
    ['bye']
    """
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"`name` must be a name or a path. Received: name={checks.shown(name)}")
    side = None if image_size is None else checks.integer("image_size", image_size)
    folder = Path(os.path.expanduser(name))
    if name in application_names():
        model = application_encoder(str(name), side)
    elif folder.is_dir():
        model = encoder_from_folder(folder, source=folder.resolve().name, side=side)
    else:
        model = encoder_from_folder(download(name), source=str(name), side=side)
    model.trainable = False
    return model


def is_pretrained(name: str) -> bool:
    """Returns whether `name` is meant for `encoder`, and not for `deep_prior`."""
    is_model_folder = os.path.isfile(os.path.expanduser(os.path.join(name, "config.json")))
    # An architecture string has a slash only after a space, as in "maxpool 2/2".
    is_hub_name = "/" in name and " " not in name
    return name in application_names() or is_model_folder or is_hub_name
