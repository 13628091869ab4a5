"""Between a stream's stored inputs and the model's, on the device."""

import functools
from typing import Any

import keras
from keras import ops

from keras_plastic._base.example_arrays import by_name
from keras_plastic._engine import Backend
from keras_plastic.methods.internal import Noise, Storage
from keras_plastic.streams import Stream
from keras_plastic.streams.internal import Augment, compiled_crop_and_flip, own_augmentation
from keras_plastic.training._inputs import specs_of


def scaled_on_device(x: Any) -> Any:
    """Images travel to the device as uint8, a quarter of the bytes."""

    def one(part: Any) -> Any:
        is_uint8 = keras.backend.standardize_dtype(part.dtype) == "uint8"
        return ops.cast(part, "float32") / 255 if is_uint8 else part

    return keras.tree.map_structure(one, x)


def replay_augmentation(stream: Stream) -> Augment:
    """The stream's, unless a stored example is no image any more."""
    return False if stream[0]._change.scrambles else stream._schedule.augment


def storage_for(stream: Stream, backend: Backend) -> Storage:
    augment = replay_augmentation(stream)

    def augmented(x: Any, noise: Noise) -> Any:
        if not callable(augment):
            return compiled_crop_and_flip(x, noise.uniform((x.shape[0], 3))) if augment else x
        seed = ops.cast(noise.uniform(()) * 2**23, "int32")
        if isinstance(augment, keras.Layer):
            return own_augmentation(augment, x, seed)
        return backend.on_host(functools.partial(own_augmentation, augment), x, seed)

    spec = specs_of(by_name(stream.data.train._read(slice(1))), stream.batch_size)
    return Storage(spec, scaled_on_device, augmented)
