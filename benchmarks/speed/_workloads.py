"""What is timed, and what every contender shares: the images, the weights and the clock."""

import dataclasses
import importlib.util
import math
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Measurement = dict[str, Any]
"""The key "seconds" has a time for each round. That of the first includes compiling."""


@dataclasses.dataclass(frozen=True)
class Workload:
    """What a contender is timed on, round by round.

    A round is a task: `steps` steps on newly permuted pixels, then a pass in inference mode.

    A ResNet's pixels stay in place. With DER++ they do too, and a task has two new classes.
    For a search, a round is one trial on `examples` images.
    """

    title: str
    model: str = "mlp"
    width: int = 100
    batch: int = 1
    optimizer: str = "adam"
    rate: float = 1e-3
    method: str = ""
    examples: int = 2048
    steps: int = 2048
    rounds: int = 6
    seeds: int = 1
    precision: str = "float32"
    activation: str = "relu"
    depth: int = 3

    def shrunk(self) -> "Workload":
        """Returns a copy that is only large enough to show that it runs."""
        sizes = {"width": 4, "batch": 4, "examples": 40, "steps": 3, "rounds": 2, "seeds": 2}
        if self.method == "der":  # its rounds are the five tasks of two classes
            sizes["rounds"] = self.rounds
        small: dict[str, Any] = {key: min(size, getattr(self, key)) for key, size in sizes.items()}
        return dataclasses.replace(self, **small)

    def data(self) -> tuple[Array, Array]:
        """Returns the bundled sample, repeated if it is too small; for a ResNet at 32×32×3."""
        x, y = _sample("train")
        rows = np.resize(np.random.default_rng(0).permutation(len(x)), self.examples)
        x, y = x[rows], y[rows]
        if self.model == "resnet18":
            x = np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, axis=-1)
        return x, y


_SGD = Workload("MLP 3×100, batch 1, SGD", optimizer="sgd", rate=0.003)
_LARGE = Workload("MLP 3×256, batch 256, Adam", width=256, batch=256, examples=4096, steps=256)
_RESNET = Workload(
    "ResNet-18 of width 64", model="resnet18", width=64, batch=64, examples=64, steps=3, rounds=6
)
_TRIAL = Workload("search trial", model="trial", examples=4000, rounds=3)
_like = dataclasses.replace
_NARROW = _like(_RESNET, title="ResNet-18 of width 16", width=16, examples=256, steps=12)

WORKLOADS = {
    "sgd": _SGD,
    "cbp": _like(
        _SGD, title="MLP 3×100, batch 1, SGD, continual backprop", method="continual_backprop"
    ),
    "der": Workload(
        "MLP 2×100, batch 10, SGD, DER++ on five tasks of two classes",
        depth=2,
        batch=10,
        optimizer="sgd",
        rate=0.03,
        method="der",
        examples=6000,
        steps=1200,
        rounds=5,
    ),
    "adam16": Workload("MLP 3×100, batch 16, Adam", batch=16, steps=1024),
    "adam256": _LARGE,
    "resnet": _RESNET,
    "resnet16": _NARROW,
    "spectral": _like(_LARGE, title="spectral", method="spectral"),
    "redo": _like(_LARGE, title="ReDo", method="redo"),
    "l2_init": _like(_LARGE, title="L2-init", method="l2_init"),
    "ridge": _like(_TRIAL, title="ridge reward, 4,000 images", optimizer="ridge", rounds=10),
    "adam_few": _like(_TRIAL, title="30 epochs of Adam, 4,000 images"),
    "adam_all": _like(_TRIAL, title="30 epochs of Adam, 54,000 images", examples=54000, rounds=3),
    "seeds": _like(
        _SGD,
        title="Ten seeds of the MLP 3×100, batch 1, SGD",
        seeds=10,
        examples=1000,
        steps=1000,
        rounds=4,
    ),
    "tasks100": Workload("100 tasks", batch=16, examples=256, steps=16, rounds=100),
    "tasks1000": Workload("1,000 tasks", batch=16, examples=256, steps=16, rounds=1000),
    "data1": Workload("5,400 images", batch=100, examples=5400, steps=54),
    "data10": Workload("54,000 images", batch=100, examples=54000, steps=540),
    "resnet250": _like(
        _RESNET,
        title="ResNet-18, batch 250, bfloat16",
        batch=250,
        examples=1000,
        steps=100,
        precision="mixed_bfloat16",
    ),
}
for _name in ("resnet", "resnet16"):
    WORKLOADS[f"{_name}_half"] = _like(WORKLOADS[_name], precision="mixed_bfloat16")
for _name in ("sgd", "adam16", "adam256", "resnet16", "resnet16_half", "resnet_half"):
    WORKLOADS[f"{_name}_fourier"] = _like(WORKLOADS[_name], activation="stable_fourier")


def _sample(split: str) -> tuple[Array, Array]:
    package = importlib.util.find_spec("keras_plastic")  # importing it would load Keras
    assert package
    bundled = Path(str(package.origin)).parent / "data" / "bundled"
    with np.load(bundled / "fashion_mnist_small.npz") as sample:
        return sample[f"x_{split}"], sample[f"y_{split}"].astype("int64")


def held_out() -> tuple[Array, Array]:
    """Returns the 1,000 images on which a trial is scored."""
    return _sample("test")


def initial_kernel(layer: str, shape: tuple[int, ...], seed: int) -> Array:
    """Returns Glorot's uniform draw, with the outputs last."""
    bound = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
    random = np.random.default_rng([seed, zlib.crc32(layer.encode())])
    return random.uniform(-bound, bound, shape).astype("float32")


class Clock:
    """Times rounds. Before each, `wait` lets the other contenders take their turn."""

    wait: ClassVar[Callable[[], None]] = lambda: None

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._start()

    def _start(self) -> None:
        Clock.wait()
        self._started = time.perf_counter()

    def mark(self) -> None:
        self.seconds.append(time.perf_counter() - self._started)
        self._start()


def product_rate(multiply: Callable[[], object], size: int) -> Measurement:
    """Returns the best rate of eight calls. `multiply` waits for a product of square matrices."""
    clock = Clock()
    for _ in range(8):
        multiply()
        clock.mark()
    return {"flops_per_second": 2 * size**3 / min(clock.seconds)}
