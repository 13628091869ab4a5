"""Sweep a card's models over their seeds, and keep what was measured in zoo/measured/.

python zoo/measure.py resnet18                       # then: python zoo/write_cards.py
python zoo/measure.py --validate "conv 64 3x3, avgpool 6/4" --dataset cifar10

The runs are those of recipes/functions/zoo_models.py. An interrupted sweep resumes from its folder
below runs/. A finished one is deleted, so that the next call measures the code as it is then.
Priors need whole data sets. It runs on Linux, where it can read the peak of memory.
"""

import argparse
import json
import shutil
import tomllib
import zlib
from pathlib import Path
from typing import Any

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras_plastic as kp
from keras_plastic._engine import backend_for
from keras_plastic._stored.run_folder import RunFolder

ZOO = Path(__file__).absolute().parent
FUNCTIONS = ZOO.parent / "recipes" / "functions" / "zoo_models.py"
SEEDS = [0, 1, 2]


def source(dataset: str, files: Path | None) -> str:
    """Returns the data set's file in the folder `files` if there is one, or else its name."""
    if files and (files / f"{dataset}.npz").exists():
        return str(files / f"{dataset}.npz")
    return dataset


def variant(
    name: str, card: dict[str, Any], arguments: dict[str, Any], files: Path | None
) -> dict[str, Any]:
    """Returns the variant for one entry of a card's `measured`."""
    if not card.get("prior"):
        function = {"name": f"{FUNCTIONS}:growing_pool", "builder": name, "arguments": arguments}
        return {"data": "fashion_mnist_small", "function": function}
    # A prior that was chosen for a data set is calibrated there, and learns all of it.
    chosen_for = arguments.get("dataset")
    if chosen_for:
        data = {"name": source(chosen_for, files), "validation": 0}
    else:
        side, _, channels = kp.zoo.deep_prior(name).input_shape[1:]
        data = {"name": "fashion_mnist", "image_size": side, "channels": channels}
    return {"data": data, "function": prior_function(name, calibrate=bool(chosen_for))}


def prior_function(prior: str, **arguments: Any) -> dict[str, Any]:
    return {"name": f"{FUNCTIONS}:disjoint_classes", "prior": prior, **arguments}


def sweep(config: dict[str, Any], out: Path) -> list[kp.experiments.RunStatus]:
    """Runs one seed at a time, so that none slows another, and prints the table."""
    runs = kp.experiments.sweep(config, out, cores=1)
    for run in runs:
        if run.state != "done":
            raise RuntimeError(f"The run in {run.folder} is {run.state}: {run.message}")
    print(f"\n{kp.experiments.report(out)}")
    return runs


def measure(name: str, card: dict[str, Any], files: Path | None, out: Path) -> dict[str, Any]:
    """Returns the content of the card's file in zoo/measured/."""
    entries = {
        f"{name} {json.dumps(arguments)}": arguments for arguments in card.get("measured", [{}])
    }
    variants = {label: variant(name, card, entry, files) for label, entry in entries.items()}
    runs = sweep({"seeds": SEEDS, "variants": variants}, out)
    finals = {(run.label, run.seed): RunFolder(run.folder).rows()[-1] for run in runs}
    config = RunFolder(runs[0].folder).config()
    assert config
    environment = config["environment"] | {"device": backend_for(kp.zoo.mlp(depth=0)).device()}
    return {
        "command": f"python zoo/measure.py {name}",
        "environment": {
            key: environment[key] for key in ("keras", "backend", "device", "cpu", "threads")
        },
        "peak_bytes": round(1e9 * max(final["peak_gigabytes"] for final in finals.values())),
        "seeds": SEEDS,
        "runs": [
            {
                "arguments": arguments,
                "test_accuracy": [round(finals[label, seed]["test_accuracy"], 6) for seed in SEEDS],
                "seconds": [round(finals[label, seed]["wall_seconds"], 1) for seed in SEEDS],
            }
            for label, arguments in entries.items()
        ],
    }


@keras_plastic_launcher.plain_errors()
def main() -> None:
    cards = tomllib.loads((ZOO / "cards.toml").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("card", nargs="?", choices=cards)
    choice.add_argument("--validate", metavar="STRING", help="only score a prior that has no card")
    parser.add_argument("--out", type=Path, default=ZOO / "measured", help="the folder to write to")
    parser.add_argument("--dataset", default="fashion_mnist", help="for --validate")
    parser.add_argument("--files", type=Path, help="a folder whose NAME.npz replaces a download")
    options = parser.parse_args()
    if options.validate:
        folder = Path("runs", f"zoo-validate-{zlib.crc32(options.validate.encode()):08x}")
        function = prior_function(options.validate, calibrate=True, split="val")
        sweep({"data": source(options.dataset, options.files), "function": function}, folder)
    else:
        folder = Path("runs", f"zoo-{options.card}")
        measured = measure(options.card, cards[options.card], options.files, folder)
        options.out.mkdir(parents=True, exist_ok=True)
        file = options.out / f"{options.card}.json"
        file.write_text(json.dumps(measured, indent=1) + "\n", encoding="utf-8")
    shutil.rmtree(folder)
    print(f"It is finished, so {folder} has been deleted.")


if __name__ == "__main__":
    main()
