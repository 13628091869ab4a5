import json
import math
import re
import runpy

import keras
import numpy as np
import pytest
from helpers import ROOT, finish, start_python

import keras_plastic as kp
from keras_plastic.zoo._named_priors import NAMED

pytestmark = pytest.mark.tensorflow
ZOO = ROOT / "zoo"
ROW = r"\| `(kp\.zoo\..*)` \| ([\d×]+) \| ([\d,]+) \| ([\d,]+) \| ([\d,.]+) \|$"
ROWS = sorted(
    {row for card in ZOO.glob("*.md") for row in re.findall(ROW, card.read_text("utf-8"), re.M)}
)


def traced_flops(model, only_convolutions):
    """From the products that TensorFlow would run, where the cards go by the layers."""
    import tensorflow as tf

    spec = tf.TensorSpec((1, *model.input_shape[1:]))
    total = 0
    for op in (
        tf.function(model, autograph=False).get_concrete_function(spec).graph.get_operations()
    ):
        if only_convolutions and op.type != "Conv2D":
            continue
        if op.type in ("Conv2D", "MatMul", "BatchMatMulV2"):
            kernel = op.inputs[1].shape
            inner = math.prod(kernel[:3]) if op.type == "Conv2D" else kernel[-2]
            total += inner * math.prod(op.outputs[0].shape)
        elif op.type == "Einsum":
            axes = op.get_attr("equation").decode().partition("->")[0].replace(",", "")
            sizes = [size for tensor in op.inputs for size in tensor.shape]
            total += math.prod(dict(zip(axes, sizes, strict=True)).values())
    return 2 * total


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_a_cards_line_builds_a_model_with_its_counts(row):
    model = eval(row[0], {"kp": kp})
    statistics = sum(
        2 * layer.moving_mean.shape[0]
        for layer in model.layers
        if isinstance(layer, keras.layers.BatchNormalization)
    )
    if "pretrained" in row[0]:
        statistics += sum(layer.count_params() for layer in model.layers if not layer.trainable)
    # A prior pools by products, which count only if it pools to a grid.
    in_windows = "deep_prior" in row[0] and "gridpool" not in NAMED[row[0].split('"')[1]]
    assert row[1:] == (
        "×".join(map(str, model.input_shape[1:])),
        f"{model.output_shape[1]:,}",
        f"{model.count_params() - statistics:,}",
        f"{traced_flops(model, in_windows) / 1e6:,.2f}",
    )


def test_every_model_and_named_prior_has_a_card():
    builders = set(kp.zoo.__all__) - {"deep_prior", "encoder", "prior_cost"}
    listed = {re.match(r'kp\.zoo\.(?:deep_prior\(")?(\w+)', row[0])[1] for row in ROWS}
    assert listed == builders | set(NAMED)


@pytest.mark.slow
def test_the_cards_are_what_the_run_outputs_give():
    pages = runpy.run_path(ZOO / "write_cards.py")["pages"]()
    assert pages == {page.name: page.read_text("utf-8") for page in ZOO.glob("*.md")}


@pytest.mark.slow
def test_measuring_the_mlp_again_gives_its_cards_figures(tmp_path):
    """In a process of its own, since these runs are long enough to want optimized code."""
    finish(start_python(ZOO / "measure.py", "mlp", "--out", tmp_path, cwd=tmp_path, XLA_FLAGS=""))
    now, stored = (
        [run["test_accuracy"] for run in json.loads(file.read_bytes())["runs"]]
        for file in (tmp_path / "mlp.json", ZOO / "measured" / "mlp.json")
    )
    # Each seed to two images in a thousand. On AMD and Intel, with AVX2 and AVX-512, all are equal.
    np.testing.assert_allclose(now, stored, rtol=0, atol=0.0025)
