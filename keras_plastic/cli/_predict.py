"""Print the class of each photo, and the classifier's confidence."""

import argparse
import json

from ._printing import say_table


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("model", metavar="MODEL.keras", help="a classifier that `learn` made")
    parser.add_argument("files", nargs="+", metavar="FILE", help="image files, or folders of them")
    parser.add_argument(
        "--json", action="store_true", help="print a JSON list of path, class and confidence"
    )
    parser.add_argument("--task", type=int, help="only for a classifier with a MultiHead")
    parser.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="of grey image files with more than 8 bits (default: as it was learned)",
    )
    parser.epilog = "The exit status is 1 if a file that was named, or every file, is unreadable."


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp
    from keras_plastic.data._account import Reading
    from keras_plastic.data._folders import files_of
    from keras_plastic.data._reading import first_problem, warn_of_skipped
    from keras_plastic.incremental import _photos

    clf, sources = (
        kp.IncrementalClassifier.load(options.model),
        _photos.paths_in(options.files) or [],
    )
    files = [file for source in sources for file in files_of(source)]
    skipped: list[str] = []
    pixel_range = Reading(pixel_range=options.pixel_range).pixel_range
    rows = list(clf._predictions(files, options.task, skipped, pixel_range))
    if not rows:
        warn_of_skipped(skipped[1:])
        raise ValueError(f"There is no image to classify.{first_problem(skipped)}")
    if options.json:
        found = [{"path": str(p), "class": name, "confidence": round(c, 6)} for p, name, c in rows]
        print(json.dumps(found, indent=2), flush=True)
    else:
        cells = [(path, name, f"{confidence:.1%}") for path, name, confidence in rows]
        say_table(["path", "class", "confidence"], cells, text=2)
    warn_of_skipped(skipped)
    read = {path for path, _, _ in rows}
    return int(any(not source.is_dir() and source not in read for source in sources))
