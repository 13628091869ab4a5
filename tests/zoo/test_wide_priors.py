"""Patch filters, contrast, thresholds, grids, mirroring, Fourier features and branches."""

import keras
import numpy as np
import pytest
from helpers import numpy
from scipy.spatial.distance import cdist

import keras_plastic as kp
from keras_plastic._keras import embedding
from keras_plastic.zoo._architecture import text_of
from keras_plastic.zoo._prior_string import parse

IMAGES = np.random.RandomState(0).rand(60, 7, 6, 2).cumsum(1).astype("float32") / 7
EVERYTHING = (
    "conv 130 2x2 patches contrast crelu threshold=0.5, gridpool 2, sqrt, mirror, unit"
    " | conv 3 3x3/2 same whitened threshold=0.1, sqrt, gridpool 2, fourier 5"
)


def prior(text, images=IMAGES, **options):
    return kp.zoo.deep_prior(text, input_shape=images.shape[1:], calibration=images, **options)


def patches(x, size):
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))
    return np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], -1).astype("float64")


def gridded(maps, cells):
    """Each place is shared between the cells about it, as linear interpolation would."""

    def weights(side):
        centres = (np.arange(-1, cells + 1) + 0.5) * side / cells
        rows = [np.interp(np.arange(side) + 0.5, centres, row) for row in np.eye(cells + 2)[1:-1]]
        return rows / np.sum(rows, 1, keepdims=True)

    return np.einsum("ih,jw,nhwc->nijc", weights(maps.shape[1]), weights(maps.shape[2]), maps)


def test_filters_are_whitened_patches_and_the_embedding_matches_numpy():
    model = prior("conv 130 2x2 patches contrast crelu threshold=0.5, gridpool 3")
    rows = patches(IMAGES, 2).reshape(-1, 8)  # these images are small enough to give every patch
    variances, axes = np.linalg.eigh(np.cov(rows.T, bias=True))
    zca = axes / np.sqrt(variances + 0.01 * variances.mean()) @ axes.T
    white = (patches(IMAGES, 2) - rows.mean(0)) @ zca
    lengths = np.linalg.norm(white, axis=-1).ravel()

    (kernel,) = model.get_layer("conv1").get_weights()
    distances = cdist(kernel[0, 0].T, white.reshape(-1, 8) / lengths[:, None])
    assert distances.min(1).max() < 1e-4
    assert len(set(distances.argmin(1))) == 130
    assert (lengths[distances.argmin(1)] > np.median(lengths)).all()

    z = white / np.sqrt(np.mean(white**2, -1, keepdims=True) + 0.1) @ kernel[0, 0]
    expected = gridded(np.maximum(np.concatenate([z, -z], -1) - 0.5, 0), 3)
    np.testing.assert_allclose(numpy(model(IMAGES)), expected.reshape(60, -1), atol=1e-4)


@pytest.mark.parametrize(
    "words", ["", "/2 same bias=1 fourier", " linear bias=1", " patches crelu threshold=0.3"]
)
def test_fusing_changes_nothing(words):
    text = f"conv 5 3x3{words}"
    maps = numpy(prior(text)(IMAGES))
    shape = kp.zoo.prior_cost(text, input_shape=IMAGES.shape[1:]).shape
    fused = numpy(prior(f"{text}, gridpool 2")(IMAGES))
    np.testing.assert_allclose(
        fused.ravel(), gridded(maps.reshape(-1, *shape), 2).ravel(), atol=1e-5
    )


def test_mirror_unit_and_branches():
    plain = prior("conv 4 3x3, gridpool 2, sqrt")
    mean = (numpy(plain(IMAGES)) + numpy(plain(IMAGES[:, :, ::-1].copy()))) / 2
    both = numpy(prior("conv 4 3x3, gridpool 2, sqrt, mirror, unit | gridpool 2")(IMAGES))
    np.testing.assert_allclose(
        both[:, :16], mean / np.sqrt(np.mean(mean**2, 1))[:, None], atol=1e-4
    )
    np.testing.assert_allclose(both[:, 16:], gridded(IMAGES, 2).reshape(60, -1), atol=1e-6)


def test_fourier_features_approximate_a_gaussian_kernel():
    z, rows = numpy(prior("fourier 20000")(IMAGES)), IMAGES.reshape(60, -1)
    expected = np.exp(-0.5 * 0.7**2 * cdist(rows, rows, "sqeuclidean") / rows.var(0).sum())
    np.testing.assert_allclose(z @ z.T / 20000, expected, atol=0.02)


def test_seeds_draw_other_patches_and_too_few_patches_leave_gaussian_filters():
    first, second = (prior("conv 8 2x2 patches", seed=seed).get_weights()[0] for seed in (0, 1))
    assert abs(first - second).max() > 0.1
    for images in (IMAGES[:1], 0 * IMAGES):
        kernel = prior("conv 40 2x2 patches contrast", images).get_layer("conv1").get_weights()[0]
        assert len(np.unique(kernel[0, 0], axis=1).T) == 40
        np.testing.assert_allclose(np.linalg.norm(kernel[0, 0], axis=0), 1, atol=1e-5)


def test_the_string_and_its_cost():
    assert text_of(parse(EVERYTHING)) == EVERYTHING
    cost = kp.zoo.prior_cost(EVERYTHING, input_shape=(7, 6, 2))
    first = 2 * (6 * 5 * 8 * (8 + 130) + 260 * (2 * 6 * 5 + 2 * 2 * 5))
    second = 4 * 3 * 18 * 3 + 3 * (2 * 4 * 3 + 2 * 2 * 3) + 12 * 5
    model = prior(EVERYTHING)
    assert (cost.flops, cost.parameters) == (2 * (first + second), model.count_params())
    assert cost.features == model.output_shape[1] == 4 * 260 + 10


def test_compiled_batches_equal_one_eager_call(monkeypatch):
    monkeypatch.setattr(embedding, "_LARGEST_BATCH", 7)
    model = prior(EVERYTHING)
    batches = list(embedding.embeddings(model, IMAGES))
    assert [len(batch) for batch in batches] == [7] * 8 + [4]
    np.testing.assert_allclose(np.concatenate(batches), numpy(model(IMAGES)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["a.keras", pytest.param("a.tflite", marks=pytest.mark.tensorflow)]
)
def test_a_classifier_on_one_is_saved_and_exported(name, tmp_path):
    labels = np.arange(60) % 3
    images = IMAGES[..., :1]
    clf = kp.IncrementalClassifier(prior(EVERYTHING, images)).learn(images, labels)
    clf.save(tmp_path / "whole.keras")
    loaded = kp.IncrementalClassifier.load(tmp_path / "whole.keras")
    np.testing.assert_array_equal(loaded.predict_proba(images), clf.predict_proba(images))
    assert loaded.export(tmp_path / name, preprocess=False) < 1e-4
    if name.endswith(".keras"):
        exported = keras.saving.load_model(tmp_path / name)
        assert "keras_plastic" not in exported.to_json()
        np.testing.assert_allclose(numpy(exported(images)), clf.predict_proba(images), atol=1e-4)
