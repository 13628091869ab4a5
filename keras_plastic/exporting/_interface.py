"""What an exported model takes and gives, and how that maps onto the original's own structure."""

import dataclasses
import json
import keyword
import re
from typing import Any, NamedTuple, Self

import keras

from keras_plastic import formats
from keras_plastic._base.types import Shape
from keras_plastic._keras.internals import graph_calls
from keras_plastic.layers.internal import intake_of

METADATA_FILE = "export.json"
# In a signature, the names of a single input and of a single output.
INPUTS = "inputs"
SCORES = "scores"


class InputType(NamedTuple):
    """The shape of one example of an input, and its dtype."""

    shape: Shape
    dtype: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interface:
    """The inputs and outputs of an export.

    Attributes:
        shape, dtype: Those of one example of the original model's first input.
        preprocess: Whether the export takes uint8 images of any size instead.
        class_names: A name for each score.
        columns: The names of a table's features.
        interpolation: How images are resized: "bilinear" or "bicubic".
        squeezes: Whether an image of other proportions is squeezed. Otherwise it is cropped.
        tokenizer: For text, the content of a tokenizer.json.
        inputs: If there are several, the type of each by its name. They are not preprocessed.
        outputs: If there are several, their names.
    """

    shape: Shape
    dtype: str
    preprocess: bool
    class_names: list[Any] | None
    columns: list[str] | None
    interpolation: str
    squeezes: bool
    tokenizer: str | None
    inputs: dict[str, InputType] | None
    outputs: list[str] | None

    @property
    def resized_to(self) -> tuple[int, int] | None:
        """The (height, width) that images are cropped and resized to; None if they are not."""
        if not self.preprocess:
            return None
        height, width, _ = self.shape
        return None if height is None or width is None else (height, width)

    @property
    def signature(self) -> dict[str, InputType]:
        """The type of each input of the export, by its name."""
        if self.inputs is not None:
            return self.inputs
        shape = self.shape if self.resized_to is None else (None, None, self.shape[2])
        return {INPUTS: InputType(shape, "uint8" if self.preprocess else self.dtype)}

    @property
    def output_names(self) -> list[str]:
        """The name of each output of the export."""
        return [SCORES] if self.outputs is None else self.outputs

    def pack_inputs(self, parts: Any) -> Any:
        """Returns what the export takes, given a part for each entry of `signature`."""
        return parts[0] if self.inputs is None else dict(zip(self.inputs, parts, strict=True))

    def pack_outputs(self, outputs: Any) -> Any:
        """Returns the original's outputs as the export gives them: one, or a dict of several."""
        parts = keras.tree.flatten(outputs)
        return parts[0] if self.outputs is None else dict(zip(self.outputs, parts, strict=True))

    def named_inputs(self, batch: Any) -> dict[str, Any]:
        """Returns what the export takes, by the names of `signature`."""
        return {INPUTS: batch} if self.inputs is None else dict(batch)

    def without_rounded_padding(self) -> Self:
        """Returns it with a tokenizer that pads only to a batch's longest text.

        Rounding that length up saves Keras some compiling, and only slows other runtimes.
        """
        if not self.tokenizer:
            return self
        tokenizer = json.loads(self.tokenizer)
        tokenizer["padding"]["pad_to_multiple_of"] = None
        return dataclasses.replace(self, tokenizer=json.dumps(tokenizer))

    def attachments(self, *, int8: bool = False) -> dict[str, str]:
        """Returns the text of export.json, and of any tokenizer, by their files' names."""
        metadata: dict[str, Any] = formats.stamp("export")
        if self.inputs is None:
            metadata["input_shape"], metadata["input_dtype"] = self.signature[INPUTS]
        else:
            metadata["inputs"] = self.inputs
        if self.outputs is not None:
            metadata["outputs"] = self.outputs
        metadata["resized_to"] = self.resized_to
        metadata["class_names"] = self.class_names
        if self.columns:
            metadata["columns"] = self.columns
        if int8:
            metadata["int8"] = True
        files = {METADATA_FILE: json.dumps(metadata, indent=2)}
        if self.tokenizer:
            files["tokenizer.json"] = self.tokenizer
        return files

    def to_json(self) -> str:
        """Returns all of it as text, to hand to another process."""
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Reads what `to_json` gave."""
        fields = json.loads(text)
        fields["shape"] = tuple(fields["shape"])
        if fields["inputs"] is not None:
            fields["inputs"] = {
                name: InputType(tuple(shape), dtype)
                for name, (shape, dtype) in fields["inputs"].items()
            }
        return cls(**fields)


def interface_of(
    model: keras.Model,
    *,
    preprocess: bool,
    class_names: list[Any] | None = None,
    columns: list[str] | None = None,
) -> Interface:
    """Returns the interface of a model's export, or refuses a model that cannot be exported."""
    if graph_calls(model) is None:
        raise ValueError(
            f"The model {model.name!r} does not say what it takes. Export "
            "`keras.Sequential([keras.Input(shape), model])`."
        )
    _check_outputs(model, class_names)
    types = [
        InputType(tuple(tensor.shape[1:]), "float32" if "float" in tensor.dtype else tensor.dtype)
        for tensor in model.inputs
    ]
    is_single = len(types) == 1
    intake = intake_of(model) if is_single else None
    return Interface(
        shape=types[0].shape,
        dtype=types[0].dtype,
        preprocess=preprocess and is_single and _is_image(types[0]),
        class_names=class_names,
        columns=columns,
        interpolation="bilinear" if intake is None else intake.interpolation,
        squeezes=intake is not None and intake.squeezes,
        tokenizer=None if intake is None else intake.tokenizer,
        inputs=None if is_single else dict(zip(_input_names(model), types, strict=True)),
        outputs=None if len(model.outputs) == 1 else _names(model.output, model.output_names),
    )


def as_model_input(model: keras.Model, x: Any) -> Any:
    """Returns the export's one input, or its several by name, in the model's own structure."""
    if isinstance(model, keras.Sequential):
        return x
    parts = [x[name] for name in _input_names(model)] if isinstance(x, dict) else [x]
    return keras.tree.pack_sequence_as(model.input, parts)


def _is_image(input_type: InputType) -> bool:
    shape, dtype = input_type
    return len(shape) == 3 and shape[2] in (1, 3) and dtype in ("float32", "uint8")


def _check_outputs(model: keras.Model, class_names: list[Any] | None) -> None:
    if any(tensor.dtype == "string" for tensor in model.outputs):
        raise ValueError(
            "A model that puts out strings cannot be exported. Export its scores, with "
            "`class_names`."
        )
    if class_names is None:
        return
    if len(model.outputs) > 1:
        raise ValueError(
            f"`class_names` are for one output, and the model has {len(model.outputs)}."
        )
    shape = tuple(model.outputs[0].shape[1:])
    if shape != (len(class_names),):
        raise ValueError(
            f"There are {len(class_names)} class names, but the model's output has shape {shape}."
        )


def _input_names(model: keras.Model) -> list[str]:
    return _names(model.input, [tensor.name for tensor in model.inputs])


def _names(structure: Any, layer_names: list[str]) -> list[str]:
    """Returns distinct names for a model's inputs or outputs: a dict's keys, or the layers'."""
    if isinstance(structure, dict):
        paths = [path for path, _ in keras.tree.flatten_with_path(structure)]
        names = [_identifier("_".join(str(key) for key in path)) for path in paths]
    else:
        names = [_identifier(name) for name in layer_names]
    return [f"{name}_{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _identifier(text: str) -> str:
    """Returns `text` as a name that a signature can take as a keyword argument."""
    name = re.sub(r"\W", "_", text, flags=re.ASCII)
    if re.match(r"[\d_]", name):
        return f"x{name}"
    return f"{name}_" if keyword.iskeyword(name) else name
