"""The benchmark's sections: who takes turns with whom, and the table that each gives."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator

from _contenders import CONTENDERS, Contender
from _workloads import WORKLOADS, Measurement, Workload

Entry = tuple[str, str]
"""The names of a workload and of a contender."""
_LOSS_TOLERANCE = 0.1
_ACCURACY_TOLERANCE = 0.05
_SHORT_RUN_LOSS_TOLERANCE = 0.35  # after a dozen steps, chance still shows


@dataclasses.dataclass(frozen=True)
class Measured:
    """What a contender measured on a workload."""

    entry: Entry
    work: Workload
    measurement: Measurement

    @property
    def contender(self) -> Contender:
        _, name = self.entry
        return CONTENDERS[name]

    @property
    def rounds(self) -> list[float]:
        """The seconds of each round but the first, which compiles."""
        return list(self.measurement["seconds"][1:])

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def ratio_to(self, other: "Measured") -> float:
        """Returns its time over the other's, in the median round, whose turns are close in time."""
        return statistics.median(a / b for a, b in zip(self.rounds, other.rounds, strict=False))

    def learned_like(self, other: "Measured") -> bool:
        if self.work.optimizer == other.work.optimizer and self.work.examples < other.work.examples:
            return True  # the same learner on less data is listed for scale only
        if "accuracy" in self.measurement:
            return bool(
                abs(self.measurement["accuracy"] - other.measurement["accuracy"])
                < _ACCURACY_TOLERANCE
            )
        short = self.work.steps * self.work.rounds < 100
        tolerance = _SHORT_RUN_LOSS_TOLERANCE if short else _LOSS_TOLERANCE
        return bool(abs(self.measurement["loss"] / other.measurement["loss"] - 1) < tolerance)


Rows = Iterator[dict[str, str]]


@dataclasses.dataclass(frozen=True)
class Section:
    """A table. The entries of a heat take turns, and by default must learn like its first."""

    title: str
    heats: list[list[Entry]]
    rows: Callable[[list[Measured], float], Rows]
    learns_alike: bool = True


def _time(measured: Measured, steps: int) -> str:
    """Returns the median time of a step, and its range."""
    middle = measured.median / steps
    if middle < 3e-3:
        factor, unit = 1e6, "µs"
    elif middle < 1:
        factor, unit = 1e3, "ms"
    else:
        factor, unit = 1, "s"
    digits = 0 if middle * factor >= 30 else 2
    median, low, high = (
        f"{seconds / steps * factor:,.{digits}f}"
        for seconds in (measured.median, min(measured.rounds), max(measured.rounds))
    )
    return f"{median} {unit} ({low}–{high})"


def _memory(measured: Measured) -> str:
    return f"{measured.measurement['peak_bytes'] / 1e9:.2f}"


def _race(heat: list[Measured], flops_per_second: float) -> Rows:
    flops = max(measured.measurement.get("step_flops", 0) for measured in heat)
    peers = [measured for measured in heat if measured.contender.library == "torch"]
    best_peer = min(peers or heat[:1], key=lambda measured: measured.median)
    for measured in heat:
        halved = measured.work.precision != heat[0].work.precision
        share = flops * measured.work.steps / measured.median / flops_per_second
        yield {
            "Contender": measured.contender.title + (", bfloat16" if halved else ""),
            "A step": _time(measured, measured.work.steps),
            "Speed": f"{best_peer.ratio_to(measured):.2f}×",
            "Compiling (s)": f"{max(0, measured.measurement['seconds'][0] - measured.median):.1f}",
            "Peak (GB)": _memory(measured),
            "Product rate": f"{share:.0%}" if flops and not halved else "",
            "Loss": f"{measured.measurement['loss']:.3f}",
        }


def _added_cost(heat: list[Measured], _: float) -> Rows:
    for measured in heat[1:]:
        yield {
            "Backend": measured.contender.title,
            "Method": measured.work.title,
            "A step": _time(measured, measured.work.steps),
            "Added": f"{measured.ratio_to(heat[0]) - 1:+.0%}",
        }


def _against_relu(heat: list[Measured], _: float) -> Rows:
    for relu, fourier in zip(heat[::2], heat[1::2], strict=False):
        yield {
            "Workload": relu.work.title,
            "Precision": relu.work.precision,
            "Backend": relu.contender.title,
            "ReLU": _time(relu, relu.work.steps),
            "Stable Fourier": _time(fourier, fourier.work.steps),
            "Speed": f"{relu.ratio_to(fourier):.2f}×",
        }


def _trials(heat: list[Measured], _: float) -> Rows:
    for measured in heat:
        yield {
            "Library": measured.contender.title,
            "Reward": measured.work.title,
            "A trial": _time(measured, 1),
            "Speed": f"{heat[0].ratio_to(measured):.1f}×",
            "Peak (GB)": _memory(measured),
            "Accuracy": f"{measured.measurement['accuracy']:.3f}",
        }


def _growth(heat: list[Measured], _: float) -> Rows:
    for measured in heat:
        tenth = (
            max(1, len(measured.rounds) // 10)
            if len(measured.rounds) >= 50
            else len(measured.rounds)
        )
        last = dataclasses.replace(
            measured, measurement={"seconds": [0, *measured.rounds[-tenth:]]}
        )
        yield {
            "Backend": measured.contender.title,
            "Stream": measured.work.title,
            "A step, in the last tasks": _time(last, measured.work.steps),
            "Peak (GB)": _memory(measured),
        }


def _racing(workload: str, contenders: str) -> Section:
    return Section(WORKLOADS[workload].title, [[(workload, c) for c in contenders.split()]], _race)


def _in_both_precisions(workload: str) -> Section:
    full = [(workload, c) for c in ("torch", "compiled", "fit", "tf", "jax")]
    half = [(f"{workload}_half", c) for c in ("torch", "compiled", "tf")]
    return Section(WORKLOADS[workload].title, [full + half], _race)


def _by_backend(workloads: str) -> list[list[Entry]]:
    return [[(w, backend) for w in workloads.split()] for backend in ("tf", "jax")]


_EVERYONE = "torch compiled fit fit_xla fit_jax tf jax"
ON_CPU = {
    "sgd": _racing("sgd", _EVERYONE),
    "cbp": _racing("cbp", "torch fit fit_xla fit_jax tf jax"),
    "der": _racing("der", "torch compiled tf jax"),
    "adam16": _racing("adam16", _EVERYONE),
    "adam256": _racing("adam256", _EVERYONE),
    "resnet16": _in_both_precisions("resnet16"),
    "resnet": _in_both_precisions("resnet"),
    "fourier": Section(
        "Stable Fourier features against ReLU",
        [
            [(w + kind, backend) for backend in ("tf", "jax") for kind in ("", "_fourier")]
            for w in ("sgd", "adam16", "adam256", "resnet16")
        ]
        + [[(w, "tf"), (f"{w}_fourier", "tf")] for w in ("resnet16_half", "resnet_half")],
        _against_relu,
        learns_alike=False,
    ),
    "methods": Section(
        "Methods at batch 256",
        _by_backend("adam256 spectral redo l2_init"),
        _added_cost,
        learns_alike=False,
    ),
    "trials": Section(
        "A search trial of CNN-2L",
        [[("ridge", c) for c in ("torch_trial", "tf_trial", "jax_trial")]],
        _trials,
    ),
    "rewards": Section(
        "Its rewards", [[(w, "tf_trial") for w in ("adam_all", "adam_few", "ridge")]], _trials
    ),
    "seeds": _racing("seeds", "torch tf_seeds jax_seeds jax_vectorized"),
    "growth": Section(
        "More tasks and more data",
        [*_by_backend("tasks100 tasks1000"), *_by_backend("data1 data10")],
        _growth,
        learns_alike=False,
    ),
}
ON_GPU = {
    "resnet": _racing("resnet250", "torch tf jax"),
    "seeds": _racing("seeds", "torch tf_seeds jax_vectorized"),
    "trials": Section(
        "A search trial of CNN-2L",
        [[(w, c) for c in ("torch_trial", "tf_trial", "jax_trial")] for w in ("ridge", "adam_few")],
        _trials,
    ),
}
