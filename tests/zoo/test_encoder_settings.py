"""Each setting in a publisher's files is obeyed, or the model is refused by that setting's name."""

import hashlib
import json
import zipfile
from pathlib import Path

import keras
import ml_dtypes
import numpy as np
import pytest
from model_folders import (
    CONFIG,
    MODEL,
    OBLONG_IMAGES,
    POOLING,
    PREPROCESSOR,
    PROMPT,
    TEXTS,
    TIMM_STEPS,
    TOKENIZER,
    TRANSFORMER,
    VARIANTS,
    inputs_of,
    modules,
    write_model,
)
from safetensors.numpy import load_file, save_file

import keras_plastic as kp
from keras_plastic.layers.internal import intake_of, token_ids
from keras_plastic.zoo import _checkpoint

PUBLISHERS = np.load(Path(__file__).with_name("publishers_embeddings.npz"))
"""From scripts/write_publishers_embeddings.py."""


def embed(folder, x, **options):
    return kp.IncrementalClassifier(kp.zoo.encoder(folder, **options)).embed(x)


def assert_is_the_publishers(found, variant):
    expected = PUBLISHERS[variant]
    np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_setting_is_obeyed_as_by_the_publishers_library(variant, tmp_path):
    kind, changes = VARIANTS[variant]
    found = embed(write_model(tmp_path, kind, changes), inputs_of(variant))
    assert_is_the_publishers(found, variant)
    if changes and variant not in ("tokenizer_class", "prompts without a default"):
        with pytest.raises(AssertionError):  # so ignoring the setting would fail
            assert_is_the_publishers(found, kind)


def timm_steps(**changes):
    return {"pretrained_cfg": TIMM_STEPS | changes}


@pytest.mark.parametrize(
    ("kind", "file", "change", "name"),
    [
        ("bert", CONFIG, {"model_type": "gpt2"}, None),
        ("bert", CONFIG, {"position_embedding_type": "relative_key"}, None),
        ("bert", CONFIG, {"is_decoder": True}, None),
        ("bert", CONFIG, {"hidden_act": "mish"}, None),
        ("bert", CONFIG, {"auto_map": {"AutoModel": "own.Model"}}, None),
        ("bert", CONFIG, {"quantization_config": {"load_in_8bit": True}}, None),
        ("bert", CONFIG, {"pruned_heads": {"0": [1]}}, None),
        ("mpnet", CONFIG, {"relative_attention_num_buckets": 64}, None),
        ("bert", "modules.json", modules("Transformer", "Pooling", "Dense"), "type"),
        ("bert", "modules.json", modules("Transformer", "Normalize", "Pooling"), "type"),
        ("bert", POOLING, {"pooling_mode": "lasttoken"}, None),
        ("bert", POOLING, {"pooling_mode_weightedmean_tokens": True}, None),
        ("bert", POOLING, {"a_later_setting": 1}, None),
        ("bert", TRANSFORMER, {"transformer_task": "fill-mask"}, None),
        ("bert", TRANSFORMER, {"tokenizer_args": {"model_max_length": 4}}, None),
        ("bert", MODEL, {"model_type": "SparseEncoder"}, None),
        ("bert", MODEL, {"default_prompt_name": "absent", "prompts": {"a": "a "}}, None),
        ("bert", TOKENIZER, {"padding_side": "left"}, None),
        ("bert", TOKENIZER, {"tokenizer_class": "BertJapaneseTokenizer"}, None),
        ("bert", TOKENIZER, {"split_special_tokens": True}, None),
        ("bert", TOKENIZER, {"cls_token": "[MASK]"}, None),
        ("bert", TOKENIZER, {"pad_token": "[SEP]"}, None),
        ("bert", TOKENIZER, {"additional_special_tokens": ["<new>"]}, None),
        ("bert", "tokenizer.json", {"post_processor": {"type": "ByteLevel"}}, None),
        ("vit", CONFIG, {"num_channels": 1}, None),
        ("vit", CONFIG, {"patch_size": [4, 2]}, None),
        ("dinov2", CONFIG, {"use_swiglu_ffn": True}, None),
        ("vit", PREPROCESSOR, {"resample": 1}, None),
        ("vit", PREPROCESSOR, {"do_resize": False}, None),
        ("vit", PREPROCESSOR, {"size": {"height": 12, "width": 16}}, None),
        ("vit", PREPROCESSOR, {"do_flip_channel_order": True}, None),
        ("vit", PREPROCESSOR, {"image_processor_type": "CLIPImageProcessor"}, None),
        ("dinov2", PREPROCESSOR, {"do_center_crop": False}, None),
        ("dinov2", PREPROCESSOR, {"crop_size": 20}, None),
        ("resnet", CONFIG, {"hidden_act": "gelu"}, None),
        ("timm", CONFIG, {"architecture": "resnet50d"}, None),
        ("timm", CONFIG, {"global_pool": "max"}, None),
        ("timm", CONFIG, {"model_args": {"output_stride": 8}}, None),
        ("timm", CONFIG, timm_steps(crop_mode="border"), "crop_mode"),
        ("timm", CONFIG, timm_steps(interpolation="lanczos"), "interpolation"),
        ("timm", CONFIG, timm_steps(input_size=[3, 32, 64]), "input_size"),
    ],
)
def test_a_setting_is_refused_by_name_without_the_weights(kind, file, change, name, tmp_path):
    write_model(tmp_path, kind, {file: change})
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=f"sets `{name or next(iter(change))}` to"):
        kp.zoo.encoder(tmp_path)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "vit", "resnet"])
def test_a_model_that_was_saved_with_a_head(kind, tmp_path):
    write_model(tmp_path, kind, prefix=f"{kind}.")
    assert_is_the_publishers(embed(tmp_path, inputs_of(kind)), kind)


def test_shards_with_the_first_berts_names_and_their_digest(tmp_path):
    whole = write_model(tmp_path, "bert") / "model.safetensors"
    assert (
        intake_of(kp.zoo.encoder(tmp_path)).digest == hashlib.sha256(whole.read_bytes()).hexdigest()
    )
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in load_file(whole).items()
    }
    whole.unlink()
    shards = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in weights.items() if shards[k] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_is_the_publishers(embed(tmp_path, TEXTS), "bert")
    joined = b"".join((tmp_path / f"model-{i}.safetensors").read_bytes() for i in (0, 1))
    assert intake_of(kp.zoo.encoder(tmp_path)).digest == hashlib.sha256(joined).hexdigest()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_in_half_precision(dtype, tmp_path):
    file = write_model(tmp_path, "bert") / "model.safetensors"
    rounded = {name: values.astype(dtype) for name, values in load_file(file).items()}
    save_file({name: values.astype("float32") for name, values in rounded.items()}, file)
    expected = embed(tmp_path, TEXTS[:2])
    save_file(rounded, file)
    np.testing.assert_array_equal(embed(tmp_path, TEXTS[:2]), expected)


def test_a_large_table_is_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(_checkpoint, "_VALUES_AT_ONCE", 40)
    model = kp.zoo.encoder(write_model(tmp_path, "bert"))
    assert [w.shape[1] for w in model.weights if "word_embeddings" in w.path] == [3, 3, 2]
    assert_is_the_publishers(kp.IncrementalClassifier(model).embed(TEXTS), "bert")


@pytest.mark.parametrize("kind", ["bert", "dinov2", "resnet"])
def test_keras_global_settings_change_no_embedding(kind, tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    assert_is_the_publishers(embed(write_model(tmp_path, kind), inputs_of(kind)), kind)


def test_a_prompt_can_be_given_or_taken_away_and_e5_has_its_own(tmp_path):
    plain = write_model(tmp_path / "plain", "bert")
    assert_is_the_publishers(embed(plain, TEXTS, prompt="b a: "), "default_prompt_name")
    prompted = write_model(tmp_path / "prompted", "bert", {MODEL: PROMPT})
    assert_is_the_publishers(embed(prompted, TEXTS, prompt=""), "bert")
    e5 = write_model(tmp_path / "e5-small-v2", "bert")
    np.testing.assert_allclose(embed(e5, ["a b"]), embed(plain, ["query: a b"]), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("bert", {"prompt": "a"}, "runs into the first word"),
        ("bert", {"prompt": "a " * 200}, "none is left for a text"),
        ("bert", {"image_size": 8}, "leave the image size out"),
        ("bert", {"revision": "main"}, "leave the revision out"),
        ("vit", {"prompt": "a "}, "leave the prompt out"),
        ("vit", {"image_size": 16}, "only images of side 12"),
        ("dinov2", {"image_size": 15}, "multiple of 4"),
    ],
)
def test_an_argument_that_does_not_suit_the_model(kind, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        kp.zoo.encoder(write_model(tmp_path, kind), **options)


@pytest.mark.parametrize(
    ("kind", "file", "content", "message"),
    [
        ("vit", CONFIG, None, "lacks its config.json"),
        ("vit", PREPROCESSOR, None, "lacks its preprocessor_config.json"),
        ("vit", "model.safetensors", None, "no model.safetensors"),
        ("bert", "tokenizer.json", None, "lacks its tokenizer.json"),
        ("vit", CONFIG, "{", "config.json is damaged"),
        ("vit", CONFIG, "[]", "config.json .* is damaged"),
        ("vit", "model.safetensors", "version 1", "model.safetensors is damaged"),
        ("bert", "adapter_config.json", "{}", "Merge the adapter"),
        (
            "bert",
            CONFIG,
            '{"model_type": "bert", "num_attention_heads": 2}',
            "lack encoder.layer.2",
        ),
    ],
)
def test_what_is_missing_or_damaged_is_named(kind, file, content, message, tmp_path):
    (write_model(tmp_path, kind) / file).unlink(missing_ok=True)
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        kp.zoo.encoder(tmp_path)


def classifier(folder, x):
    head = kp.incremental.ExactHead(expansion=0)
    return kp.IncrementalClassifier(kp.zoo.encoder(folder), head=head).learn(x, list(range(len(x))))


@pytest.mark.parametrize("variant", ["include_prompt", "mpnet"])
def test_a_saved_classifier_and_its_export_keep_the_prompt(variant, tmp_path):
    clf = classifier(write_model(tmp_path, *VARIANTS[variant]), TEXTS)
    clf.save(tmp_path / "m.keras")
    assert_is_the_publishers(
        kp.IncrementalClassifier.load(tmp_path / "m.keras").embed(TEXTS), variant
    )
    clf.export(tmp_path / "e.keras")
    ids = token_ids(zipfile.ZipFile(tmp_path / "e.keras").read("tokenizer.json").decode(), TEXTS)
    scores = keras.saving.load_model(tmp_path / "e.keras")(ids)
    np.testing.assert_allclose(scores, clf.predict_proba(TEXTS), atol=1e-3)


def test_an_export_squeezes_as_the_publisher_does(tmp_path):
    kp.export(kp.zoo.encoder(write_model(tmp_path, "vit")), tmp_path / "e.keras")
    found = keras.saving.load_model(tmp_path / "e.keras")(OBLONG_IMAGES)
    # What an export promises. It may round a pixel that lies halfway the other way.
    np.testing.assert_allclose(found, PUBLISHERS["vit"], atol=0.01 * abs(PUBLISHERS["vit"]).max())
