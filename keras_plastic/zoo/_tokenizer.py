"""One tokenizer.json that does all that a publisher's files ask: case, prompt, length and padding.

A saved classifier and an export store only that, so they need no other settings.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from keras_plastic._base import checks
from keras_plastic.layers.internal import load_tokenizer
from keras_plastic.zoo._settings import Settings
from keras_plastic.zoo._text_steps import TextSteps

_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "MPNetTokenizer")
"""For these, Transformers prefers tokenizer_config.json to the normalizer in tokenizer.json."""
_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend", "XLMRobertaTokenizer")
_ROLES = ("pad", "unk", "cls", "sep", "mask", "bos", "eos")
_LISTS_OF_TOKENS = ("additional_special_tokens", "extra_special_tokens", "added_tokens_decoder")
_PROMPT_PROBES = ("word", "Two words", "7", "?")


class Tokenizer(NamedTuple):
    """The content of a tokenizer.json, and what a network must know of it.

    Attributes:
        prompt_end: The number of tokens before a text's own.
    """

    description: str
    pad_id: int
    prompt_end: int


def read_tokenizer(folder: Path, config: Settings, steps: TextSteps, limit: int) -> Tokenizer:
    """Returns the tokenizer of the model in `folder`.

    Args:
        folder: It holds tokenizer.json, and perhaps tokenizer_config.json.
        config: The model's config.json.
        steps: What Sentence Transformers' files say.
        limit: The most tokens that the network takes.
    """
    file = Settings.read(folder, "tokenizer.json", config.source)
    stated = _stated(folder, config, file)
    tokenizer = {**file.values, "padding": None, "truncation": None}
    _set_normalizer(tokenizer, stated, lowercases=steps.lowercases)
    added = _add_special_tokens(tokenizer, stated)
    opening, closing = _enclosing_tokens(file, stated)

    if steps.prompt:
        opening = opening + _prompt_tokens(tokenizer, steps.prompt, opening, closing)
        tokenizer["post_processor"] = _template(opening, closing)
    max_length = min(steps.max_length or stated.get("model_max_length", limit), limit)
    if max_length <= len(opening) + len(closing):
        raise ValueError(
            f"{config.source} takes {max_length} tokens, so none is left for a text after the "
            f"prompt {checks.shown(steps.prompt)} and the special tokens."
        )
    tokenizer["truncation"] = {
        "max_length": int(max_length),
        "strategy": "LongestFirst",
        "stride": 0,
        "direction": stated.choice("truncation_side", ["left", "right"]).title(),
    }
    pad_token = _content(stated.get("pad_token", "<pad>" if "<pad>" in added else "[PAD]"))
    pad_id = added.get(pad_token, 0)
    if pad_id == closing[-1][1]:
        raise stated.refusal("pad_token", "It must differ from the token that ends a text.")
    tokenizer["padding"] = {
        "strategy": "BatchLongest",
        "direction": "Right",
        "pad_to_multiple_of": 8,
        "pad_id": pad_id,
        "pad_type_id": 0,
        "pad_token": pad_token,
    }
    description = json.dumps(tokenizer)
    load_tokenizer(description)  # a damaged one is refused before the weights are downloaded
    return Tokenizer(description, pad_id=pad_id, prompt_end=len(opening))


def _stated(folder: Path, config: Settings, file: Settings) -> Settings:
    """Returns tokenizer_config.json, with what other files say where it is silent."""
    source = config.source
    stated = Settings.read(folder, "tokenizer_config.json", source, optional=True)
    special = Settings.read(folder, "special_tokens_map.json", source, optional=True)
    defaults = {
        "tokenizer_class": config.get("tokenizer_class", "BertTokenizer"),
        "model_max_length": stated.get("max_len"),
        "truncation_side": file.get("truncation", {}).get("direction", "Right").lower(),
        "padding_side": file.get("padding", {}).get("direction", "Right").lower(),
    }
    stated = stated.with_defaults(special.values | defaults)
    stated.require(
        auto_map=None,
        padding_side="right",
        split_special_tokens=False,
        do_basic_tokenize=True,
        never_split=None,
        add_bos_token=None,
        add_eos_token=None,
        fast_tokenizer_files=None,
    )
    if "attention_mask" not in stated.get("model_input_names", ["attention_mask"]):
        raise stated.refusal("model_input_names", "Padding is always masked.")
    return stated


def _set_normalizer(tokenizer: dict[str, Any], stated: Settings, *, lowercases: bool) -> None:
    kind = stated["tokenizer_class"].removesuffix("Fast")
    is_wordpiece = "max_input_chars_per_word" in tokenizer.get("model", {})
    if kind in _WORDPIECE_CLASSES and is_wordpiece:
        tokenizer["normalizer"] = {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": stated.get("tokenize_chinese_chars", True),
            "strip_accents": stated.get("strip_accents"),
            "lowercase": stated.get("do_lower_case", True),
        }
    elif kind not in _PLAIN_CLASSES:
        raise stated.refusal(
            "tokenizer_class",
            f"Supported: {', '.join(_PLAIN_CLASSES)}, and for WordPiece "
            f"{', '.join(_WORDPIECE_CLASSES)}.",
        )
    if lowercases:
        own = [tokenizer["normalizer"]] if tokenizer.get("normalizer") else []
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, *own]}


def _add_special_tokens(tokenizer: dict[str, Any], stated: Settings) -> dict[str, int]:
    """Makes each token that is `stated` one that is never split. Returns the ids of all such."""
    added = tokenizer.setdefault("added_tokens", [])
    ids = {token["content"]: token["id"] for token in added}
    for key in [*(f"{role}_token" for role in _ROLES), *_LISTS_OF_TOKENS]:
        tokens = stated.get(key, [])
        if key not in _LISTS_OF_TOKENS and tokens:
            tokens = [tokens]
        for token in map(_content, tokens.values() if isinstance(tokens, dict) else tokens):
            if token in ids:
                continue
            vocabulary = _vocabulary(tokenizer)
            if token not in vocabulary:
                raise stated.refusal(key, f"tokenizer.json has no {token!r}.")
            ids[token] = vocabulary[token]
            flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
            added.append({"id": ids[token], "content": token, "special": True, **flags})
    return ids


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _vocabulary(tokenizer: dict[str, Any]) -> dict[str, int]:
    """Returns each token's id. A Unigram model lists its tokens in order, each with a score."""
    own = tokenizer["model"]["vocab"]
    ids = own if isinstance(own, dict) else {token: i for i, (token, _) in enumerate(own)}
    return ids | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}


Tokens = list[tuple[str, int]]
"""The text and the id of each."""


def _enclosing_tokens(file: Settings, stated: Settings) -> tuple[Tokens, Tokens]:
    """Returns the tokens that are put before a text, and those after it."""
    processor = file.get("post_processor", {})
    opening: Tokens = []
    closing: Tokens = []
    if processor.get("type") in ("BertProcessing", "RobertaProcessing"):
        opening.append(tuple(processor["cls"]))
        closing.append(tuple(processor["sep"]))
    elif processor.get("type") == "TemplateProcessing":
        side = opening
        for piece in processor["single"]:
            if any(part["type_id"] for part in piece.values()):
                raise file.refusal("post_processor", "Every token must be in the first segment.")
            if "Sequence" in piece:
                side = closing
            else:
                special = processor["special_tokens"][piece["SpecialToken"]["id"]]
                side += zip(special["tokens"], special["ids"], strict=True)
    if not (opening and closing):
        raise file.refusal("post_processor", "It must put a token before and after a text.")
    if stated["tokenizer_class"].removesuffix("Fast") in _WORDPIECE_CLASSES:
        used = {"cls": opening[0][0], "sep": closing[-1][0], "unk": file["model"]["unk_token"]}
        for role, token in used.items():
            if _content(stated.get(f"{role}_token", token)) != token:
                raise stated.refusal(f"{role}_token", f"tokenizer.json has {token!r} for that.")
    return opening, closing


def _prompt_tokens(
    tokenizer: dict[str, Any], prompt: str, opening: Tokens, closing: Tokens
) -> Tokens:
    """Returns the prompt's tokens, which must be the same whatever text follows."""
    loaded = load_tokenizer(json.dumps(tokenizer))

    def own_ids(text: str) -> list[int]:
        (encoding,) = loaded.encode_batch([text])
        return list(encoding.ids)[len(opening) : -len(closing)]

    ids = own_ids(prompt.rstrip())
    if any(own_ids(prompt + text) != ids + own_ids(text) for text in _PROMPT_PROBES):
        raise ValueError(
            f"The prompt {checks.shown(prompt)} runs into the first word of a text. End it with a "
            "space, in `prompt` or in the model's `prompts`."
        )
    texts = {number: token for token, number in _vocabulary(tokenizer).items()}
    return [(texts[number], number) for number in ids]


def _template(opening: Tokens, closing: Tokens) -> dict[str, Any]:
    """Returns the post-processor that puts these tokens around a text."""
    sides = {"opening": opening, "closing": closing}
    before, after = ({"SpecialToken": {"id": name, "type_id": 0}} for name in sides)
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [before, first, after],
        "pair": [before, first, after, second, after],
        "special_tokens": {
            name: {
                "id": name,
                "ids": [number for _, number in tokens],
                "tokens": [text for text, _ in tokens],
            }
            for name, tokens in sides.items()
        },
    }
