"""Encoders from a model's files in Hugging Face's layout.

The JSON files are read first, so that a model that is refused costs no download of its weights.
"""

import dataclasses
from pathlib import Path

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._keras.embedding import PRETRAINED_NAME
from keras_plastic.layers.internal import Intake
from keras_plastic.zoo._checkpoint import Checkpoint
from keras_plastic.zoo._image_steps import ImageSteps
from keras_plastic.zoo._pretrained_bert import TEXT_KINDS, Bert
from keras_plastic.zoo._pretrained_resnet import ResNet
from keras_plastic.zoo._pretrained_vit import VisionTransformer
from keras_plastic.zoo._settings import Settings
from keras_plastic.zoo._text_steps import TextSteps
from keras_plastic.zoo._tokenizer import Tokenizer, read_tokenizer

_IMAGE_KINDS = ("dinov2", "vit", "resnet")


@dataclasses.dataclass(frozen=True)
class ImagePlan:
    """All that an image encoder is made of, except its weights."""

    network: ResNet | VisionTransformer
    steps: ImageSteps
    kind: str

    def build(self, folder: Path, source: str, revision: str | None) -> keras.Model:
        """Returns the encoder with the weights in `folder`."""
        weights = Checkpoint(folder, source, prefix=f"{self.kind}.")
        intake = Intake(
            source,
            interpolation=self.steps.interpolation,
            side=self.steps.crop_side,
            squeezes=self.steps.squeezes,
            revision=revision,
            digest=weights.digest(),
            dtype="float32",
        )
        inputs = keras.Input((self.steps.resize_side, self.steps.resize_side, 3), dtype="float32")
        images = self.steps.cropped_and_normalized(intake(inputs))
        return _model(inputs, self.network.features(weights, images))


@dataclasses.dataclass(frozen=True)
class TextPlan:
    """All that a text encoder is made of, except its weights."""

    network: Bert
    steps: TextSteps
    tokenizer: Tokenizer

    def build(self, folder: Path, source: str, revision: str | None) -> keras.Model:
        """Returns the encoder with the weights in `folder`."""
        weights = Checkpoint(folder, source, prefix=f"{self.network.kind}.")
        intake = Intake(
            source, tokenizer=self.tokenizer.description, revision=revision, digest=weights.digest()
        )
        inputs = keras.Input((None,), dtype="int32")
        ids = intake(inputs)
        mask = _mask(ids, self.tokenizer.pad_id)
        tokens = self.network.tokens(weights, ids, mask)
        return _model(inputs, self.steps.pooled(tokens, mask, self.tokenizer.prompt_end))


def read_plan(
    folder: Path, source: str, *, side: int | None, prompt: str | None
) -> ImagePlan | TextPlan:
    """Reads a model's JSON files, and refuses any setting that cannot be obeyed.

    Args:
        folder: It holds config.json, and the preprocessor's or the tokenizer's files.
        source: The model's name, for errors.
        side: The side of the images that the network sees, if not its publisher's.
        prompt: What is put before each text, if not its publisher's.
    """
    config = Settings.read(folder, "config.json", source)
    config.require(
        auto_map=None,
        quantization_config=None,
        transformers_weights=None,
        pruned_heads=None,
        is_causal=False,
        num_channels=3,
    )
    if (folder / "adapter_config.json").is_file():
        raise ValueError(f"{source} has an adapter_config.json. Merge the adapter into it first.")
    is_from_timm = config.get("pretrained_cfg") is not None
    if is_from_timm or config.choice("model_type", _IMAGE_KINDS + TEXT_KINDS) in _IMAGE_KINDS:
        if prompt is not None:
            raise ValueError(f"{source} takes images, so leave the prompt out.")
        return _timm_plan(config, side) if is_from_timm else _image_plan(folder, config, side)
    if side is not None:
        raise ValueError(f"{source} takes text, so leave the image size out.")
    network = Bert.of(config)
    steps = TextSteps.read(folder, source, prompt)
    return TextPlan(network, steps, read_tokenizer(folder, config, steps, network.max_length))


def _timm_plan(config: Settings, side: int | None) -> ImagePlan:
    network, steps = ResNet.of_timm(config), ImageSteps.of_timm(config)
    return ImagePlan(network, steps.with_crop_side(side or steps.crop_side), kind="resnet")


def _image_plan(folder: Path, config: Settings, side: int | None) -> ImagePlan:
    kind = config["model_type"]
    preprocessor = Settings.read(folder, "preprocessor_config.json", config.source)
    steps = ImageSteps.of_transformers(preprocessor, kind)
    steps = steps.with_crop_side(side or steps.crop_side)
    if kind == "resnet":
        return ImagePlan(ResNet.of_transformers(config), steps, kind)
    return ImagePlan(VisionTransformer.of(config, steps.crop_side), steps, kind)


def _mask(ids: Tensor, pad_id: int) -> Tensor:
    """Returns 0 for the padding after each text, and 1 for its tokens.

    A text may hold the padding token itself. That is no padding, since a closing token follows it.
    """
    is_other = ops.cast(ops.not_equal(ids, pad_id), "int32")
    others_before = ops.cumsum(is_other, axis=1) - is_other
    return ops.cast(others_before < ops.sum(is_other, axis=1, keepdims=True), "int32")


def _model(inputs: Tensor, outputs: Tensor) -> keras.Model:
    return keras.Model(inputs, outputs, name=PRETRAINED_NAME)
