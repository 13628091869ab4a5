import keras
import numpy as np
import pytest
from helpers import assert_weights_close
from own_models import (
    DICT_X,
    TARGETS,
    TWO_LOSSES,
    TWO_TARGETS,
    X,
    kill,
    same_start,
    subclassed,
    with_backbone,
)
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import keras_plastic as kp


def curve(folder, tag):
    events = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()
    return [(event.step, float(make_ndarray(event.tensor_proto))) for event in events.Tensors(tag)]


def test_figures_reach_the_logs_and_tensorboard_and_training_is_the_same(tmp_path):
    plain, model = same_start(with_backbone(), with_backbone())
    monitor = kp.callbacks.Monitor(DICT_X, log_dir=tmp_path / "own")
    board = keras.callbacks.TensorBoard(tmp_path / "keras", write_graph=False)
    for each, callbacks in ((plain, []), (model, [monitor, board])):
        each.get_layer("backbone").get_layer("norm").beta.assign(np.repeat([-99.0, 0], [2, 6]))
        each.compile("adam", **TWO_LOSSES)
        for _ in range(2):
            fit = each.fit(DICT_X, TWO_TARGETS, shuffle=False, verbose=0, callbacks=callbacks)
    assert_weights_close(plain, model, 0)
    assert fit.history["dead_fraction"] == [2 / 16]
    assert curve(tmp_path / "own", "dead_fraction/backbone/relu") == [(2, 0.25), (4, 0.25)]
    assert curve(tmp_path / "keras" / "train", "epoch_dead_fraction")[-1] == (0, 2 / 16)


def test_a_subclassed_model_is_measured_on_unscaled_inputs_until_it_diverges():
    model, x = subclassed(), (X > 0).astype("uint8")
    kill(model.hidden, [0])
    model.hidden.bias.assign_sub(np.full(8, 0.2, "float32"))
    kernel, bias = model.hidden.get_weights()
    model.compile(keras.optimizers.SGD(0.0), "mse")
    spoil = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: model.hidden.kernel.assign(kernel * np.nan)
    )
    callbacks = [kp.callbacks.Monitor(x), spoil]
    first, second = model.fit(x, TARGETS, epochs=2, verbose=0, callbacks=callbacks).history[
        "dead_fraction"
    ]
    assert 0 < first == np.mean((x @ kernel + bias <= 0).all(axis=0)) < 1
    assert np.isnan(second)


def test_inputs_that_do_not_fit_are_refused_before_training():
    model = subclassed()
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="incompatible"):
        model.fit(X, TARGETS, verbose=0, callbacks=[kp.callbacks.Monitor(X[:, :2])])
    assert int(model.optimizer.iterations.numpy()) == 0
