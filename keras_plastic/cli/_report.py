"""Write the figures, tables and web page that compare the methods of a sweep."""

import argparse

_OPTIONS = {
    "out": "where to write (default: FOLDER/report)",
    "baseline": "the variant that differences are taken from (default: the first)",
    "metric": "what to compare (default: test_accuracy, for disjoint tasks on all seen)",
    "select": "what to choose settings on (default: the metric on validation data)",
    "over": "score a run after its 'last' task (the default), or by its 'mean' over tasks",
    "along": "a key of the grid, such as model.depth, whose values are compared and not tuned",
}


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", help="a sweep's or a board's folder, or one with runs below it")
    for name, text in _OPTIONS.items():
        parser.add_argument(f"--{name}", help=text)
    parser.add_argument(
        "--also", nargs="*", metavar="METRIC", help="more for the table, or seconds or stored_bytes"
    )


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp

    arguments = {key: getattr(options, key) for key in (*_OPTIONS, "also")}
    print(kp.experiments.report(options.folder, **arguments))
    return 0
