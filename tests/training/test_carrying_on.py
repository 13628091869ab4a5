import copy
import gc
import shutil
import warnings
import weakref

import keras
import numpy as np
import pytest
from helpers import assert_weights_close, blobs, numpy, small_mlp

import keras_plastic as kp
from keras_plastic import methods

STREAM = kp.streams.split_classes(blobs(), classes_per_task=1, steps_per_task=5, batch_size=8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [
            methods.DarkReplay(9),
            methods.ReDo(0.5, period=3, examples=1),
            kp.regularizers.L2Init(0.1),
        ],
        pytest.param(lambda: [methods.ICaRL(9), methods.SI()], marks=pytest.mark.slow),
        pytest.param(lambda: [methods.HareAndTortoise(4), methods.AGEM(6)], marks=pytest.mark.slow),
    ],
)
def test_task_by_task_equals_one_call(make):
    whole = kp.train(small_mlp(), STREAM, methods=make(), verbose=False)
    model = small_mlp()
    result = kp.train(model, STREAM[:1], methods=make(), verbose=False)
    result = kp.train(model, STREAM[1:], after=result, verbose=False)
    assert_weights_close(model, whole.model, 0)
    for key in ("task", "step", "online_loss", "test_accuracy_seen", "val_forgetting"):
        assert [row[key] for row in result.tasks] == [row[key] for row in whole.tasks]
    np.testing.assert_array_equal(result.accuracy_matrix[1:], whole.accuracy_matrix[1:])


def test_another_stream_gets_the_next_task_numbers_and_resumes(tmp_path):
    def both():
        model = small_mlp()
        first = kp.train(model, STREAM[:2], methods=[methods.LwF()], verbose=False)
        later = kp.streams.stationary(blobs(48), steps_per_task=3, batch_size=4)
        return kp.train(model, later, after=first, run_dir=tmp_path, verbose=False)

    result, again = both(), both()
    assert [(row["task"], row["step"]) for row in result.tasks] == [(0, 5), (1, 10), (2, 13)]
    assert again.history == result.history
    assert_weights_close(again.model, result.model, 0)


def test_using_methods_again_without_after_is_pointed_out():
    model, used = small_mlp(), [methods.Replay(4), methods.WeightClipping()]
    result = kp.train(model, STREAM[:1], methods=used, verbose=False)
    for same in (kp.add_classes(model, 1), model):
        with pytest.warns(UserWarning, match="Replay.* trained this model before.*`after=`"):
            kp.train(same, STREAM[1:2], methods=used, verbose=False)
    with pytest.warns(UserWarning, match="weights have changed since"):
        kp.train(model, STREAM[1:2], after=result, verbose=False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        kp.train(small_mlp(), STREAM[:1], methods=used, verbose=False)
    with pytest.raises(ValueError, match="the one that was trained"):
        kp.train(small_mlp(width=4), STREAM, after=result)
    with pytest.raises(TypeError, match="no copy of it"):
        kp.train(model, STREAM, after=copy.copy(result))


def test_weights_that_were_changed_by_hand_are_pointed_out_and_added_classes_are_not():
    result = kp.train(small_mlp(), STREAM[:1], verbose=False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        kp.train(kp.add_classes(result.model, 1), STREAM[1:2], after=result, verbose=False)
    kp.refresh(result.model, verbose=False)
    with pytest.warns(UserWarning, match="weights have changed since") as caught:
        kp.train(result.model, STREAM[1:2], after=result, verbose=False)
    assert caught[0].filename == __file__


def test_a_trained_model_does_not_keep_its_methods_alive():
    model, method = small_mlp(), methods.Replay(4)
    kp.train(model, STREAM[:1], methods=[method], plan="eager", verbose=False)
    reference = weakref.ref(method)
    del method
    gc.collect()
    assert reference() is None


def test_a_widened_model_carries_on_with_its_optimizer_and_memory():
    optimizer, used = keras.optimizers.Adam(0.0), [methods.DarkReplay(80)]
    first = kp.train(small_mlp(), STREAM[:1], optimizer=optimizer, methods=used, verbose=False)
    stored = used[0]._memory._columns[-1].numpy()[:40]
    more = kp.streams.stationary(blobs(classes=5), steps_per_task=1, batch_size=8)
    result = kp.train(kp.add_classes(first.model, 2), more, after=first, verbose=False)
    wanted = np.hstack([stored, *[stored.mean(axis=1, keepdims=True)] * 2])
    np.testing.assert_allclose(used[0]._memory._columns[-1].numpy()[:40], wanted, atol=1e-6)
    assert int(vars(result)["_final_state"].optimizer.iterations) == 6


def test_a_finished_folder_carries_on_exactly_or_not_at_all(tmp_path):
    def both():
        used = [methods.HareAndTortoise(4), methods.Replay(9)]
        first = kp.train(small_mlp(), STREAM[:1], methods=used, run_dir=tmp_path, verbose=False)
        return kp.train(first.model, STREAM[1:2], after=first, verbose=False).model

    assert_weights_close(both(), both(), 0)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(ValueError, match="checkpoints are gone"):
        both()


def test_the_tasks_of_an_earlier_stream_keep_their_masks():
    data, result, model = blobs(200, classes=6), None, small_mlp(num_classes=6)
    for tasks in ([[0, 1], [2, 3]], [[4, 5]]):
        options = {"task_incremental": True, "steps_per_task": 2, "batch_size": 8}
        stream = kp.streams.split_classes(data, classes_per_task=tasks, **options)
        result = kp.train(model, stream, after=result, verbose=False)
    x, y = data.test.arrays()
    right = numpy(model(x)).reshape(-1, 3, 2)[np.arange(len(y)), y // 2].argmax(1) == y % 2
    wanted = [right[y // 2 == task].mean() for task in range(3)]
    np.testing.assert_allclose(result.accuracy_matrix[-1], wanted)
    assert result.tasks[-1]["test_accuracy_masked"] == pytest.approx(np.mean(wanted))


def trainer_of(result):
    return vars(result)["_final_state"].engine


def test_carrying_on_compiles_nothing_and_leaves_the_earlier_result_usable():
    def start():
        used = [methods.Replay(9), kp.regularizers.L2Init(0.1)]
        optimizer = keras.optimizers.SGD(0.1)
        return kp.train(small_mlp(), STREAM[:1], optimizer=optimizer, methods=used, verbose=False)

    first = start()
    model, weights = first.model, first.model.get_weights()
    second = kp.train(model, STREAM[1:2], after=first, verbose=False)
    assert trainer_of(second) is trainer_of(first)
    wanted = model.get_weights()
    model.set_weights(weights)
    again = kp.train(model, STREAM[1:2], after=first, verbose=False)
    assert trainer_of(again) is not trainer_of(first)
    for ours, theirs in zip(model.get_weights(), wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("change", ["frozen", "setting", "global", "batch"])
def test_what_changes_between_two_calls_takes_effect(change):
    settings = {"factor": 1.0}

    def loss(y, logits):
        return settings["factor"] * keras.ops.mean(logits**2, axis=-1)

    model, decay = small_mlp(), kp.regularizers.L2Init(0.0)
    options = {"optimizer": keras.optimizers.SGD(0.1), "methods": [decay], "loss": loss}
    first = kp.train(model, STREAM[:1], verbose=False, **options)
    first = kp.train(model, STREAM[1:2], after=first, verbose=False)  # which reads the loss's code
    layer, stream = model.get_layer("hidden1"), STREAM[2:3]
    if change == "frozen":
        layer.trainable = False
    elif change == "setting":
        decay.strength = 30
    elif change == "global":
        settings["factor"] = 0.0
    else:
        stream = kp.streams.stationary(blobs(), steps_per_task=5, batch_size=3)
    before = layer.kernel.numpy()
    second = kp.train(model, stream, after=first, verbose=False)
    moved = abs(layer.kernel.numpy() - before).max()
    assert trainer_of(second) is not trainer_of(first)
    assert {"frozen": moved == 0, "global": moved == 0, "setting": moved > 5}.get(change, moved)


@pytest.mark.parametrize("change", ["setting", "constraint"])
def test_a_cap_that_is_set_between_two_calls_takes_effect(change):
    model, cap = small_mlp(), methods.WeightCap(100, cut_back=True)
    first = kp.train(model, STREAM[:1], methods=[cap], verbose=False)
    kernel = model.get_layer("hidden1").kernel
    if change == "setting":
        cap.norm = 0.1
    else:
        kernel.constraint = keras.constraints.MaxNorm(0.1)
    kp.train(model, STREAM[1:2], after=first, verbose=False)
    np.testing.assert_allclose(np.linalg.norm(kernel.numpy(), axis=0), 0.1, rtol=0.05)
