"""What `data` offers to the other packages. It is not for users, and may change."""

from keras_plastic.data._account import first_problem, listed, warn_of_doubts, warn_of_left_out
from keras_plastic.data._cells import encodable, hash_of
from keras_plastic.data._column_types import GAP_CODES, gap_code
from keras_plastic.data._dataset import (
    SPLITS,
    joined,
    part_of,
    require_classes,
    single_input_shape,
    stored_inputs,
    stratified_order,
    unscaled,
    values_per_example,
    with_labels,
)
from keras_plastic.data._deep_pixels import PixelRange
from keras_plastic.data._examples import Examples, ImageFiles, precise_hashes_of
from keras_plastic.data._images import ImageForm, extents, resize
from keras_plastic.data._label_sets import label_sets, single_labels
from keras_plastic.data._labels import checked_labels, checked_weights, class_for, classes_for
from keras_plastic.data._live_cells import CellReader
from keras_plastic.data._live_features import IDLE_ROWS, Feature, Row, RowCoder, Values, blank
from keras_plastic.data._live_rows import Rows, as_table, rows_of
from keras_plastic.data._npz import array_pairs, read_arrays
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._reader import InputSpec, Purpose, lists_images, paths_in, read_examples
from keras_plastic.data._schema import Schema
from keras_plastic.data._table import Table, heading_in, text_of
from keras_plastic.data._text_tables import holds_texts

__all__ = [
    "GAP_CODES",
    "IDLE_ROWS",
    "SPLITS",
    "CellReader",
    "Examples",
    "Feature",
    "ImageFiles",
    "ImageForm",
    "InputSpec",
    "PixelRange",
    "Purpose",
    "ReadOptions",
    "Row",
    "RowCoder",
    "Rows",
    "Schema",
    "Table",
    "Values",
    "array_pairs",
    "as_table",
    "blank",
    "checked_labels",
    "checked_weights",
    "class_for",
    "classes_for",
    "encodable",
    "extents",
    "first_problem",
    "gap_code",
    "hash_of",
    "heading_in",
    "holds_texts",
    "joined",
    "label_sets",
    "listed",
    "lists_images",
    "option",
    "part_of",
    "paths_in",
    "precise_hashes_of",
    "read_arrays",
    "read_examples",
    "require_classes",
    "resize",
    "rows_of",
    "single_input_shape",
    "single_labels",
    "stored_inputs",
    "stratified_order",
    "text_of",
    "unscaled",
    "values_per_example",
    "warn_of_doubts",
    "warn_of_left_out",
    "with_labels",
]
