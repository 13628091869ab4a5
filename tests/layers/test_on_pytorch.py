"""Our layers and regularizers under `fit` on Keras's PyTorch backend, against TensorFlow."""

import json

import numpy as np
import pytest
from helpers import run_python

pytestmark = [pytest.mark.slow, pytest.mark.tensorflow]

PROGRAM = """
    import json, keras, numpy as np
    import keras_plastic as kp

    def trained(model, name):
        random = np.random.RandomState(0)
        x = random.normal(size=(8, *model.input_shape[1:])).astype("float32")
        model.compile(keras.optimizers.SGD(0.02), "mse")
        model.fit(x, random.normal(size=(8, 2)), epochs=3, shuffle=False, verbose=0)
        model.save(f"{name}.keras")
        loaded = keras.saving.load_model(f"{name}.keras")
        return keras.ops.convert_to_numpy(loaded(x)).ravel().tolist()

    def network(layer, shape=(4,), **options):
        first = keras.layers.Dense(6, **options)
        parts = [keras.Input(shape), first, layer, keras.layers.Flatten(), keras.layers.Dense(2)]
        model = keras.Sequential(parts)
        random = np.random.RandomState(1)
        model.set_weights([random.normal(size=weight.shape) / 3 for weight in model.weights])
        return model

    results = {}
    for name in kp.layers.__all__:
        settings = {"keep": 1.0} if name == "IntervalDropout" else {}  # backends draw differently
        for shape in (4,), (3, 3, 2):
            model = network(getattr(kp.layers, name)(**settings), shape)
            results[f"{name} {shape}"] = trained(model, name)
    results["plain"] = trained(network(keras.layers.ReLU()), "plain")
    for name in sorted(set(kp.regularizers.__all__) - {"attach"}):
        regularizer = getattr(kp.regularizers, name)(0.5)
        model = kp.regularizers.attach(network(keras.layers.ReLU()), regularizer)
        results[name] = trained(model, name)
    for name in "Parseval", "Spectral":
        regularizer = getattr(kp.regularizers, name)(0.5)
        model = network(keras.layers.ReLU(), kernel_regularizer=regularizer)
        results[f"{name} of a layer"] = trained(model, name)
    print(json.dumps(results))
"""


def test_every_layer_and_regularizer_trains_and_loads_as_on_tensorflow(tmp_path):
    pytest.importorskip("torch")
    wanted, results = (
        json.loads(run_python(PROGRAM, cwd=tmp_path, KERAS_BACKEND=backend).splitlines()[-1])
        for backend in ("tensorflow", "torch")
    )
    for name, outputs in results.items():
        np.testing.assert_allclose(outputs, wanted[name], rtol=1e-4, atol=2e-5, err_msg=name)
    for name in ("L2Init", "Parseval", "Spectral", "Wasserstein"):
        assert not np.allclose(results[name], results["plain"], atol=2e-4), name
