"""Time every public call and command, on two sizes and both backends, beside a peer.

python benchmarks/every_call/run.py                      # on an idle machine
python benchmarks/every_call/run.py --only after rename  # the rows that have one of those words

Each backend has a process of its own, in which a call and its peer take turns. A ratio above 1
means that ours is faster. The large input is ten times the small one.
"""

import argparse
import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from _timing import CASES, Case, timed

import keras_plastic_launcher

BACKENDS = {"tensorflow": "TensorFlow", "jax": "JAX"}
MODULES = ("_training", "_data", "_classifiers", "_commands")


def chosen_cases(words: list[str]) -> list[Case]:
    for module in MODULES:
        importlib.import_module(module)
    cases = [case for case in CASES if not words or any(word in case.call for word in words)]
    if not cases:
        raise ValueError(f"No row has any of these words: {', '.join(words)}")
    return cases


def measure(words: list[str], factors: list[int], out: Path) -> None:
    """Writes a line of JSON for each case, on this process's backend."""
    keras_plastic_launcher.prepare()
    import keras

    warnings.simplefilter("ignore")
    cases = chosen_cases(words)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), out.open("w") as file:
        os.environ["KERAS_PLASTIC_CACHE"] = folder
        for case in cases:
            print(f"{keras.backend.backend()}: {case.call}", file=sys.stderr, flush=True)
            sizes = [case.small * factor for factor in factors]
            seconds = [timed(case.prepare(size), warm=case.warm) for size in sizes]
            row = {"call": case.call, "peer": case.peer, "size": f"{case.small:,} {case.unit}"}
            print(json.dumps(row | {"seconds": seconds}), file=file, flush=True)
            keras.backend.clear_session()


def duration(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 1000:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def table(by_backend: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    """Yields the lines of a Markdown table, with a column for each backend and size."""
    first = next(iter(by_backend.values()))
    sizes = ["small", "large"][: len(first[0]["seconds"])]
    headings = [f"{BACKENDS[backend]}, {size}" for backend in by_backend for size in sizes]
    yield f"| Call | Small input | Peer | {' | '.join(headings)} |"
    yield "| --- | --- | --- |" + " --: |" * len(headings)
    for rows in zip(*by_backend.values(), strict=True):
        cells = [
            duration(ours) + "".join(f", {theirs / ours:.2g}×" for theirs in peer)
            for row in rows
            for ours, *peer in row["seconds"]
        ]
        yield f"| {rows[0]['call']} | {rows[0]['size']} | {rows[0]['peer']} | {' | '.join(cells)} |"


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="default: all rows")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--small", action="store_true", help="leave out the large inputs")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)  # in a backend's own process
    options = parser.parse_args()
    if options.into:
        measure(options.only, [1] if options.small else [1, 10], options.into)
        return
    by_backend = {}
    with tempfile.TemporaryDirectory() as folder:
        for backend in options.backends:
            out = Path(folder, f"{backend}.jsonl")
            command = [
                sys.executable,
                __file__,
                *sys.argv[1:],
                "--into",
                str(out),
            ]
            environment = os.environ | {"KERAS_BACKEND": backend}
            if subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode:
                raise RuntimeError(f"The run on {BACKENDS[backend]} failed, as shown above.")
            by_backend[backend] = [json.loads(line) for line in out.read_text().splitlines()]
    print("\n".join(table(by_backend)))


if __name__ == "__main__":
    main()
