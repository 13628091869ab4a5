"""A classifier as a Keras model: saving, loading and exporting it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic._keras.internals import forget_consumers, forgetting_calls
from keras_plastic._keras.models import read_model
from keras_plastic.incremental import _archive
from keras_plastic.incremental._calibration import Calibration
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._exact_head import ExactHead, ExactLearner
from keras_plastic.incremental._ledger import Ledger
from keras_plastic.incremental._readout import Readout
from keras_plastic.incremental._softmax_heads import MultiHead, SoftmaxHead
from keras_plastic.incremental._state import ClassifierState
from keras_plastic.incremental._summary import summary_of

HEADS: dict[str, type[Any]] = {"exact": ExactHead, "softmax": SoftmaxHead, "multi": MultiHead}
_BUILDING = threading.Lock()


@contextlib.contextmanager
def _building(state: ClassifierState) -> Iterator[None]:
    """Keras notes each symbolic call in the encoder, which threads share, and which lives on."""
    model = state.encoder.model
    with _BUILDING, forgetting_calls(model) if model else contextlib.nullcontext():
        yield


def save(state: ClassifierState, path: Path) -> None:
    readouts = state.readouts()
    state.encoder.checked_weights()
    label_sets, ledger = _used_label_sets(state)
    header = {
        "classes": state.classes,
        "label_sets": label_sets,
        "head": next(name for name, kind in HEADS.items() if isinstance(state.head, kind)),
        "settings": state.learner.settings(),
        **state.encoder.header(),
        "summary": summary_of(state),
    }
    arrays = state.learner.arrays() | ledger.arrays()
    if state.calibration:
        arrays |= state.calibration.arrays(state.exact("Calibration").solved())
    with _building(state):
        _archive.write(path, _as_model(state, readouts), header, arrays)


def _used_label_sets(state: ClassifierState) -> tuple[list[tuple[Any, ...]] | None, Ledger]:
    """Returns the combinations of labels that some example still has, and the ledger for them."""
    if state.label_sets is None:
        return None, state.ledger
    counts = state.ledger.counts(len(state.label_sets))
    used = sorted(labels for labels, count in zip(state.label_sets, counts, strict=True) if count)
    index = {labels: i for i, labels in enumerate(used)}
    places = np.array([index.get(labels, -1) for labels in state.label_sets])
    return used, state.ledger.regrouped(places)


def load(path: Path, **keras_options: Any) -> ClassifierState:
    header, arrays = _archive.read(path)
    encoder = FrozenEncoder.restored(read_model(path, **keras_options), header)
    if encoder.model:
        forget_consumers(encoder.model)
    state = ClassifierState(encoder, HEADS[header["head"]](**header["settings"]), header["classes"])
    if header["label_sets"] is not None:
        state.label_sets = [tuple(labels) for labels in header["label_sets"]]
        state.exact("`multi_label`").exclusive = False
    state.use_ledger(Ledger.restored(arrays, encoder.features))
    state.learner.restore(arrays)
    if encoder.schema:
        state.use_schema(encoder.schema)
    if isinstance(state.learner, ExactLearner) and "confidence" in arrays:
        state.calibration = Calibration.restored(arrays, state.learner.solved())
    return state


class Exportable(NamedTuple):
    """The arguments of `export_checked` that come from a classifier."""

    model: keras.Model
    original: Callable[[Array], Array]
    columns: list[str] | None
    rows: Array | None


@contextlib.contextmanager
def exportable(
    state: ClassifierState, readout: Readout, threshold: float | None, *, preprocess: bool
) -> Iterator[Exportable]:
    encoder = state.encoder
    encoder.checked_weights()
    # An export's own preprocessing gives pixels in [0, 1].
    is_image = (encoder.shape or ())[2:] in ((1,), (3,))
    white = 255 if preprocess and is_image and encoder.input_range == "raw" else 1

    def original(x: Array) -> Array:
        embedded = [x] if encoder.codes_rows else encoder.embed(x if white == 1 else white * x)
        return np.concatenate([readout.of(z).exported(threshold) for z in embedded])

    schema = encoder.schema
    columns = (schema.feature_names() or schema.names) if schema else None
    rows = state.typical_rows()
    if rows is not None:
        precise, rows = rows, rows.astype(np.float32)
        if state.encoder.model is None and abs(original(rows) - original(precise)).max() > 0.01:
            raise ValueError(
                "Nothing was written. An export takes float32, and a column is too far from 0 "
                "for float32 to keep its digits. Subtract a constant from it, and learn anew."
            )
    with _building(state):
        model = _as_model(state, [readout], threshold)
        if white != 1:
            pixels = keras.Input(encoder.shape)
            raw = keras.layers.Rescaling(white, dtype="float32")(pixels)
            model = keras.Model(pixels, model(raw))
        yield Exportable(model, original, columns, rows)


def _as_model(
    state: ClassifierState, readouts: list[Readout], threshold: float | None = None
) -> keras.Model:
    name, inputs, z = state.encoder.symbols()
    outputs = [one.layers(f"{name}_head{i}", z, threshold) for i, one in enumerate(readouts)]
    return keras.Model(inputs, outputs if isinstance(state.head, MultiHead) else outputs[0])
