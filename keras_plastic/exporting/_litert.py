"""TFLite files through LiteRT's own packages, for a TensorFlow that has no `tf.lite`.

Their converter reads StableHLO, whose shapes are fixed. So the file takes one example at a time.
"""

from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.exporting._interface import Interface


def import_litert(name: str) -> Any:
    """Returns a module of LiteRT's, or says how to install it."""
    return checks.import_optional(
        name, "litert", "This TensorFlow lacks `tf.lite`, so a .tflite file"
    )


def convert(model: keras.Model, interface: Interface) -> bytes:
    """Returns the content of a .tflite file, with the signature that `tf.lite` would give it."""
    for shape, dtype in interface.signature.values():
        if None in shape or dtype == "string":
            raise ValueError(
                f"Without `tf.lite`, LiteRT converts numbers of one shape only, and this export "
                f"takes {dtype} of shape {tuple(shape)}. For images, pass `preprocess=False` "
                "(--no-preprocess). Or export to SavedModel."
            )
    converter = import_litert("litert_converter.converter_api_ext")
    ir = import_litert("litert_converter.mlir.ir")
    passes = import_litert("litert_converter.mlir.passmanager")
    input_names = list(interface.signature)
    output_names = interface.output_names
    context = ir.Context()
    converter.prepare_mlir_context(context)
    with context, ir.Location.unknown():
        module = ir.Module.parse(_stable_hlo(model, interface))
        converter.set_signature(module.operation, "serving_default", input_names, output_names)
        module = converter.merge_modules([module])
        config = converter.ConvertToTFLConfig()
        converter.run_convert_to_tfl_passes(module, passes.PassManager(), config)
        return bytes(converter.export_flatbuffer_to_bytes(module.operation))


def _stable_hlo(model: keras.Model, interface: Interface) -> str:
    """Returns the model's StableHLO for one example, with the weights as constants."""
    import tensorflow as tf

    trainable = [variable.numpy() for variable in model.trainable_variables]
    non_trainable = [variable.numpy() for variable in model.non_trainable_variables]

    def serve(*inputs: Tensor) -> list[Tensor]:
        x = interface.pack_inputs(inputs)
        outputs, _ = model.stateless_call(trainable, non_trainable, x, training=False)
        if interface.outputs is None:
            return [outputs]
        return [outputs[name] for name in interface.outputs]

    specs = [tf.TensorSpec((1, *shape), dtype) for shape, dtype in interface.signature.values()]
    compiled = tf.function(serve, jit_compile=True, autograph=False)
    with tf.device("CPU"):
        return str(compiled.experimental_get_compiler_ir(*specs)(stage="stablehlo"))
