"""TFLite files through LiteRT's own packages, for a TensorFlow that has no `tf.lite`.

Their converter reads StableHLO, whose shapes are fixed. So the file takes one example at a time.
"""

from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.exporting._interface import Interface


def imported(name: str) -> Any:
    return checks.imported(name, "litert", "This TensorFlow lacks `tf.lite`, so a .tflite file")


def converted(model: keras.Model, interface: Interface) -> bytes:
    """With the signature that `tf.lite` gives."""
    for shape, dtype in interface.taken.values():
        if None in shape or dtype == "string":
            raise ValueError(
                f"Without `tf.lite`, LiteRT converts numbers of one shape only, and this export "
                f"takes {dtype} of shape {tuple(shape)}. For images, pass `preprocess=False` "
                "(--no-preprocess). Or export to SavedModel."
            )
    converter, ir, passes = (
        imported(f"litert_converter.{name}")
        for name in ("converter_api_ext", "mlir.ir", "mlir.passmanager")
    )
    outputs, context = interface.outputs or ["scores"], ir.Context()
    converter.prepare_mlir_context(context)
    with context, ir.Location.unknown():
        module = ir.Module.parse(_stable_hlo(model, interface))
        converter.set_signature(module.operation, "serving_default", [*interface.taken], outputs)
        module = converter.merge_modules([module])
        config = converter.ConvertToTFLConfig()
        converter.run_convert_to_tfl_passes(module, passes.PassManager(), config)
        return bytes(converter.export_flatbuffer_to_bytes(module.operation))


def _stable_hlo(model: keras.Model, interface: Interface) -> str:
    """The weights are constants in it."""
    import tensorflow as tf

    kinds = model.trainable_variables, model.non_trainable_variables
    weights = [[variable.numpy() for variable in kind] for kind in kinds]

    def serve(*inputs: Tensor) -> list[Tensor]:
        x = dict(zip(interface.taken, inputs, strict=True)) if interface.inputs else inputs[0]
        found, _ = model.stateless_call(*weights, x, training=False)
        return [found[name] for name in interface.outputs] if interface.outputs else [found]

    specs = [tf.TensorSpec((1, *shape), dtype) for shape, dtype in interface.taken.values()]
    compiled = tf.function(serve, jit_compile=True, autograph=False)
    with tf.device("CPU"):
        return str(compiled.experimental_get_compiler_ir(*specs)(stage="stablehlo"))
