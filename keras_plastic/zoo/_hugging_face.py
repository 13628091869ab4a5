"""A model's files as Hugging Face holds them, and the preprocessing and pooling that they state."""

import json
import os
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.checks import imported
from keras_plastic._base.text import gist
from keras_plastic._keras.embedding import PRETRAINED_NAME
from keras_plastic.layers.internal import Intake
from keras_plastic.zoo import _applications, _keras_hub

_PURPOSE = "A pretrained encoder"
_KINDS = "DINOv2, ViT, BERT and timm's ResNets"
_BICUBIC = 3
"""Pillow's number for it."""


def downloaded(name: str | os.PathLike[str]) -> Path:
    """The folder in Hugging Face's cache. The weights follow only if they can be used."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise ValueError(
            f"{str(name)!r} is no folder, no model of `keras.applications`, and no name on Hugging "
            "Face, which is like 'facebook/dinov2-small'."
            + checks.suggestion(name, _applications.names())
        )
    hub = imported("huggingface_hub", "pretrained", _PURPOSE)
    _keras_hub.library()
    try:
        _kind(Path(hub.hf_hub_download(name, "config.json")).parent, name)
        return Path(hub.snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"]))
    except (hub.errors.HfHubHTTPError, hub.errors.LocalEntryNotFoundError) as error:
        answers = (getattr(one, "response", None) for one in (error, error.__cause__))
        if any(answer is not None and answer.status_code in (401, 403, 404) for answer in answers):
            raise ValueError(
                f"There is no folder {name}, and Hugging Face offers no such model. Check the "
                "spelling. For a private or gated one, run `hf auth login`."
            ) from None
        raise ConnectionError(
            f"{name} has not been downloaded, and Hugging Face cannot be reached. Connect once, or "
            "pass a folder with the model's files."
        ) from error


def from_folder(folder: Path, source: str, side: int | None) -> keras.Model:
    kind = _kind(folder, source)
    if not any(folder.glob("model*.safetensors")):
        raise ValueError(f"{source} has no model.safetensors, and no other weights are read.")
    if kind == "bert" and side:
        raise ValueError(f"{source} takes text, so leave the image size out.")
    return _for_text(folder, source) if kind == "bert" else _for_images(folder, source, kind, side)


def _kind(folder: Path, source: str) -> str:
    config = _read(folder / "config.json")
    kind = str(config.get("model_type", config.get("architecture")))
    if "pretrained_cfg" in config and kind.startswith("resnet"):
        return "resnet"
    if kind not in ("dinov2", "vit", "bert"):
        raise ValueError(f"{source} is a model of the kind {kind!r}. Only {_KINDS} can be loaded.")
    return kind


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise FileNotFoundError(f"The model in {path.parent} lacks its {path.name}.") from None
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {gist(error)}") from None


def _for_images(folder: Path, source: str, kind: str, side: int | None) -> keras.Model:
    config = _read(folder / "config.json")
    if kind == "resnet":
        own = config["pretrained_cfg"]
        seen, mean, std = own["input_size"][-1], own["mean"], own["std"]
        taken, bicubic = int(seen / own["crop_pct"]), own["interpolation"] == "bicubic"
    else:
        own = _read(folder / "preprocessor_config.json")
        taken, bicubic = _side(own["size"]), own.get("resample") == _BICUBIC
        seen = _side(own["crop_size"]) if own.get("do_center_crop") else taken
        mean, std = own["image_mean"], own["image_std"]
    if side and side != seen:
        if kind == "vit":
            raise ValueError(f"{source} sees only images of side {seen}. Received: {side}")
        if side % config.get("patch_size", 1):
            raise ValueError(
                f"The image size of {source} must be a multiple of {config['patch_size']}. "
                f"Received: {side}"
            )
        seen, taken = side, round(side * taken / seen)
    inputs = keras.Input((taken, taken, 3))
    x = Intake(source, "bicubic" if bicubic else "bilinear", seen, dtype="float32")(inputs)
    if spare := taken - seen:
        before = round(spare / 2) if kind == "resnet" else spare // 2  # as each publisher rounds
        x = keras.layers.Cropping2D(((before, spare - before),) * 2, dtype="float32")(x)
    scale = 1 / np.array(std)
    x = keras.layers.Rescaling(scale.tolist(), (-scale * mean).tolist(), dtype="float32")(x)
    features = _keras_hub.for_images(folder, kind, config, seen)(x)
    pooled = ops.mean(features, axis=(1, 2)) if kind == "resnet" else features[:, 0]
    return keras.Model(inputs, pooled, name=PRETRAINED_NAME)


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else min(size.values())


def _for_text(folder: Path, source: str) -> keras.Model:
    """A BERT that states no pooling gets the mean of its tokens, as in Sentence Transformers."""

    def stated(name: str) -> Any:
        return _read(folder / name) if (folder / name).is_file() else {}

    config = _read(folder / "config.json")
    steps = {step["type"].rpartition(".")[2]: step["path"] for step in stated("modules.json")}
    pooling = stated(f"{steps.get('Pooling')}/config.json")
    modes = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value]
    modes = [mode.split("_")[2] for mode in modes if "sqrt" not in mode]
    mode = pooling.get("pooling_mode") or "+".join(modes) or "mean"
    others = set(steps) - {"Transformer", "Pooling", "Normalize"} or {mode} - {"mean", "cls"}
    if others:
        raise ValueError(f"{source} pools with {min(others)!r}, and only mean and cls are built.")
    longest = stated("sentence_bert_config.json").get("max_seq_length")
    tokenizer = _tokenizer(folder, longest or config["max_position_embeddings"])
    inputs = keras.Input((None,), dtype="int32")
    ids = Intake(source, tokenizer=json.dumps(tokenizer))(inputs)
    present = ops.cast(ops.not_equal(ids, tokenizer["padding"]["pad_id"]), "int32")
    tokens = ops.cast(_keras_hub.for_text(folder, config)([ids, present]), "float32")
    shares = ops.expand_dims(ops.cast(present, "float32"), -1)
    pooled = tokens[:, 0] if mode == "cls" else ops.sum(tokens * shares, 1) / ops.sum(shares, 1)
    if "Normalize" in steps:
        pooled = keras.layers.UnitNormalization(dtype="float32")(pooled)
    return keras.Model(inputs, pooled, name=PRETRAINED_NAME)


def _tokenizer(folder: Path, longest: int) -> Any:
    """The publisher's tokenizer.json, set to cut long texts and to pad a batch to its longest."""
    tokenizer = _read(folder / "tokenizer.json")
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    pad = "<pad>" if "<pad>" in special else "[PAD]"
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": 8}
    padding |= {"pad_id": special.get(pad, 0), "pad_type_id": 0, "pad_token": pad}
    cut = {"max_length": longest, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    return tokenizer | {"padding": padding, "truncation": cut}
