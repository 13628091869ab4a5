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

    names = [*_OPTIONS, "space", "learner"]
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    out = options.out or Path("runs", f"search-{Path(options.dataset).name}")
    found = kp.search.run(kp.data.load(options.dataset), out, calibrate=not options.pure, **given)
    print(f"\n{found}\nfigure.png and trials.csv are in {found.folder}")
    return 0
