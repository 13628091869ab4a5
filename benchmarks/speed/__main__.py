"""Time `kp.train` against `model.fit` and PyTorch, and print Markdown tables.

python benchmarks/speed                  # on the CPU
python benchmarks/speed --only sgd cbp
python benchmarks/speed --gpu

Contenders whose library is not installed are left out. It needs Linux or macOS, and an idle
machine. The exit status is 1 if a contender fails, or does not learn as well as the others.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import PIL.Image
from _contenders import CONTENDERS, Contender, measure
from _sections import ON_CPU, ON_GPU, Entry, Measured, Section
from _workloads import WORKLOADS, held_out

import keras_plastic_launcher

_IMPORT = (
    "import keras, time; start = time.perf_counter(); import keras_plastic; "
    "print(time.perf_counter() - start)"
)


class Benchmark:
    """Runs the sections and prints their tables. It collects every time and every problem."""

    def __init__(self, *, gpu: bool, tiny: bool) -> None:
        self._gpu = gpu
        self._tiny = tiny
        self.problems: list[str] = []
        self.records: list[dict[str, Any]] = []

    def product_rate(self) -> float:
        """Returns the most FLOP/s that an installed library reaches, in the ResNet's precision."""
        size = 8192 if self._gpu else 2048
        if self._tiny:
            size = 64
        work = WORKLOADS["resnet250" if self._gpu else "resnet"]
        libraries = [
            Contender(n, n, "rate", {"size": size}) for n in ("tensorflow", "jax", "torch")
        ]
        libraries = [library for library in libraries if not library.lacks()]
        rates = []
        answers = measure([(library, work) for library in libraries], gpu=self._gpu)
        for library, measurement in zip(libraries, answers, strict=True):
            if "error" in measurement:
                raise RuntimeError(f"{library.title} does not run:\n{measurement['error']}")
            if self._gpu and not self._tiny and measurement["device"] == "CPU":
                raise RuntimeError(
                    f"{library.title} sees no GPU. Install a build that does, or remove it. "
                    "`--gpu --tiny` checks this mode on a CPU."
                )
            rates.append(measurement["flops_per_second"])
            print(
                f"- {library.title} {measurement['version']} on {measurement['device']}: "
                f"{rates[-1] / 1e9:,.0f} GFLOP/s in a large matrix product"
            )
        return float(max(rates))

    def section(self, section: Section, rate: float) -> None:
        print(f"\n### {section.title}\n", flush=True)
        rows: list[dict[str, str]] = []
        for heat in filter(None, map(self._heat, section.heats)):
            rows += section.rows(heat, rate)
            if section.learns_alike and not self._tiny:
                unlike = [other.entry for other in heat if not other.learned_like(heat[0])]
                self.problems += [f"{entry} did not learn like {heat[0].entry}" for entry in unlike]
        _print_table(rows)

    def _heat(self, entries: list[Entry]) -> list[Measured]:
        """Times the entries whose library is installed, in turns."""
        present = []
        for entry in entries:
            workload_name, contender_name = entry
            contender = CONTENDERS[contender_name]
            work = WORKLOADS[workload_name]
            package = contender.lacks()
            if package:
                print(f"Left out, since {package} is not installed: {contender.title}.\n")
            else:
                present.append((entry, contender, work.shrunk() if self._tiny else work))
        heat = []
        answers = measure([(contender, work) for _, contender, work in present], gpu=self._gpu)
        for (entry, _, work), measurement in zip(present, answers, strict=True):
            self.records.append({"workload": entry[0], "contender": entry[1], **measurement})
            if "error" in measurement:
                self.problems.append(f"{entry} failed:\n{measurement['error']}")
            else:
                heat.append(Measured(entry, work, measurement))
        return heat

    def start_up(self) -> None:
        def python(*arguments: str) -> tuple[bytes, float]:
            start = time.perf_counter()
            done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
            return done.stdout, time.perf_counter() - start

        repeats = range(1 if self._tiny else 5)
        added = statistics.median(float(python("-c", _IMPORT)[0]) for _ in repeats)
        launcher = str(keras_plastic_launcher.__file__)
        answer = statistics.median(python(launcher, "--help")[1] for _ in repeats)
        with tempfile.TemporaryDirectory() as folder:
            model, photo = _classifier_and_photo(Path(folder), small=self._tiny)
            pairs = [
                (python(launcher, "predict", model, photo)[1], python("-c", "import keras")[1])
                for _ in repeats
            ]
        predict, keras = map(statistics.median, zip(*pairs, strict=True))
        print("\n### Starting\n")
        times = {
            "`import keras`, the whole process": keras,
            "`import keras_plastic`, after Keras": added,
            "`keras-plastic --help`": answer,
            "`keras-plastic predict` on one photo": predict,
        }
        _print_table([{"What": what, "Seconds": f"{value:.2f}"} for what, value in times.items()])


def _classifier_and_photo(folder: Path, *, small: bool) -> tuple[str, str]:
    """Writes a classifier and a photo, and returns their paths. A `small` one has LeNet."""
    for number, (image, label) in enumerate(list(zip(*held_out(), strict=True))[:100]):
        photo = folder / "photos" / str(label) / f"{number}.png"
        photo.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(image[..., 0]).save(photo)
    model = str(folder / "classifier.keras")
    learn = ["learn", model, str(folder / "photos"), "--encoder", "lenet" if small else "photos_2"]
    launcher = str(keras_plastic_launcher.__file__)
    subprocess.run([sys.executable, launcher, *learn], capture_output=True, check=True)
    return model, str(photo)


def _print_table(rows: list[dict[str, str]]) -> None:
    if rows:
        sides = [
            "--:" if value[:1].isdigit() or value[:1] in "+-" else "---"
            for value in rows[0].values()
        ]
        for cells in (list(rows[0]), sides, *(row.values() for row in rows)):
            print(f"| {' | '.join(cells)} |", flush=True)


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/speed", description=__doc__.splitlines()[0])
    parser.add_argument("--gpu", action="store_true", help="the workloads for a GPU")
    parser.add_argument("--tiny", action="store_true", help="only check that it all runs")
    parser.add_argument("--only", nargs="+", metavar="SECTION", help=", ".join([*ON_CPU, "start"]))
    parser.add_argument("--json", type=Path, help="also write every round's time to this file")
    options = parser.parse_args()
    sections = ON_GPU if options.gpu else ON_CPU
    names = list(sections) if options.gpu else [*sections, "start"]
    unknown = set(options.only or ()) - set(names)
    if unknown:
        parser.error(f"there is no section {min(unknown)}; choose from {', '.join(names)}")
    if options.json:
        options.json.touch()  # so that a wrong path fails now
    print(f"{platform.platform(terse=True)}, {platform.machine()}, {os.cpu_count()} cores\n")
    benchmark = Benchmark(gpu=options.gpu, tiny=options.tiny)
    rate = benchmark.product_rate()
    for name in options.only or names:
        if name == "start":
            benchmark.start_up()
        else:
            benchmark.section(sections[name], rate)
        if options.json:
            options.json.write_text(json.dumps(benchmark.records, indent=1), encoding="utf-8")
    if benchmark.problems:
        sys.exit("\n".join(benchmark.problems))


if __name__ == "__main__":
    main()
