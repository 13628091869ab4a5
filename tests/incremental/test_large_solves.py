"""The iteration and the accelerator's path, against plain NumPy."""

import contextlib

import keras
import numpy as np
import pytest

from keras_plastic._keras import devices
from keras_plastic.incremental import _linear_algebra, _ridge


def problem(count, features, rank=None):
    """Features whose spreads fall off as those of images do, and five noisy classes."""
    random, rank = np.random.default_rng(0), rank or features
    causes = random.normal(size=(count, rank)) / np.arange(1, rank + 1) ** 0.7
    z = 3 + causes @ random.normal(size=(rank, features))
    scores = causes @ random.normal(size=(rank, 5)) + random.normal(0, 0.3, (count, 5))
    return z.astype("float32"), scores.argmax(1)


def exact(z, labels, strength):
    """(the scores of z, generalized cross-validation), from a singular value decomposition."""
    axes, values, _ = np.linalg.svd(z - z.mean(0, dtype="float64"), full_matrices=False)
    kept, targets = values**2 / (values**2 + strength), np.eye(5)[labels]
    scores = targets.mean(0) + axes * kept @ (axes.T @ (targets - targets.mean(0)))
    return scores, len(z) * np.sum((targets - scores) ** 2) / (len(z) - 1 - kept.sum()) ** 2


@pytest.mark.parametrize("sizes", [(900, 400), (400, 900), (900, 400, 7), (400, 900, 30)])
def test_iteration_finds_the_ridge_and_a_strength_as_good_as_the_best(sizes, monkeypatch):
    monkeypatch.setattr(_ridge, "_FEWEST_TO_ITERATE", 400)
    monkeypatch.setattr(_ridge, "_solve", None)
    z, labels = problem(*sizes)
    ridge = _ridge.ridge_from_examples(z, labels, 5)
    scores, error = exact(z, labels, ridge.strength)
    np.testing.assert_allclose(z @ ridge.kernel + ridge.bias, scores, atol=5e-3)
    assert ridge.error == pytest.approx(error, rel=0.03)
    assert error < 1.01 * min(exact(z, labels, ridge.strength * f)[1] for f in (0.316, 3.16))


@pytest.mark.parametrize("sizes", [(90, 40), (40, 90)])
def test_an_iteration_that_does_not_converge_yields_to_the_direct_solve(sizes, monkeypatch):
    monkeypatch.setattr(_ridge, "_FEWEST_TO_ITERATE", 40)
    z, labels = problem(*sizes)
    ridge = _ridge.ridge_from_examples(z.copy(), labels, 5, overwrite=True)
    scores, _ = exact(z, labels, ridge.strength)
    np.testing.assert_allclose(z @ ridge.kernel + ridge.bias, scores, atol=1e-4)


@pytest.fixture
def accelerator(monkeypatch):
    """The backend's CPU stands in for one."""
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    monkeypatch.setattr(_linear_algebra, "_FEWEST_FOR_ACCELERATOR", 1)


@pytest.mark.parametrize("sizes", [(90, 40), (40, 90)])
def test_the_accelerator_sums_and_solves_in_float64(sizes, accelerator, monkeypatch):
    monkeypatch.setattr(_linear_algebra, "_PANEL", None)  # which the processor's way needs
    z, labels = problem(*sizes)
    ridge = _ridge.ridge_from_examples(z, labels, 5)
    scores, error = exact(z, labels, ridge.strength)
    np.testing.assert_allclose(z @ ridge.kernel + ridge.bias, scores, atol=1e-9)
    assert ridge.error == pytest.approx(error, rel=1e-9)


def test_the_accelerator_reads_the_lower_half_and_refuses_what_is_not_definite(accelerator):
    inverse = _linear_algebra.Inverse.of(np.array([[1.0, 99], [1, 1]]), 1)
    np.testing.assert_allclose(inverse.after(np.eye(2)), np.linalg.inv([[2, 1], [1, 2]]))
    assert inverse.trace == pytest.approx(4 / 3)
    assert _linear_algebra.Inverse.of(np.array([[1.0, 0], [3, 1]]), 0.5) is None


def test_a_device_without_room_leaves_the_work_to_the_processor(accelerator, monkeypatch):
    real = devices.in_float64

    def exhausted(_):
        if keras.backend.backend() == "jax":
            raise pytest.importorskip("jax").errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        raise pytest.importorskip("tensorflow").errors.ResourceExhaustedError(None, None, "OOM")

    @contextlib.contextmanager
    def cramped():
        with real() as device:
            device.array = exhausted
            yield device

    monkeypatch.setattr(devices, "in_float64", cramped)
    z, labels = problem(90, 40)
    ridge = _ridge.ridge_from_examples(z, labels, 5)
    assert ridge.error == pytest.approx(exact(z, labels, ridge.strength)[1])
