"""The logits of a model that ends in a softmax or a sigmoid.

From probabilities, a class that the model has all but ruled out gets no gradient. Classes that have
not arrived yet end up just there, and would then never be learned.
"""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.devices import avoiding_onednn_fault
from keras_plastic._keras.graph import flat_graph
from keras_plastic._keras.internals import all_layers, shadowed, with_mask_of
from keras_plastic._keras.models import at_least_float32

_SQUASHING = keras.activations.softmax, keras.activations.sigmoid


class Logits:
    """Calls a model, and notes what went into the function that squashed each output.

    Every pass of training goes through here, so it also steers around oneDNN's wrong gradient.
    `input_scale` has a factor for each input, by which it is multiplied on its way to the model.
    """

    def __init__(self, model: keras.Model, input_scale: Any = None) -> None:
        self._input_scale = input_scale
        self._model, self._heads = model, output_calls(model)
        self._takes_training = "training" in inspect.signature(model.call).parameters
        self._names = {layer: name for layer in all_layers(model) if (name := _squashing(layer))}
        self._pass = threading.local()  # each replica is traced in a thread of its own
        self._installed = False
        self._squashes: dict[int, Callable[..., Tensor]] = {}

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Replicas' threads may interleave, so enter this around all of them."""
        with contextlib.ExitStack() as undo:
            if not self._installed:
                self._installed = True
                undo.callback(setattr, self, "_installed", False)
                undo.enter_context(avoiding_onednn_fault(self._model))
                for layer, name in self._names.items():
                    undo.enter_context(shadowed(layer, name, self._noting(layer, name)))
            yield

    def _noting(self, layer: keras.Layer, name: str) -> Callable[..., Tensor]:
        squash = getattr(layer, name)

        def note(inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            outputs = squash(inputs, *args, **kwargs)
            if hasattr(self._pass, "notes"):
                self._pass.notes.append((layer, squash, inputs, outputs))
            return outputs

        return note

    def __call__(self, x: Any, *, training: bool) -> tuple[Any, Any]:
        """(the model's outputs, their logits in float32)."""
        if self._input_scale is not None:
            x = keras.tree.map_structure(_times, x, self._input_scale)
        self._pass.notes = []
        try:
            with self.installed():
                outputs = self._model(x, **{"training": training} if self._takes_training else {})
        finally:
            notes = vars(self._pass).pop("notes")
        flat = keras.tree.flatten(outputs)
        for place, output in enumerate(flat):
            head, nth = self._heads.get(place, (None, 0))  # its result may have been cast since
            by_layer = [note for note in notes if note[0] is head][nth:]
            if found := [note for note in notes if note[3] is output] or by_layer:
                _, self._squashes[place], flat[place], _ = found[0]
        logits = [
            None if z is None else with_mask_of(output, at_least_float32(z))
            for z, output in zip(flat, keras.tree.flatten(outputs), strict=True)
        ]
        return outputs, keras.tree.pack_sequence_as(outputs, logits)

    def squashed(self, logits: Any) -> Any:
        """The outputs that the model makes of `logits`. It must have been called before."""
        flat = keras.tree.flatten(logits)
        for place, squash in self._squashes.items():
            flat[place] = with_mask_of(flat[place], squash(flat[place]))
        return keras.tree.pack_sequence_as(logits, flat)


def _times(x: Tensor, factor: int) -> Tensor:
    return x if factor == 1 else x * factor


def _squashing(layer: keras.Layer) -> str | None:
    """The attribute that holds the layer's softmax or sigmoid."""
    if isinstance(layer, keras.layers.Softmax):
        return "call"
    return "activation" if vars(layer).get("activation") in _SQUASHING else None


def output_calls(model: keras.Model) -> dict[int, tuple[Any, int]]:
    """For each output, (the layer that makes it, its earlier calls), past layers that only cast."""
    calls, found = flat_graph(model) or [], {}
    made = {v.place: call for call in calls for v in call.outputs if v.place is not None}
    for place, call in made.items():
        while _only_casts(call.layer) and (before := call.inputs[0].producer):
            call = before
        found[place] = call.layer, [c for c in calls if c.layer is call.layer].index(call)
    return found


def _only_casts(layer: Any) -> bool:
    linear = getattr(layer, "activation", None) is keras.activations.linear
    return isinstance(layer, keras.layers.Identity) or (
        isinstance(layer, keras.layers.Activation) and linear
    )
