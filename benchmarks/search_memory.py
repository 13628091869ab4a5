"""The memory of a search's process as its trials go by, on Linux.

python benchmarks/search_memory.py   # 1,000 small trials
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras_tuner

import keras_plastic as kp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    data = kp.data.load(image_size=12)

    class Tuner(keras_tuner.Tuner):
        def on_trial_end(self, trial: Any) -> None:
            super().on_trial_end(trial)
            done = int(trial.trial_id) + 1
            if done % max(1, trials // 10) == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                print(
                    f"{done} trials: {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f} MB", flush=True
                )

    oracle = kp.search.DeepPriorOracle(
        data.input_shape, max_trials=trials, max_flops=5e5, max_features=256, epsilon=1
    )
    hypermodel = kp.search.DeepPriorHyperModel(data.input_shape, data.num_classes, examples=400)
    with tempfile.TemporaryDirectory() as folder:
        Tuner(oracle, hypermodel, directory=folder).search(
            *data.train.arrays(), validation_data=data.validation.arrays(), verbose=0
        )


if __name__ == "__main__":
    main()
