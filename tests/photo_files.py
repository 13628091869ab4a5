"""Image files for the tests, and a classifier that tells them apart by colour."""

import keras
import numpy as np
from PIL import Image

COLOURS = {"cat": (200, 30, 30), "dog": (30, 200, 30), "ant": (30, 30, 200)}


def write_photos(folder, colour, count=3, *, seed=0, size=(12, 10)):
    """Noisy images of one colour, or of an animal's. Returns their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    colour = COLOURS.get(colour, colour)
    random = np.random.default_rng([seed, *colour])
    paths = [folder / f"{seed}-{number}.png" for number in range(count)]
    for path in paths:
        noise = random.integers(-25, 25, (*size[::-1], 3))
        Image.fromarray(np.uint8(np.clip(noise + colour, 0, 255))).save(path)
    return paths


def write_animals(root, *names, **options):
    for name in names:
        write_photos(root / name, name, **options)
    return root


def colour_encoder(side=8):
    return keras.Sequential([keras.Input((side, side, 3)), keras.layers.GlobalAveragePooling2D()])
