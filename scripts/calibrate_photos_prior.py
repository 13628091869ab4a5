"""Measure the statistics of a named prior for colour images, on crops of four colour photographs.

python scripts/calibrate_photos_prior.py FOLDER keras_plastic/zoo/statistics/NAME.npz

FOLDER is `skimage/data` of scikit-image 0.26, which credits them: astronaut.png (NASA) and
rocket.jpg (SpaceX) are in the public domain; chelsea.png (Stefan van der Walt) and coffee.png
(Rachel Michetti) are CC0.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_plastic._base.types import Array
from keras_plastic.data.internal import resize
from keras_plastic.zoo.internal import PriorNetwork, layers_of

PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")
SHAPE = (32, 32, 3)


def crops(folder: str) -> Array:
    """128 squares of each photo, from a quarter of its shorter side to all of it."""
    random, squares = np.random.RandomState(0), []
    for name in PHOTOS:
        pixels = np.asarray(Image.open(Path(folder, name)).convert("RGB"))
        shorter = min(pixels.shape[:2])
        for side in random.randint(shorter // 4, shorter + 1, 128):
            top, left = (random.randint(length - side + 1) for length in pixels.shape[:2])
            squares.append(resize(pixels[top : top + side, left : left + side], SHAPE))
    return np.stack(squares)


def main(folder: str, path: str) -> None:
    network = PriorNetwork(layers_of(Path(path).stem), SHAPE, seed=0)
    network.calibrate(crops(folder))
    arrays: dict[str, Any] = network.statistics
    np.savez(path, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
