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
CROPS_PER_PHOTO = 128


def crops(folder: str) -> Array:
    """Returns random squares of each photo, from a quarter of its shorter side to all of it."""
    random = np.random.RandomState(0)
    squares = []
    for name in PHOTOS:
        pixels = np.asarray(Image.open(Path(folder, name)).convert("RGB"))
        height, width, _ = pixels.shape
        shorter = min(height, width)
        for side in random.randint(shorter // 4, shorter + 1, CROPS_PER_PHOTO):
            top = random.randint(height - side + 1)
            left = random.randint(width - side + 1)
            squares.append(resize(pixels[top : top + side, left : left + side], SHAPE))
    return np.stack(squares)


def main(folder: str, path: str) -> None:
    network = PriorNetwork(layers_of(Path(path).stem), SHAPE, seed=0)
    network.calibrate(crops(folder))
    arrays: dict[str, Any] = network.statistics
    np.savez(path, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
