"""Encoders from a model's files on Hugging Face, with the preprocessing and pooling they state."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.text import error_summary
from keras_plastic._keras.embedding import PRETRAINED_NAME
from keras_plastic.layers.internal import Intake
from keras_plastic.zoo._applications import application_names
from keras_plastic.zoo._keras_hub import image_backbone, import_keras_hub, text_backbone

_PILLOW_BICUBIC = 3
_NO_SUCH_MODEL = (401, 403, 404)
"""The HTTP statuses for a model that is private, gated or missing."""


def download(name: str | os.PathLike[str]) -> Path:
    """Downloads a model unless it is cached, and returns its folder in Hugging Face's cache."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise ValueError(
            f"{str(name)!r} is no folder, no model of `keras.applications`, and no name on Hugging "
            "Face, which is like 'facebook/dinov2-small'."
            + checks.suggestion(name, application_names())
        )
    hub = checks.import_optional("huggingface_hub", "pretrained", "A pretrained encoder")
    try:
        # The weights are fetched only if KerasHub is there, and the model is of a known kind.
        import_keras_hub()
        _checked_kind(Path(hub.hf_hub_download(name, "config.json")).parent, name)
        return Path(hub.snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"]))
    except (hub.errors.HfHubHTTPError, hub.errors.LocalEntryNotFoundError) as error:
        if _says_no_such_model(error) or _says_no_such_model(error.__cause__):
            raise ValueError(
                f"There is no folder {name}, and Hugging Face offers no such model. Check the "
                "spelling. For a private or gated one, run `hf auth login`."
            ) from None
        raise ConnectionError(
            f"{name} has not been downloaded, and Hugging Face cannot be reached. Connect once, or "
            "pass a folder with the model's files."
        ) from error


def _says_no_such_model(error: BaseException | None) -> bool:
    response = getattr(error, "response", None)
    return response is not None and response.status_code in _NO_SUCH_MODEL


def encoder_from_folder(folder: Path, source: str, side: int | None) -> keras.Model:
    """Returns the encoder whose files are in `folder`.

    Args:
        folder: It holds config.json, the weights, and the preprocessor's or tokenizer's files.
        source: The model's name, which messages show and the model stores.
        side: The side of the images that the network sees, if not its publisher's.
    """
    kind = _checked_kind(folder, source)
    if not any(folder.glob("model*.safetensors")):
        raise ValueError(f"{source} has no model.safetensors, and no other weights are read.")
    if kind != "bert":
        return _image_encoder(folder, source, kind, side)
    if side is not None:
        raise ValueError(f"{source} takes text, so leave the image size out.")
    return _text_encoder(folder, source)


def _checked_kind(folder: Path, source: str) -> str:
    """Returns "resnet", "dinov2", "vit" or "bert", and refuses any other kind of model."""
    config = _read_json(folder / "config.json")
    kind = str(config.get("model_type", config.get("architecture")))
    is_from_timm = "pretrained_cfg" in config
    if is_from_timm and kind.startswith("resnet"):
        return "resnet"
    if kind not in ("dinov2", "vit", "bert"):
        raise ValueError(
            f"{source} is a model of the kind {kind!r}. "
            "Only DINOv2, ViT, BERT and timm's ResNets can be loaded."
        )
    return kind


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise FileNotFoundError(f"The model in {path.parent} lacks its {path.name}.") from None
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error_summary(error)}") from None


def _read_optional_json(path: Path) -> Any:
    return _read_json(path) if path.is_file() else {}


@dataclasses.dataclass(frozen=True)
class _ImagePreprocessing:
    """A publisher's steps: resize to a square, crop its centre, and normalize each channel."""

    resize_side: int
    crop_side: int
    bicubic: bool
    mean: list[float]
    std: list[float]

    def with_crop_side(self, side: int) -> "_ImagePreprocessing":
        """Returns the steps for a crop of another size, which shows the same part of an image."""
        resize_side = round(side * self.resize_side / self.crop_side)
        return dataclasses.replace(self, resize_side=resize_side, crop_side=side)


def _timm_preprocessing(stated: dict[str, Any]) -> _ImagePreprocessing:
    crop_side = stated["input_size"][-1]
    return _ImagePreprocessing(
        resize_side=int(crop_side / stated["crop_pct"]),
        crop_side=crop_side,
        bicubic=stated["interpolation"] == "bicubic",
        mean=stated["mean"],
        std=stated["std"],
    )


def _transformers_preprocessing(stated: dict[str, Any]) -> _ImagePreprocessing:
    resize_side = _shorter_side(stated["size"])
    crops = stated.get("do_center_crop")
    return _ImagePreprocessing(
        resize_side=resize_side,
        crop_side=_shorter_side(stated["crop_size"]) if crops else resize_side,
        bicubic=stated.get("resample") == _PILLOW_BICUBIC,
        mean=stated["image_mean"],
        std=stated["image_std"],
    )


def _shorter_side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else min(size.values())


def _image_encoder(folder: Path, source: str, kind: str, side: int | None) -> keras.Model:
    config = _read_json(folder / "config.json")
    if kind == "resnet":
        steps = _timm_preprocessing(config["pretrained_cfg"])
    else:
        steps = _transformers_preprocessing(_read_json(folder / "preprocessor_config.json"))
    if side is not None and side != steps.crop_side:
        if kind == "vit":
            raise ValueError(
                f"{source} sees only images of side {steps.crop_side}. Received: {side}"
            )
        if side % config.get("patch_size", 1):
            raise ValueError(
                f"The image size of {source} must be a multiple of {config['patch_size']}. "
                f"Received: {side}"
            )
        steps = steps.with_crop_side(side)

    inputs = keras.Input((steps.resize_side, steps.resize_side, 3))
    interpolation = "bicubic" if steps.bicubic else "bilinear"
    x = Intake(source, interpolation=interpolation, side=steps.crop_side, dtype="float32")(inputs)
    excess = steps.resize_side - steps.crop_side
    if excess:
        before = round(excess / 2) if kind == "resnet" else excess // 2  # as each publisher rounds
        margins = (before, excess - before)
        x = keras.layers.Cropping2D((margins, margins), dtype="float32")(x)
    scale = 1 / np.array(steps.std)
    offset = -scale * steps.mean
    x = keras.layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")(x)
    features = image_backbone(folder, kind, config, steps.crop_side)(x)
    pooled = ops.mean(features, axis=(1, 2)) if kind == "resnet" else features[:, 0]
    return keras.Model(inputs, pooled, name=PRETRAINED_NAME)


def _text_encoder(folder: Path, source: str) -> keras.Model:
    config = _read_json(folder / "config.json")
    # Sentence Transformers lists the steps of a model: here, the subfolder of each by its class.
    modules = {
        module["type"].rpartition(".")[2]: module["path"]
        for module in _read_optional_json(folder / "modules.json")
    }
    pooling = _pooling_mode(folder, modules)
    unsupported = sorted(set(modules) - {"Transformer", "Pooling", "Normalize"})
    if pooling not in ("mean", "cls"):
        unsupported.append(pooling)
    if unsupported:
        raise ValueError(
            f"{source} pools with {unsupported[0]!r}, and only mean and cls are built."
        )
    max_length = _read_optional_json(folder / "sentence_bert_config.json").get("max_seq_length")
    if not max_length:
        max_length = config["max_position_embeddings"]
    tokenizer = _tokenizer_config(folder, max_length)

    inputs = keras.Input((None,), dtype="int32")
    ids = Intake(source, tokenizer=json.dumps(tokenizer))(inputs)
    mask = ops.cast(ops.not_equal(ids, tokenizer["padding"]["pad_id"]), "int32")
    tokens = ops.cast(text_backbone(folder, config)([ids, mask]), "float32")
    if pooling == "cls":
        pooled = tokens[:, 0]
    else:
        weights = ops.expand_dims(ops.cast(mask, "float32"), -1)
        pooled = ops.sum(tokens * weights, axis=1) / ops.sum(weights, axis=1)
    if "Normalize" in modules:
        pooled = keras.layers.UnitNormalization(dtype="float32")(pooled)
    return keras.Model(inputs, pooled, name=PRETRAINED_NAME)


def _pooling_mode(folder: Path, modules: dict[str, str]) -> str:
    """Returns how a BERT pools its tokens, such as "mean", "cls" or "cls+max".

    One that states no pooling gets the mean, as in Sentence Transformers.
    """
    if "Pooling" not in modules:
        return "mean"
    stated = _read_optional_json(folder / modules["Pooling"] / "config.json")
    if stated.get("pooling_mode"):
        return str(stated["pooling_mode"])
    # Other files have a flag for each mode, such as "pooling_mode_cls_token".
    modes = [
        key.split("_")[2]
        for key, is_on in stated.items()
        if is_on and key.startswith("pooling_mode_") and "sqrt" not in key
    ]
    return "+".join(modes) if modes else "mean"


def _tokenizer_config(folder: Path, max_length: int) -> Any:
    """Returns the publisher's tokenizer.json, set to cut long texts and to pad a batch."""
    tokenizer = _read_json(folder / "tokenizer.json")
    special_ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    pad_token = "<pad>" if "<pad>" in special_ids else "[PAD]"
    tokenizer["padding"] = {
        "strategy": "BatchLongest",
        "direction": "Right",
        "pad_to_multiple_of": 8,
        "pad_id": special_ids.get(pad_token, 0),
        "pad_type_id": 0,
        "pad_token": pad_token,
    }
    tokenizer["truncation"] = {
        "max_length": max_length,
        "strategy": "LongestFirst",
        "stride": 0,
        "direction": "Right",
    }
    return tokenizer
