"""Put the models of a finished sweep of recipes/fast_cifar.py into the package, and score them.

python recipes/fast_cifar.py --preset medium --seeds 0 --out runs/trained
python zoo/store_trained.py runs/trained    # then: python zoo/write_cards.py

The model is always that of seed 0. It is scored as a user gets it, from the stored file.
"""

import argparse
import json
from pathlib import Path

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras
import numpy as np

import keras_plastic as kp
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.zoo.internal import learned_weights

ZOO = Path(__file__).absolute().parent
TRAINED = ZOO.parent / "keras_plastic" / "zoo" / "trained"


def store(run: kp.experiments.RunStatus) -> None:
    folder = RunFolder(run.folder)
    config, status = folder.config(), folder.status()
    assert config
    experiment = config["experiment"]
    model = keras.saving.load_model(run.folder / "model.keras")
    # Only kernels are halved. They are nearly all of the size, and a variance could overflow.
    arrays = {
        key: weight.numpy().astype("float16" if weight.ndim > 1 else "float32")
        for key, weight in learned_weights(model).items()
    }
    np.savez_compressed(
        TRAINED / f"{run.label}.npz", model=json.dumps(experiment["model"]), **arrays
    )

    stored = kp.zoo.pretrained(run.label)
    x, y = kp.data.load(experiment["data"]["name"]).test.arrays()
    is_right = stored.predict(x, batch_size=250, verbose=0).argmax(axis=1) == y
    ramp = np.linspace(0, 1, x[0].size, dtype="float32").reshape(x[:1].shape)  # for the tests
    flags = f"--preset medium --seeds 0 --precision {experiment['precision']} --only {run.label}"
    measured = {
        "command": f"python recipes/fast_cifar.py {flags}",
        "environment": {
            key: config["environment"][key]
            for key in ("keras", "backend", "device", "cpu", "threads")
        },
        "model": experiment["model"],
        "steps": run.steps,
        "seconds": round(status["seconds"]),
        "test_accuracy": float(is_right.mean()),
        "logits_of_a_ramp": [round(float(logit), 4) for logit in stored(ramp)[0]],
    }
    text = json.dumps(measured, indent=1) + "\n"
    (ZOO / "measured" / f"{run.label}.json").write_text(text, encoding="utf-8")
    print(f"{run.label}: {is_right.mean():.2%}")


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the sweep's")
    for run in kp.experiments.status(parser.parse_args().folder):
        if run.seed == 0 and run.state == "done":
            store(run)


if __name__ == "__main__":
    main()
