"""FIRE and DASH on the kinds of kernel that the formulas' small network lacks."""

import keras
import numpy as np
import pytest
from drivers import both_drivers, by_train
from helpers import blobs, small_stream
from keras import layers

import keras_plastic as kp


def convolutional():
    keras.utils.set_random_seed(0)
    parts = [layers.Conv2D(5, 2), layers.BatchNormalization(), layers.DepthwiseConv2D(2)]
    return keras.Sequential([keras.Input((4, 4, 2)), *parts, layers.Flatten(), layers.Dense(3)])


def stream(**options):
    return small_stream(blobs(8, shape=(4, 4, 2), validation=0), steps_per_task=1, **options)


def nearest_orthogonal(matrices):
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right


@both_drivers
def test_fire_ends_at_the_nearest_orthogonal_matrix(drive):
    model = convolutional()
    conv, _, depthwise, _, dense = model.layers
    before = [layer.kernel.numpy() for layer in (conv, depthwise, dense)]
    drive(model, stream(), [kp.methods.FIRE(25)], rate=0.0)
    rows = before[1].reshape(2, 2, 1, 5)
    expected = [
        nearest_orthogonal(before[0]) * np.sqrt(5 / 2) / 4,
        nearest_orthogonal(rows).reshape(2, 2, 5, 1) * np.sqrt(5) / 4,
        nearest_orthogonal(before[2]) * np.sqrt(3 / 20),
    ]
    for layer, wanted in zip((conv, depthwise, dense), expected, strict=True):
        np.testing.assert_allclose(layer.kernel.numpy(), wanted, atol=1e-5)


def test_with_attention_fire_takes_every_kernel_or_only_queries_and_keys():
    options = {"patch_size": 2, "width": 4, "heads": 2, "depth": 1, "seed": 0}
    model = kp.zoo.vit_tiny(input_shape=(4, 4, 2), num_classes=3, **options)
    before = {weight.path: weight.numpy() for weight in model.weights}
    optimizer, fire = keras.optimizers.SGD(0.0), kp.methods.FIRE(30, kernels="auto")
    kp.train(model, stream(), optimizer=optimizer, methods=[fire], plan="eager")
    changed = {w.path: w.numpy() for w in model.weights if (w.numpy() != before[w.path]).any()}
    assert sorted(path.split("/")[-2] for path in changed) == ["key", "query"]
    for path, kernel in changed.items():
        wanted = nearest_orthogonal(before[path].reshape(4, 4))
        np.testing.assert_allclose(kernel.reshape(4, 4), wanted, atol=1e-5)
    kp.refresh(model, kp.methods.FIRE())
    kernels = [w for w in model.weights if w.name == "kernel"]
    assert [(w.numpy() != before[w.path]).any() for w in kernels] == [True] * 8


@both_drivers
def test_dash_scales_each_window_and_leaves_the_statistics(drive):
    model, stepped, control = (convolutional() for _ in range(3))
    before = model.layers[0].kernel.numpy()
    by_train(stepped, stream()[1:], [], rate=1.0)  # one step on all 8 examples of the next task
    pull = stepped.layers[0].kernel.numpy() - before
    lengths = np.linalg.norm(pull, axis=(0, 1)) * np.linalg.norm(before, axis=(0, 1))
    factors = ((pull * before).sum((0, 1)) / lengths).clip(0.05, 1)
    assert factors.max() > 0.3
    drive(model, stream(), [kp.methods.DASH(0.05)], rate=0.0)
    np.testing.assert_allclose(model.layers[0].kernel.numpy(), before * factors, atol=1e-4)

    model = convolutional()
    drive(model, stream(), [kp.methods.DASH(1)], rate=0.0)
    drive(control, stream(), [kp.methods.Method()], rate=0.0)
    np.testing.assert_allclose(*(m.layers[1].get_weights() for m in (model, control)), atol=1e-6)


@pytest.mark.parametrize("kind", [kp.methods.FIRE, kp.methods.DASH])
def test_other_weights_are_named_or_refused(kind, capsys):
    def model(*last):
        words = layers.Embedding(4, 3, name="words")
        return keras.Sequential([keras.Input((2,), dtype="int32"), words, *last])

    assert "words" not in kp.with_methods(model(layers.Dense(3)), [kind()]).touched_layers
    assert "leaves alone the weights of words" in capsys.readouterr().out
    with pytest.raises(ValueError, match="finds no trainable dense"):
        kp.with_methods(model(), [kind()])
