"""What the recipes share: their flags, and running a ready-made sweep to its report."""

import argparse
import sys
from pathlib import Path

import keras_plastic_launcher


def recipe_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--preset", choices=["quick", "medium", "paper"], default="quick")
    parser.add_argument("--dataset", help="a name or a path, as for kp.data.load")
    parser.add_argument("--seeds", type=int, nargs="+", help="how many seeds, or a list of them")
    parser.add_argument("--out", help="the folder for the results (default: one below runs/)")
    return parser


def seeds_of(options: argparse.Namespace, count: int) -> list[int]:
    """One number is a count, unless it is 0."""
    seeds: list[int] = options.seeds or [count]
    if min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise ValueError(f"--seeds takes a count, or distinct seeds from 0. Received: {seeds}")
    return list(range(seeds[0])) if len(seeds) == 1 and seeds[0] > 0 else seeds


@keras_plastic_launcher.plain_errors()
def run_sweep(description: str, *names: str) -> None:
    """`names` are those of `kp.experiments.preset`, which shows their settings."""
    parser = recipe_parser(description)
    if len(names) > 1:
        parser.add_argument("--experiment", choices=names, help=f"default: {names[0]}")
    options = parser.parse_args()
    name = getattr(options, "experiment", None) or names[0]

    keras_plastic_launcher.prepare()
    import keras_plastic as kp

    config = kp.experiments.preset(name, size=options.preset, dataset=options.dataset)
    config["seeds"] = seeds_of(options, config["seeds"])
    out = options.out or Path(
        "runs", f"{name}-{options.preset}-{Path(config['data']['name']).name}"
    )
    runs = kp.experiments.sweep(config, out)
    print(f"\n{kp.experiments.report(out)}")
    print(f"Each run's metrics.jsonl and model.keras are in a folder below {out}")
    if any(run.state == "failed" for run in runs):
        sys.exit(1)
