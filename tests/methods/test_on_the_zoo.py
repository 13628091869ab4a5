import numpy as np
import pytest
from helpers import blobs, small_stream

import keras_plastic as kp
from keras_plastic import methods


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "options"),
    [
        (kp.zoo.wide_resnet, {"depth": 10, "width_factor": 1, "width": 4, "activation": "crelu"}),
        (kp.zoo.vit_tiny, {"depth": 1, "width": 6, "activation": "fourier"}),
    ],
)
def test_methods_compose_on_convolutions_and_attention(build, options):
    resetters = [
        methods.ReDo(1.0, period=2, examples=1, centred=True),
        methods.ContinualBackprop(0.1, maturity=1),
    ]
    others = [
        methods.UPGD(0.01),
        methods.WeightCap(),
        methods.WeightClipping(),
        methods.NormalizeAndProject(kernels="hidden"),
        methods.HareAndTortoise(3, momentum=0.5),
    ]
    result = kp.train(
        build(input_shape=(4, 4, 1), num_classes=3, **options),
        small_stream(blobs(shape=(4, 4, 1)), steps_per_task=2),
        methods=resetters + others,
        diagnostics=True,
    )
    assert all(int(method.resets) > 0 for method in resetters)
    assert 0 < result.tasks[-1]["sign_entropy"] <= 1
    assert np.isfinite(result.tasks[-1]["gradient_norm"])


@pytest.mark.tensorflow  # eager JAX would compile every operation
def test_fresh_attention_weights_have_the_spread_of_the_first_ones():
    model = kp.zoo.vit_tiny(input_shape=(4, 4, 1), num_classes=3, depth=1, width=48)
    kernels = [weight for weight in model.weights if weight.ndim == 3 and "kernel" in weight.name]
    before = [kernel.numpy() for kernel in kernels]
    stream = small_stream(blobs(shape=(4, 4, 1)), steps_per_task=1)
    kp.train(model, stream, methods=[methods.FreshNetwork()], plan="eager")
    assert len(kernels) == 4
    for kernel, first in zip(kernels, before, strict=True):
        assert kernel.numpy().std() == pytest.approx(first.std(), rel=0.05)
        assert np.abs(kernel.numpy() - first).mean() > first.std() / 2
