"""How a publisher prepares an image: preprocessor_config.json, or timm's `pretrained_cfg`."""

import dataclasses
from typing import Any, Self

import keras
import numpy as np

from keras_plastic._base.types import Tensor
from keras_plastic.zoo._settings import Settings

_INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}
"""By Pillow's numbers."""

_TIMM_DEFAULTS = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
_TIMM_WITHOUT_EFFECT = (
    # What the model is, and where it comes from.
    *("architecture", "tag", "tags", "description", "license", "notes", "origin_url"),
    *("paper_ids", "paper_name", "url", "file", "hf_hub_id", "source", "custom_load"),
    # Its classifier.
    *("num_classes", "label_offset", "label_names", "label_descriptions", "classifier"),
    # Other sizes than the one that timm uses unless it is asked.
    *("test_input_size", "test_crop_pct", "min_input_size", "fixed_input_size"),
    *("pool_size", "first_conv"),
)

_COMMON_DEFAULTS = {
    "do_resize": True,
    "size": 224,
    "resample": 3,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_PROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {"resample": 2, "default_to_square": True},
    "ConvNext": {"size": 384, "crop_pct": 0.875, "default_to_square": False},
    "Bit": {
        "do_center_crop": True,
        "default_to_square": False,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    },
}
_USUAL_PROCESSORS = {"vit": "ViT", "dinov2": "Bit", "resnet": "ConvNext"}
_PROCESSOR_KEYS = ("image_processor_type", "feature_extractor_type")
_PROCESSOR_WITHOUT_EFFECT = (
    *("processor_class", "_processor_class", "_valid_processor_keys", "do_convert_rgb"),
    *("data_format", "input_data_format", "device", "return_tensors", "disable_grouping"),
)
_SMALLEST_SQUEEZED_CONVNEXT = 384


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageSteps:
    """Resize to a square, crop its centre, and normalize each channel.

    Attributes:
        squeezes: Whether an oblong image is squeezed into the square. Otherwise it is cropped.
        rounds_margin: Whether half of an odd margin is rounded to even, as in timm, and not down.
        scale, offset: For each channel of pixels in [0, 1].
    """

    resize_side: int
    crop_side: int
    interpolation: str
    squeezes: bool
    rounds_margin: bool
    scale: list[float]
    offset: list[float]

    @classmethod
    def of_timm(cls, config: Settings) -> Self:
        stated = Settings(config["pretrained_cfg"], "pretrained_cfg", config.source)
        stated.refuse_all_but([*_TIMM_DEFAULTS, *_TIMM_WITHOUT_EFFECT])
        stated = stated.with_defaults(_TIMM_DEFAULTS)
        side = stated["input_size"][-1]
        stated.require(input_size=[3, side, side])
        if not 0 < stated["crop_pct"] <= 1:
            raise stated.refusal("crop_pct", "Supported: up to 1.")
        mean, std = _by_channel(stated, "mean"), _by_channel(stated, "std")
        return cls(
            resize_side=int(side / stated["crop_pct"]),
            crop_side=side,
            interpolation=stated.choice("interpolation", _INTERPOLATIONS.values()),
            squeezes=stated.choice("crop_mode", ["center", "squash"]) == "squash",
            rounds_margin=True,
            scale=(1 / std).tolist(),
            offset=(-mean / std).tolist(),
        )

    @classmethod
    def of_transformers(cls, stated: Settings, kind: str) -> Self:
        """Reads the preprocessor_config.json of a model of this `kind`."""
        processor = _processor(stated, kind)
        defaults = _COMMON_DEFAULTS | _PROCESSOR_DEFAULTS[processor]
        stated.require(do_resize=True, do_pad=False)
        stated.refuse_all_but([*defaults, *_PROCESSOR_KEYS, *_PROCESSOR_WITHOUT_EFFECT, "do_pad"])
        stated = stated.with_defaults(defaults)
        resize_side, crop_side, squeezes = _sides(stated, processor)
        white = 255 * stated["rescale_factor"] if stated["do_rescale"] else 255
        mean, std = np.zeros(3), np.ones(3)
        if stated["do_normalize"]:
            mean, std = _by_channel(stated, "image_mean"), _by_channel(stated, "image_std")
        return cls(
            resize_side=resize_side,
            crop_side=crop_side,
            interpolation=_INTERPOLATIONS[stated.choice("resample", _INTERPOLATIONS)],
            squeezes=squeezes,
            rounds_margin=False,
            scale=(white / std).tolist(),
            offset=(-mean / std).tolist(),
        )

    def with_crop_side(self, side: int) -> Self:
        """Returns the steps for a crop of another size, which shows the same part of an image."""
        resize_side = round(side * self.resize_side / self.crop_side)
        return dataclasses.replace(self, resize_side=resize_side, crop_side=side)

    def cropped_and_normalized(self, x: Tensor) -> Tensor:
        """Returns what the network takes, from resized images in [0, 1]."""
        excess = self.resize_side - self.crop_side
        if excess:
            before = round(excess / 2) if self.rounds_margin else excess // 2
            margins = (before, excess - before)
            x = keras.layers.Cropping2D((margins, margins), "channels_last", dtype="float32")(x)
        return keras.layers.Rescaling(self.scale, self.offset, dtype="float32")(x)


def _processor(stated: Settings, kind: str) -> str:
    """Returns the name of the class that Transformers would take, without its ending."""
    endings = ("ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor")
    names = {name + ending: name for name in _PROCESSOR_DEFAULTS for ending in endings}
    for key in _PROCESSOR_KEYS:
        if stated.get(key) in names:
            return names[stated[key]]
        if stated.get(key):
            raise stated.refusal(key, f"Supported: those of {', '.join(_PROCESSOR_DEFAULTS)}.")
    return _USUAL_PROCESSORS[kind]


def _sides(stated: Settings, processor: str) -> tuple[int, int, bool]:
    """Returns the side after resizing, the side after cropping, and whether resizing squeezes."""
    resize_side, squeezes = _side(stated, "size")
    crop_side = resize_side
    if processor == "ConvNext":  # its `size` is that of the crop
        stated.require(do_center_crop=False)
        if not 0 < stated["crop_pct"] <= 1:
            raise stated.refusal("crop_pct", "Supported: up to 1.")
        squeezes = crop_side >= _SMALLEST_SQUEEZED_CONVNEXT
        if not squeezes:
            resize_side = int(crop_side / stated["crop_pct"])
    elif stated["do_center_crop"]:
        crop_side, _ = _side(stated, "crop_size")
        if crop_side > resize_side:
            raise stated.refusal("crop_size", "It is larger than `size`.")
    elif not squeezes:
        raise stated.refusal("do_center_crop", "The network would see images that are not square.")
    return resize_side, crop_side, squeezes


def _side(stated: Settings, key: str) -> tuple[int, bool]:
    """Returns the side that `key` states, and whether it is both sides, not only the shorter."""
    size = stated[key]
    if isinstance(size, dict):
        size = {name: side for name, side in size.items() if side is not None}
    match size:
        case int(side):
            return side, stated["default_to_square"]
        case {"shortest_edge": int(side)} if len(size) == 1:
            return side, False
        case {"height": int(side), "width": width} | [int(side), width] if side == width:
            return side, True
    raise stated.refusal(key, "Supported: a square, or a `shortest_edge`.")


def _by_channel(stated: Settings, key: str) -> Any:
    values = np.ravel(stated[key])
    if len(values) not in (1, 3):
        raise stated.refusal(key, "Supported: one number, or three.")
    return np.broadcast_to(values, 3)
