"""The names in a checkpoint are a stored format."""

import keras
import numpy as np
import pytest
from helpers import final_state, small_stream

import keras_plastic as kp


def network():
    layers = [keras.layers.Dense(4, use_bias=False), keras.layers.ReLU(), keras.layers.Dropout(0.1)]
    return keras.Sequential([keras.Input((6,)), *layers, keras.layers.Dense(3)])


@pytest.mark.slow
def test_the_names_do_not_depend_on_what_the_process_built_before(tmp_path):
    for folder in ("first", "second"):
        methods = [kp.methods.ReDo(), kp.methods.Replay(5), kp.methods.ReDo()]
        options = {"optimizer": keras.optimizers.SGD(momentum=0.9), "run_dir": tmp_path / folder}
        kp.train(network, small_stream(tasks=1, steps_per_task=1), methods=methods, **options)
    assert final_state(tmp_path / "first") == final_state(tmp_path / "second")
    weights = ["Dense/kernel", "Dense 2/kernel", "Dense 2/bias"]
    assert set(final_state(tmp_path / "first")) == {
        *("step", "rows", "format_version"),
        *(f"model/{name}" for name in [*weights, "Dropout/seed_generator_state"]),
        *(f"optimizer/{name}/momentum" for name in weights),
        *("optimizer/iteration", "optimizer/learning_rate"),
        *(
            f"noise/{name}/{part}"
            for name in ("ReDo", "Replay", "ReDo 2")
            for part in ("draws", "seeds")
        ),
        *("methods/ReDo/resets", "methods/ReDo 2/resets", "methods/Replay/memory/seen"),
        *(
            f"methods/{name}/layers/0/{part}"
            for name in ("ReDo", "ReDo 2")
            for part in ("activity", "mean", "seen")
        ),
        *(f"methods/Replay/memory/{part}/{i}" for part in ("columns", "ahead/0") for i in range(3)),
        "methods/Replay/memory/ahead/1",
        *(f"loop/{name}" for name in ("step", "seeds", "diverged_at", "sums", "rounding")),
    }


def test_a_checkpoint_that_does_not_fit_names_the_state(tmp_path):
    class Grows(kp.methods.Method):
        size = 2

        def build(self, setup):
            self.table = self.state(np.zeros(self.size, "float32"))

    kp.train(network, small_stream(), methods=[Grows()], run_dir=tmp_path, plan="eager")
    Grows.size = 3
    with pytest.raises(ValueError, match=r"'methods/Grows/table' had the shape \(2,\) and now has"):
        kp.train(network, small_stream(), methods=[Grows()], run_dir=tmp_path, plan="eager")
