"""Download or decode a data set ahead of a run, and show how a folder or table is read."""

import argparse
import json

from ._printing import say, say_notes, say_table
from ._reading_flags import add_reading_flags, reading_options


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("source", help="a name such as cifar10, or a path, as for kp.data.load")
    parser.add_argument("--image-size", type=int, metavar="SIDE", help="as in the runs to come")
    parser.add_argument("--channels", type=int, choices=[1, 3], help="as in the runs to come")
    parser.add_argument("--json", action="store_true", help="print a JSON object")
    add_reading_flags(parser)
    parser.epilog = (
        "Where the data has no validation split, a run holds out a tenth of the training split, as "
        "shown. `learn` does not."
    )


def execute(options: argparse.Namespace) -> int:
    import numpy as np

    import keras_plastic as kp
    from keras_plastic._base.text import counted
    from keras_plastic.data.internal import SPLITS

    shape = {"image_size": options.image_size, "channels": options.channels}
    data = kp.data.load(options.source, **shape, **reading_options(options))
    say_notes(data.account.notes)
    counts = {
        split: np.bincount(getattr(data, split).labels, minlength=data.num_classes).tolist()
        for split in SPLITS
    }
    if options.json:
        about = {
            "name": data.name,
            "input_shape": data.input_shape,
            "class_names": data.class_names,
            "counts": counts,
        }
        print(json.dumps(about, indent=2))
        return 0
    rows = zip(data.class_names, *counts.values(), strict=True)
    cells = [[name, *(f"{n:,}" for n in (*row, sum(row)))] for name, *row in rows]
    say_table(["class", *SPLITS, "all"], cells, text=1)
    classes = counted(data.num_classes, "class")
    examples = counted(sum(map(sum, counts.values())), "example")
    say(f"{data.name}: {classes}, {examples} of shape {data.input_shape}.")
    return 0
