"""The benchmark's sections: who takes turns with whom, and the table that each gives."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator

from _contenders import CONTENDERS
from _workloads import WORKLOADS, Measurement, Workload

Entry = tuple[str, str]
"""(workload, contender)."""
_LOSS_TOLERANCE, _ACCURACY_TOLERANCE = 0.1, 0.05
_SHORT_RUN_LOSS_TOLERANCE = 0.35  # after a dozen steps, chance still shows


@dataclasses.dataclass(frozen=True)
class Measured:
    entry: Entry
    work: Workload
    found: Measurement

    @property
    def rounds(self) -> list[float]:
        """Without the first, which compiles."""
        return list(self.found["seconds"][1:])

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def ratio_to(self, other: "Measured") -> float:
        """Of its time to the other's, in the median round. A round's turns are close in time."""
        return statistics.median(a / b for a, b in zip(self.rounds, other.rounds, strict=False))

    def learned_like(self, other: "Measured") -> bool:
        if self.work.optimizer == other.work.optimizer and self.work.examples < other.work.examples:
            return True  # the same learner on less data is listed for scale only
        if "accuracy" in self.found:
            return bool(abs(self.found["accuracy"] - other.found["accuracy"]) < _ACCURACY_TOLERANCE)
        short = self.work.steps * self.work.rounds < 100
        tolerance = _SHORT_RUN_LOSS_TOLERANCE if short else _LOSS_TOLERANCE
        return bool(abs(self.found["loss"] / other.found["loss"] - 1) < tolerance)


Rows = Iterator[dict[str, str]]


@dataclasses.dataclass(frozen=True)
class Section:
    """The entries of a heat take turns. The others must learn like the first."""

    title: str
    heats: list[list[Entry]]
    rows: Callable[[list[Measured], float], Rows]
    learns_alike: bool = True


def _time(measured: Measured, steps: int) -> str:
    """The median, and the range."""
    middle = measured.median / steps
    factor, unit = (1e6, "µs") if middle < 3e-3 else (1e3, "ms") if middle < 1 else (1, "s")
    digits = 0 if middle * factor >= 30 else 2
    median, low, high = (
        f"{seconds / steps * factor:,.{digits}f}"
        for seconds in (measured.median, min(measured.rounds), max(measured.rounds))
    )
    return f"{median} {unit} ({low}–{high})"


def _memory(measured: Measured) -> str:
    return f"{measured.found['peak_bytes'] / 1e9:.2f}"


def _race(heat: list[Measured], flops_per_second: float) -> Rows:
    flops = max(one.found.get("step_flops", 0) for one in heat)
    peers = [one for one in heat if CONTENDERS[one.entry[1]].library == "torch"]
    best_peer = min(peers or heat[:1], key=lambda one: one.median)
    for one in heat:
        halved = one.work.precision != heat[0].work.precision
        share = flops * one.work.steps / one.median / flops_per_second
        yield {
            "Contender": CONTENDERS[one.entry[1]].title + ", bfloat16" * halved,
            "A step": _time(one, one.work.steps),
            "Speed": f"{best_peer.ratio_to(one):.2f}×",
            "Compiling (s)": f"{max(0, one.found['seconds'][0] - one.median):.1f}",
            "Peak (GB)": _memory(one),
            "Product rate": f"{share:.0%}" if flops and not halved else "",
            "Loss": f"{one.found['loss']:.3f}",
        }


def _added_cost(heat: list[Measured], _: float) -> Rows:
    for one in heat[1:]:
        yield {
            "Backend": CONTENDERS[one.entry[1]].title,
            "Method": one.work.title,
            "A step": _time(one, one.work.steps),
            "Added": f"{one.ratio_to(heat[0]) - 1:+.0%}",
        }


def _against_relu(heat: list[Measured], _: float) -> Rows:
    for relu, fourier in zip(heat[::2], heat[1::2], strict=False):
        yield {
            "Workload": relu.work.title,
            "Backend": CONTENDERS[relu.entry[1]].title,
            "ReLU": _time(relu, relu.work.steps),
            "Stable Fourier": _time(fourier, fourier.work.steps),
            "Speed": f"{relu.ratio_to(fourier):.2f}×",
        }


def _trials(heat: list[Measured], _: float) -> Rows:
    for one in heat:
        yield {
            "Library": CONTENDERS[one.entry[1]].title,
            "Reward": one.work.title,
            "A trial": _time(one, 1),
            "Speed": f"{heat[0].ratio_to(one):.1f}×",
            "Peak (GB)": _memory(one),
            "Accuracy": f"{one.found['accuracy']:.3f}",
        }


def _growth(heat: list[Measured], _: float) -> Rows:
    for one in heat:
        tenth = max(1, len(one.rounds) // 10) if len(one.rounds) >= 50 else len(one.rounds)
        last = dataclasses.replace(one, found={"seconds": [0, *one.rounds[-tenth:]]})
        yield {
            "Backend": CONTENDERS[one.entry[1]].title,
            "Stream": one.work.title,
            "A step, in the last tasks": _time(last, one.work.steps),
            "Peak (GB)": _memory(one),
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
        ],
        _against_relu,
        False,
    ),
    "methods": Section(
        "Methods at batch 256", _by_backend("adam256 spectral redo l2_init"), _added_cost, False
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
        False,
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
