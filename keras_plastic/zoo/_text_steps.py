"""What Sentence Transformers' files say: a text's length and prompt, and how tokens are pooled."""

import dataclasses
import re
from pathlib import Path
from typing import Self

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.zoo._settings import Settings, read_json

_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
}
"""The modes of pooling by their flags, in the order in which their results are joined."""
_MODULES = ("Transformer", "Pooling", "Normalize")
_TRANSFORMER_FILES = [f"sentence_{kind}_config.json" for kind in ("bert", "roberta", "distilbert")]
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_E5_NAME = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")
_E5_PROMPT = "query: "
"""Only E5's model card says so: texts whose embeddings are to be features get this prompt."""
_BELOW_ALL_TOKENS = 1e9


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextSteps:
    """The steps around a text network. A model that states none gets the mean of its tokens.

    Attributes:
        max_length: In tokens. None leaves it to the tokenizer.
        prompt: What is put before each text.
        pools_prompt: Whether the prompt's tokens, and those before it, are pooled too.
        modes: The kinds of pooling, whose results are joined.
        width: How many of the embedding's first values are kept. None keeps all.
    """

    max_length: int | None
    lowercases: bool
    prompt: str
    pools_prompt: bool
    modes: list[str]
    normalizes: bool
    width: int | None

    @classmethod
    def read(cls, folder: Path, source: str, prompt: str | None) -> Self:
        """Reads the files in `folder`. A `prompt` replaces the publisher's."""
        modules = _modules(folder, source)

        file = next((name for name in _TRANSFORMER_FILES if (folder / name).is_file()), None)
        transformer = Settings.read(folder, file or _TRANSFORMER_FILES[0], source, optional=True)
        transformer.require(**_PLAIN_TRANSFORMER)
        transformer.refuse_all_but(
            [*_PLAIN_TRANSFORMER, "max_seq_length", "do_lower_case", "unpad_inputs"]
        )

        pooling = Settings({}, "pooling", source)
        if "Pooling" in modules:
            pooling = Settings.read(folder, f"{modules['Pooling']}/config.json", source)
        if modules.get("Normalize"):
            file = f"{modules['Normalize']}/config.json"
            names = dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")
            normalize = Settings.read(folder, file, source, optional=True)
            normalize.require(**names)
            normalize.refuse_all_but(names)

        model = Settings.read(folder, "config_sentence_transformers.json", source, optional=True)
        model.require(model_type="SentenceTransformer")
        known = ["model_type", "prompts", "default_prompt_name", "truncate_dim"]
        model.refuse_all_but([*known, "__version__", "requirements", "similarity_fn_name"])

        return cls(
            max_length=transformer.get("max_seq_length"),
            lowercases=transformer.get("do_lower_case", False),
            prompt=_publishers_prompt(model) if prompt is None else prompt,
            pools_prompt=pooling.get("include_prompt", True),
            modes=_pooling_modes(pooling),
            normalizes="Normalize" in modules,
            width=model.get("truncate_dim"),
        )

    def pooled(self, tokens: Tensor, mask: Tensor, prompt_end: int) -> Tensor:
        """Returns each text's embedding.

        Args:
            tokens: A vector for each token.
            mask: Integers that are 0 at padding, and 1 elsewhere.
            prompt_end: The number of tokens before the text's own.
        """
        first = prompt_end if self.prompt and not self.pools_prompt else 0
        if first:
            mask = mask * ops.cast(ops.cumsum(mask, axis=1) > first, "int32")
        weights = ops.expand_dims(ops.cast(mask, "float32"), -1)
        parts = [
            tokens[:, first] if mode == "cls" else _pooled(tokens, weights, mode)
            for mode in self.modes
        ]
        x = parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=-1)
        if self.normalizes:
            x = keras.layers.UnitNormalization(dtype="float32")(x)
        return x[:, : self.width] if self.width else x


def _pooled(tokens: Tensor, weights: Tensor, mode: str) -> Tensor:
    if mode == "max":
        return ops.max(tokens - _BELOW_ALL_TOKENS * (1.0 - weights), axis=1)
    count = ops.sum(weights, axis=1)
    return ops.sum(tokens * weights, axis=1) / (count if mode == "mean" else ops.sqrt(count))


def _modules(folder: Path, source: str) -> dict[str, str]:
    """Returns the subfolder of each step that modules.json lists, by the name of its class."""
    if not (folder / "modules.json").is_file():
        return {}
    modules: dict[str, str] = {}
    for place, entry in enumerate(read_json(folder, "modules.json", source)):
        module = Settings(entry, "modules.json", source)
        package, _, kind = module["type"].rpartition(".")
        is_standard = package == "models" or package.startswith("sentence_transformers")
        if not is_standard or (kind,) != _MODULES[place : place + 1]:
            raise module.refusal("type", f"Supported, in this order: {', '.join(_MODULES)}.")
        if kind == "Transformer":
            module.require(path="")
        module.refuse_all_but(["idx", "name", "path", "type"])
        modules[kind] = module["path"]
    return modules


def _pooling_modes(pooling: Settings) -> list[str]:
    others = dict.fromkeys(["pooling_mode_weightedmean_tokens", "pooling_mode_lasttoken"], False)
    pooling.require(**others)
    widths = ["word_embedding_dimension", "embedding_dimension"]
    pooling.refuse_all_but([*_POOLING_FLAGS, *others, *widths, "pooling_mode", "include_prompt"])
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
    stated = pooling.get("pooling_mode") or flagged or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    if not set(modes) <= set(_POOLING_FLAGS.values()):
        raise pooling.refusal("pooling_mode", f"Supported: {', '.join(_POOLING_FLAGS.values())}.")
    return modes


def _publishers_prompt(model: Settings) -> str:
    if model.get("default_prompt_name"):
        prompts = model["prompts"]
        return str(prompts[model.choice("default_prompt_name", prompts)] or "")
    return _E5_PROMPT if _E5_NAME.fullmatch(model.source.rpartition("/")[2]) else ""
