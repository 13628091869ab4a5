"""Small models with seeded weights in Hugging Face's layout, and variants of their settings.

scripts/write_publishers_embeddings.py runs each variant through its publisher's library.
"""

import json
import zlib

import numpy as np
from safetensors.numpy import save_file

WIDTH, POSITIONS = 8, 160
WORDS = [
    "[CLS]",
    "[PAD]",
    "[SEP]",
    "[UNK]",
    "[MASK]",
    "a",
    "b",
    "c",
    "A",
    "é",
    "e",
    ":",
    "你",
    "你好",
]
TEXTS = ["a b c", "A é 你好", "", "a [PAD] b [SEP] [PAD]", "a b " * 40 + "c " * 120]
IMAGES = np.random.RandomState(0).randint(0, 256, (2, 23, 23, 3)).astype("uint8")
OBLONG_IMAGES = np.random.RandomState(1).randint(0, 256, (2, 19, 41, 3)).astype("uint8")


def _linears(names, outputs=WIDTH, inputs=WIDTH):
    shapes = {"weight": (outputs, inputs), "bias": (outputs,)}
    return {f"{name}.{part}": shape for name in names for part, shape in shapes.items()}


def _norms(names, width=WIDTH, parts=("weight", "bias")):
    return {f"{name}.{part}": (width,) for name in names for part in parts}


def _blocks(start, attention, hidden, output, norms):
    shapes = _linears(f"attention.{name}" for name in attention.split()) | _norms(norms.split())
    shapes |= _linears([hidden], outputs=2 * WIDTH) | _linears([output], inputs=2 * WIDTH)
    return {f"{start}.{i}.{name}": shape for i in (0, 1) for name, shape in shapes.items()}


_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}


def _text_model(kind):
    config = {"model_type": kind, "vocab_size": len(WORDS), "max_position_embeddings": POSITIONS}
    shapes = _norms(["embeddings.LayerNorm"])
    shapes["embeddings.word_embeddings.weight"] = (len(WORDS), WIDTH)
    shapes["embeddings.position_embeddings.weight"] = (POSITIONS, WIDTH)
    mlp = "intermediate.dense", "output.dense"
    if kind == "distilbert":
        config |= {"dim": WIDTH, "n_layers": 2, "n_heads": 2, "hidden_dim": 2 * WIDTH}
        attention, norms = "q_lin k_lin v_lin out_lin", "sa_layer_norm output_layer_norm"
        shapes |= _blocks("transformer.layer", attention, "ffn.lin1", "ffn.lin2", norms)
    elif kind == "mpnet":
        config |= _SIZES | {"intermediate_size": 2 * WIDTH}
        attention, norms = "attn.q attn.k attn.v attn.o", "attention.LayerNorm output.LayerNorm"
        shapes |= _blocks("encoder.layer", attention, *mlp, norms)
        shapes["encoder.relative_attention_bias.weight"] = (32, 2)
    else:
        config |= _SIZES | {"intermediate_size": 2 * WIDTH}
        attention = "self.query self.key self.value output.dense"
        norms = "attention.output.LayerNorm output.LayerNorm"
        shapes |= _blocks("encoder.layer", attention, *mlp, norms)
        shapes["embeddings.token_type_embeddings.weight"] = (2, WIDTH)
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": word, "special": True, **_FLAGS}
            for i, word in enumerate(WORDS[:5])
        ],
        "normalizer": {"type": "BertNormalizer", "lowercase": False, **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 0], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: i for i, word in enumerate(WORDS)},
        },
    }
    return shapes, {
        "config.json": config,
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": False,
            "pad_token": "[PAD]",
            "model_max_length": POSITIONS - 2,
        },
        "modules.json": modules("Transformer", "Pooling"),
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH},
    }


def modules(*kinds):
    """Returns the content of a modules.json."""
    return [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(kinds)
    ]


def _vision_transformer(kind):
    config = {"model_type": kind, "image_size": 12, "patch_size": 4, **_SIZES}
    shapes = {"embeddings.cls_token": (1, 1, WIDTH), **_norms(["layernorm"])}
    shapes["embeddings.position_embeddings"] = (1, 10, WIDTH)
    shapes["embeddings.patch_embeddings.projection.weight"] = (WIDTH, 3, 4, 4)
    shapes["embeddings.patch_embeddings.projection.bias"] = (WIDTH,)
    attention = "attention.query attention.key attention.value output.dense"
    if kind == "vit":
        config["intermediate_size"] = 2 * WIDTH
        norms = "layernorm_before layernorm_after"
        shapes |= _blocks("encoder.layer", attention, "intermediate.dense", "output.dense", norms)
        preprocessor = {"image_processor_type": "ViTImageProcessor", "size": 12}
    else:
        config["mlp_ratio"] = 2
        shapes |= _blocks("encoder.layer", attention, "mlp.fc1", "mlp.fc2", "norm1 norm2")
        scales = [f"encoder.layer.{i}.layer_scale{j}" for i in (0, 1) for j in (1, 2)]
        shapes |= _norms(scales, parts=["lambda1"])
        preprocessor = {"image_processor_type": "BitImageProcessor", "size": 19, "crop_size": 16}
    return shapes, {"config.json": config, "preprocessor_config.json": preprocessor}


def _convolution(name, norm, outputs, inputs, size):
    parts = ["weight", "bias", "running_mean", "running_var"]
    return {f"{name}.weight": (outputs, inputs, size, size), **_norms([norm], outputs, parts)}


def _resnet(layer_type):
    def convolution(name, *sizes):
        return _convolution(f"{name}.convolution", f"{name}.normalization", *sizes)

    shapes = convolution("embedder.embedder", 4, 3, 7)
    for stage, (inputs, outputs) in enumerate([(4, 8), (8, 16)]):
        block, narrow = f"encoder.stages.{stage}.layers.0", outputs // 4
        path = [(outputs, inputs, 3), (outputs, outputs, 3)]
        if layer_type == "bottleneck":
            path = [(narrow, inputs, 1), (narrow, narrow, 3), (outputs, narrow, 1)]
        for i, sizes in enumerate(path):
            shapes |= convolution(f"{block}.layer.{i}", *sizes)
        shapes |= convolution(f"{block}.shortcut", outputs, inputs, 1)
    config = {"model_type": "resnet", "layer_type": layer_type, "embedding_size": 4}
    return shapes, {
        "config.json": config | {"hidden_sizes": [8, 16], "depths": [1, 1]},
        "preprocessor_config.json": {"image_processor_type": "ConvNextImageProcessor", "size": 32},
    }


def _timm_resnet():
    shapes, inputs = _convolution("conv1", "bn1", 64, 3, 7), 64
    for stage, outputs in enumerate([64, 128, 256, 512], start=1):
        if stage > 1:
            shortcut = f"layer{stage}.0.downsample"
            shapes |= _convolution(f"{shortcut}.0", f"{shortcut}.1", outputs, inputs, 1)
        for block, i in [(0, 1), (0, 2), (1, 1), (1, 2)]:
            start = f"layer{stage}.{block}"
            shapes |= _convolution(f"{start}.conv{i}", f"{start}.bn{i}", outputs, inputs, 3)
            inputs = outputs
    config = {"architecture": "resnet18", "num_classes": 0, "pretrained_cfg": TIMM_STEPS}
    return shapes, {"config.json": config}


TIMM_STEPS = {"input_size": [3, 32, 32], "crop_pct": 0.9, "num_classes": 0}
_MODELS = {
    "bert": lambda: _text_model("bert"),
    "distilbert": lambda: _text_model("distilbert"),
    "mpnet": lambda: _text_model("mpnet"),
    "vit": lambda: _vision_transformer("vit"),
    "dinov2": lambda: _vision_transformer("dinov2"),
    "resnet": lambda: _resnet("bottleneck"),
    "basic_resnet": lambda: _resnet("basic"),
    "timm": _timm_resnet,
}
TEXT_MODELS = ("bert", "distilbert", "mpnet")


def write_model(folder, kind, changes=None, *, prefix="", seed=0):
    """Writes a model, and returns its folder. `changes` has keys or a list for each JSON file."""
    shapes, files = _MODELS[kind]()
    for name, change in (changes or {}).items():
        files[name] = files.get(name, {}) | change if isinstance(change, dict) else change
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    weights = {}
    for name, shape in shapes.items():
        is_qkv_bias = "attention.attention" in name and name.endswith(".bias")
        if is_qkv_bias and not files["config.json"].get("qkv_bias", True):
            continue
        random = np.random.RandomState([seed, zlib.crc32(name.encode())])
        values = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        weights[prefix + name] = (abs(values) + 1 if "_var" in name else values).astype("float32")
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
TOKENIZER, POOLING = "tokenizer_config.json", "1_Pooling/config.json"
TRANSFORMER, MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"
PROMPT = {"prompts": {"other": "c ", "usual": "b a: "}, "default_prompt_name": "usual"}
_FLAGGED = {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_max_tokens": True}
_SQUEEZED_TIMM = {"crop_mode": "squash", "interpolation": "bilinear", "mean": [0.1, 0.2, 0.9]}

VARIANTS = {
    **{kind: (kind, {}) for kind in _MODELS},
    "layer_norm_eps": ("bert", {CONFIG: {"layer_norm_eps": 0.1}}),
    "hidden_act": ("bert", {CONFIG: {"hidden_act": "gelu_new"}}),
    "activation": ("distilbert", {CONFIG: {"activation": "relu"}}),
    "max_seq_length": ("bert", {TRANSFORMER: {"max_seq_length": 9}}),
    "model_max_length": ("bert", {TOKENIZER: {"model_max_length": 5}}),
    "max_position_embeddings": ("bert", {TOKENIZER: {"model_max_length": 10**30}}),
    "truncation_side": ("bert", {TOKENIZER: {"truncation_side": "left"}}),
    "do_lower_case": ("bert", {TRANSFORMER: {"do_lower_case": True}}),
    "do_lower_case of the tokenizer": ("bert", {TOKENIZER: {"do_lower_case": True}}),
    "strip_accents": ("bert", {TOKENIZER: {"strip_accents": True}}),
    "tokenize_chinese_chars": ("bert", {TOKENIZER: {"tokenize_chinese_chars": False}}),
    "additional_special_tokens": ("bert", {TOKENIZER: {"additional_special_tokens": ["你好"]}}),
    "tokenizer_class": (
        "bert",
        {TOKENIZER: {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}},
    ),
    "pooling_mode": ("bert", {POOLING: {"pooling_mode": ["mean", "cls"]}}),
    "pooling flags": ("bert", {POOLING: _FLAGGED}),
    "Normalize and truncate_dim": (
        "bert",
        {
            "modules.json": modules("Transformer", "Pooling", "Normalize"),
            MODEL: {"truncate_dim": 5},
        },
    ),
    "default_prompt_name": ("bert", {MODEL: PROMPT}),
    "prompts without a default": ("bert", {MODEL: {"prompts": PROMPT["prompts"]}}),
    "include_prompt": (
        "bert",
        {MODEL: PROMPT, POOLING: {"include_prompt": False, "pooling_mode": ["cls", "mean"]}},
    ),
    "qkv_bias": ("vit", {CONFIG: {"qkv_bias": False, "hidden_act": "silu"}}),
    "do_normalize": ("vit", {PREPROCESSOR: {"do_normalize": False, "resample": 3}}),
    "do_rescale": ("vit", {PREPROCESSOR: {"do_rescale": False, "image_std": [99, 80, 60]}}),
    "rescale_factor": ("dinov2", {PREPROCESSOR: {"rescale_factor": 0.01, "image_mean": 0.2}}),
    "do_center_crop": (
        "vit",
        {PREPROCESSOR: {"size": 17, "do_center_crop": True, "crop_size": 12}},
    ),
    "crop_pct": ("resnet", {PREPROCESSOR: {"crop_pct": 0.7}}),
    "a large ConvNext size": ("resnet", {PREPROCESSOR: {"size": 384}}),
    "downsample_in_bottleneck": ("resnet", {CONFIG: {"downsample_in_bottleneck": True}}),
    "downsample_in_first_stage": ("resnet", {CONFIG: {"downsample_in_first_stage": True}}),
    "crop_mode": ("timm", {CONFIG: {"pretrained_cfg": TIMM_STEPS | _SQUEEZED_TIMM}}),
}
"""A kind of model and the changes to its files, by a name for the setting."""


def inputs_of(variant):
    """Returns texts, or images: oblong ones if the publisher squeezes them."""
    kind, _ = VARIANTS[variant]
    if kind in TEXT_MODELS:
        return TEXTS
    squeezes = kind == "vit" or variant in ("a large ConvNext size", "crop_mode")
    return OBLONG_IMAGES if squeezes else IMAGES
