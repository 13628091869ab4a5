"""Find a deep prior by Q-learning, or carry on with a search."""

import argparse
from pathlib import Path
from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS

_OPTIONS: dict[str, dict[str, Any]] = {
    "max_trials": {"type": int, "help": "default: 200"},
    "reward": {"choices": ["ridge", "adam"], "help": "default: ridge; adam is the paper's"},
    "classes": {"type": int, "nargs": "+", "help": "the only class indices to search on"},
    "examples": {"type": int, "help": "for each reward (default: 4000 for ridge, all for adam)"},
    "epochs": {"type": int, "help": "for the adam reward (default: 30)"},
    "max_flops": {"type": float, "help": "for one image (default: 5e7)"},
    "max_features": {"type": int, "help": "the largest embedding (default: 8192)"},
    "max_depth": {"type": int, "help": "the most convolutions (default: 12)"},
    "epsilon": {"type": float, "help": "a constant in place of the schedule; 1 is random search"},
    "seed": {"type": int, "help": "default: 0"},
}


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "--dataset", default="fashion_mnist_small", help="a name or a path (default: %(default)s)"
    )
    parser.add_argument("--out", help="the search folder (default: runs/search-DATASET)")
    for name, settings in _OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **settings)
    for flag, settings in SEARCH_FLAGS.items():
        parser.add_argument(flag, **settings)


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp

    # Flags that were left out are not passed on, so that the library's defaults hold.
    arguments = {}
    for name in [*_OPTIONS, "space", "learner"]:
        if getattr(options, name) is not None:
            arguments[name] = getattr(options, name)
    out = options.out if options.out else Path("runs", f"search-{Path(options.dataset).name}")
    data = kp.data.load(options.dataset)
    result = kp.search.run(data, out, calibrate=not options.pure, **arguments)
    print(f"\n{result}\nfigure.png and trials.csv are in {result.folder}")
    return 0
