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
    parser.add_argument("--preset", help="of a recipe, such as quick, medium or paper")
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
    from keras_plastic.experiments.internal import find_recipe, seeds_from_flag

    source = options.config
    changes = overrides(options)
    is_name = re.fullmatch(r"\w+", source) and not Path(source).is_file()
    if is_name or source.endswith(".py"):
        dataset = changes.pop("data.name", None)
        dataset = changes.pop("data", dataset)
        settings = {"seeds": seeds_from_flag(options.seeds)} if options.seeds else {}
        config, folder = find_recipe(source).configure(options.preset, dataset, settings)
    elif options.preset:
        raise ValueError(f"--preset is for recipes, and {source} is a TOML file.")
    else:
        config = source
        folder = Path("runs", Path(source).stem)
        if options.seeds:
            changes["seeds"] = seeds_from_flag(options.seeds)
    out = options.out or folder
    runs = kp.experiments.sweep(
        config, out, overrides=changes, cores=options.cores, slurm=options.slurm, wait=options.wait
    )
    if options.report and any(run.state in ("done", "diverged") for run in runs):
        print(f"\n{kp.experiments.report(out)}")
    return int(any(run.state not in ("done", "diverged", "queued", "running") for run in runs))
