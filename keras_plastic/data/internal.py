"""What `data` offers to the other packages. It is not for users, and may change."""

from keras_plastic.data._account import first_problem, listed, warn_of_doubts, warn_of_left_out
from keras_plastic.data._cells import encodable, hash_of, heading_key, is_missing, numbers_in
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
from keras_plastic.data._live_cells import CellReader, Reading
from keras_plastic.data._live_features import IDLE_ROWS, Feature, Row, RowCoder, Values, blank
from keras_plastic.data._live_rows import Rows, as_table, rows_of
from keras_plastic.data._npz import array_pairs, read_arrays
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._piped_tables import piped_tables, up_to_an_error
from keras_plastic.data._reader import InputSpec, Purpose, lists_images, paths_in, read_examples
from keras_plastic.data._row_labels import (
    expected_headings,
    label_columns,
    labels_in,
    unclear_labels,
)
from keras_plastic.data._schema import Schema
from keras_plastic.data._table import Table, column_keys, heading_in, text_of
from keras_plastic.data._table_examples import check_has_headings, refuse_short_lines
from keras_plastic.data._table_files import SUFFIXES, in_lists, is_table, read_table
from keras_plastic.data._text_tables import holds_texts

__all__ = [
    "GAP_CODES",
    "IDLE_ROWS",
    "SPLITS",
    "SUFFIXES",
    "CellReader",
    "Examples",
    "Feature",
    "ImageFiles",
    "ImageForm",
    "InputSpec",
    "PixelRange",
    "Purpose",
    "ReadOptions",
    "Reading",
    "Row",
    "RowCoder",
    "Rows",
    "Schema",
    "Table",
    "Values",
    "array_pairs",
    "as_table",
    "blank",
    "check_has_headings",
    "checked_labels",
    "checked_weights",
    "class_for",
    "classes_for",
    "column_keys",
    "encodable",
    "expected_headings",
    "extents",
    "first_problem",
    "gap_code",
    "hash_of",
    "heading_in",
    "heading_key",
    "holds_texts",
    "in_lists",
    "is_missing",
    "is_table",
    "joined",
    "label_columns",
    "label_sets",
    "labels_in",
    "listed",
    "lists_images",
    "numbers_in",
    "option",
    "part_of",
    "paths_in",
    "piped_tables",
    "precise_hashes_of",
    "read_arrays",
    "read_examples",
    "read_table",
    "refuse_short_lines",
    "require_classes",
    "resize",
    "rows_of",
    "single_input_shape",
    "single_labels",
    "stored_inputs",
    "stratified_order",
    "text_of",
    "unclear_labels",
    "unscaled",
    "up_to_an_error",
    "values_per_example",
    "warn_of_doubts",
    "warn_of_left_out",
    "with_labels",
]
