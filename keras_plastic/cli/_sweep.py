"""Run a grid of methods, settings and seeds, or what is left of it."""

import argparse
import re
from pathlib import Path

from ._flags import add_config_flags, overrides


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "config", help="a TOML file, or a recipe: its file, or a name such as random_labels"
    )
    parser.add_argument("--out", help="the sweep folder (default: one below runs/)")
    parser.add_argument(
        "--preset", choices=["quick", "medium", "paper"], help="the size of a recipe"
    )
    parser.add_argument(
        "--seeds", type=int, nargs="+", metavar="N", help="how many seeds, or a list of them"
    )
    parser.add_argument("--cores", type=int, help="how many to use (default: all)")
    parser.add_argument("--slurm", action="store_true", help="submit the runs to SLURM")
    parser.add_argument("--wait", action="store_true", help="with --slurm, wait for them to end")
    parser.add_argument("--report", action="store_true", help="write the report at the end")
    add_config_flags(parser, arguments)


def execute(options: argparse.Namespace) -> int:
    import keras_plastic as kp

    config, changes, name = options.config, overrides(options), Path(options.config).stem
    if config.endswith(".py") or (re.fullmatch(r"\w+", config) and not Path(config).is_file()):
        size = options.preset or "quick"
        dataset = changes.pop("data", None) or changes.pop("data.name", None)
        config = kp.experiments.preset(config, size=size, dataset=dataset)
        name = f"{name}-{size}-{Path(config['data']['name']).name}"
    elif options.preset:
        raise ValueError(f"--preset is for recipes, and {config} is a TOML file.")
    if seeds := options.seeds:
        changes["seeds"] = seeds[0] if len(seeds) == 1 and seeds[0] else seeds
    out = options.out or Path("runs", name)
    runs = kp.experiments.sweep(
        config, out, overrides=changes, cores=options.cores, slurm=options.slurm, wait=options.wait
    )
    if options.report and any(run.state in ("done", "diverged") for run in runs):
        print(f"\n{kp.experiments.report(out)}")
    return int(any(run.state not in ("done", "diverged", "queued", "running") for run in runs))
