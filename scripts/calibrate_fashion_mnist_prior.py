"""Measure the statistics of the prior that the file is named after, on T-shirts and trousers.

python scripts/calibrate_fashion_mnist_prior.py keras_plastic/zoo/statistics/fashion_mnist.npz

Those two classes are the first task. It reads 512 of their training images in the bundled sample.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import keras_plastic as kp
from keras_plastic.zoo.internal import PriorNetwork, layers_of


def main(path: str) -> None:
    train = kp.data.load("fashion_mnist_small").train
    network = PriorNetwork(layers_of(Path(path).stem), (28, 28, 1), seed=0)
    network.calibrate(train.arrays(np.flatnonzero(train.labels < 2))[0])
    arrays: dict[str, Any] = network.statistics
    np.savez(path, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
