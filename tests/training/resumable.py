"""A run with every kind of state, as a module and as a script: resumable.py FOLDER."""

import itertools
import os
import signal
import sys

import keras
from helpers import blobs
from keras import layers

import keras_plastic as kp
from keras_plastic.training._folders._checkpointer import FolderCheckpointer


def model():
    own = kp.regularizers.L2Init(0.1) if keras.backend.backend() == "tensorflow" else None
    return keras.Sequential(
        [
            keras.Input((5, 5, 1)),
            layers.Conv2D(2, 3),
            layers.BatchNormalization(),
            kp.layers.DeepFourier(),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(3, kernel_regularizer=own),
        ]
    )


def train(folder):
    stream = kp.streams.permuted_pixels(
        blobs(shape=(5, 5, 1)), tasks=3, steps_per_task=50, batch_size=8, augment=True
    )
    methods = [
        kp.methods.ShrinkAndPerturb(0.999, 0.01),
        kp.methods.ShrinkAndPerturb(every="task"),
        kp.regularizers.Spectral(0.01),
    ]
    return kp.train(
        model, stream, methods=methods, eval_every=20, checkpoint_every=15, run_dir=folder
    )


def send_when(owner, name, condition, number):
    original = getattr(owner, name)

    def counted(*args):
        if condition(*args):
            os.kill(os.getpid(), number)
        return original(*args)

    setattr(owner, name, counted)


if __name__ == "__main__":
    if "KILL_AT_SYNC" in os.environ:  # in the middle of writing some file
        left = itertools.count(int(os.environ["KILL_AT_SYNC"]) - 1, -1)
        send_when(os, "fsync", lambda _: not next(left), signal.SIGKILL)
    if "STOP_AT" in os.environ:
        step = int(os.environ["STOP_AT"])
        send_when(FolderCheckpointer, "record", lambda _, row: row["step"] == step, signal.SIGTERM)
    train(sys.argv[1])
