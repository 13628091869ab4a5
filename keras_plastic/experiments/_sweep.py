"""A sweep: planning its runs, and carrying out those that are left, round by round."""

import functools
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keras_plastic._base import checks
from keras_plastic._base.hardware import available_cores, usable_gpus
from keras_plastic._base.text import command_line, printable
from keras_plastic._stored.listing import PlannedRun
from keras_plastic._stored.status import RunStatus, statuses, summary
from keras_plastic.experiments import _slurm
from keras_plastic.experiments._analysis import (
    check_along,
    check_metric_names,
    check_report_options,
)
from keras_plastic.experiments._config import Config, read_config
from keras_plastic.experiments._grid import expand, shared_part, tuning_seeds_of, variant_labels
from keras_plastic.experiments._job import Job
from keras_plastic.experiments._local import SweepProgress, run_locally
from keras_plastic.experiments._manifest import Board, Manifest, sweep_lock, sweeps_of
from keras_plastic.experiments._preflight import preflight
from keras_plastic.experiments._tuning import Tuning

_SLURM_POLL_SECONDS = 10


def sweep(
    config: Config,
    out: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    cores: int | None = None,
    slurm: bool = False,
    wait: bool = False,
    verbose: bool = True,
) -> list[RunStatus]:
    """Run every variant, on every point of its grid, with every seed. Do only what is left.

    Runs take place in other processes, so one that fails does not stop the rest. Calling again
    resumes stopped runs, redoes failed or damaged ones, and adds new seeds, variants and values.
    With `tuning_seeds`, the grid runs on those alone, and then its best points run on `seeds`.
    With `extend`, a grid whose best value lies at its edge gets one more, up to that many times.
    With `tests`, it is a board: each test is a sweep in a folder below `out`.

    Args:
        config: A dict, or the path of a TOML file, with the keys of docs/experiments.md.
        out: The sweep folder.
        overrides: Values that replace the configuration's, by keys such as "seeds".
        cores: How many to use on this machine. By default all that this process may use.
        slurm: Submit the runs to SLURM instead, with the options in the table `slurm`.
        wait: With `slurm`, return only when its queue holds none of the runs.
        verbose: Print the progress.

    Returns:
        The status of each run.
    """
    out = Path(out).expanduser()
    execution = _Execution(
        cores=available_cores() if cores is None else checks.integer("cores", cores),
        slurm=checks.flag("slurm", slurm),
        wait=checks.flag("wait", wait),
        verbose=verbose,
    )
    content, root = read_config(config, None)
    if "tests" not in content:
        if Board.read(out):
            raise FileExistsError(f"{out} holds a board. Give the sweep another folder.")
        content, _ = read_config(content, overrides)
        return _Sweep(content, root, overrides, out, execution).run()

    sweeps = {}
    for name, test in sweeps_of(content).items():  # a mistake in the last must not wait its turn
        test, _ = read_config(test, overrides)
        sweeps[name] = _Sweep(test, root, overrides, out / name, execution)
        sweeps[name].check_folder()
    Board.planned(content, {name: test.config for name, test in sweeps.items()}).store(out)
    return [run for test in sweeps.values() for run in test.run()]


class _Execution(NamedTuple):
    """Where and how a sweep's runs take place: the arguments of `sweep`."""

    cores: int
    slurm: bool
    wait: bool
    verbose: bool


class _Sweep:
    """A sweep whose configuration has been checked. Nothing is written until `run`."""

    def __init__(
        self,
        config: dict[str, Any],
        root: Path,
        overrides: Mapping[str, Any] | None,
        out: Path,
        execution: _Execution,
    ) -> None:
        self.config = config
        self._root = root
        self._out = out
        self._execution = execution
        self._cores = min(execution.cores, available_cores())
        self._slurm_options = config.get("slurm", {})
        self._report = config.get("report", {})
        _slurm.check_options(self._slurm_options)
        check_report_options(self._report)
        extend = checks.integer("extend", config.get("extend", 0), minimum=0)
        plan = functools.partial(expand, config, root, overrides)
        self._tuning = Tuning(plan, tuning_seeds_of(config), self._report, extend)
        self._asked = self._tuning.planned  # without the values that `extend` adds
        self._check_report()
        if execution.slurm:
            fair_share = self._slurm_options.get("cpus_per_task", 1)
        else:
            at_once = len(usable_gpus()[: len(self._asked)]) or len(self._asked)  # one on each GPU
            fair_share = max(1, self._cores // at_once)
        self._threads = checks.integer("threads", config.get("threads", fair_share))

    def _check_report(self) -> None:
        if not any("function" in run.config for run in self._asked):  # which names its own metrics
            check_metric_names(self._report)
        check_along(self._report.get("along"), (run.settings for run in self._asked))
        if "baseline" in self._report:
            labels = dict.fromkeys(run.label for run in self._asked)
            checks.choice("report.baseline", self._report["baseline"], labels)

    def check_folder(self) -> None:
        """Refuses settings that differ from those of the runs that its folder holds."""
        self._manifest(self._tuning.first_round()).check_against(self._out, self._root)

    def run(self) -> list[RunStatus]:
        tuning = self._tuning
        tuning.restore_added_values(self._out)
        tuning.refuse_dropped_trials(self._out)
        self._preflight()
        runs = self._carry_out(tuning.first_round())
        while tuning.extend(runs):
            runs = self._carry_out(tuning.first_round())
        second, undecided = tuning.second_round(runs)
        if second:
            runs += self._carry_out(second)
        self._say(f"Runs: {summary(runs)}.")
        if undecided:
            self._say(f"Sweep again once these have been tuned: {', '.join(undecided)}.")
        return runs

    def _preflight(self) -> None:
        first = self._tuning.first_round()
        second, _ = self._tuning.second_round(statuses(self._out, first))
        left = self._left([*first, *second])
        if left:
            asked = [run for run in left if run in self._asked]  # an added value is allowed to fail
            preflight(asked, left, self._out, self._root, here=not self._execution.slurm)

    def _carry_out(self, runs: list[PlannedRun]) -> list[RunStatus]:
        """Runs or submits what is left of one round, and returns the status of all its runs."""
        out = self._out
        slurm = self._execution.slurm
        with sweep_lock(out):
            manifest = self._manifest(runs)
            threads = manifest.store(
                out, self._root, keep_threads="threads" not in self.config
            ).threads
            left = self._left(runs)
            jobs = [self._job(run) for run in left]
            for run in statuses(out, left):
                if run.state == "damaged":
                    self._say(printable(run.message.removesuffix(" Run it again.")))
            self._say(f"{len(left)} of {len(runs)} runs to do in {out}.")
            if jobs and slurm:
                _slurm.submit(jobs, out, self._slurm_options, threads)
        if jobs and not slurm:
            with SweepProgress(out, left, verbose=self._execution.verbose) as progress:
                run_locally(jobs, self._cores, min(threads, self._cores), progress)
        if slurm and self._execution.wait:
            while any(run.state in ("queued", "running") for run in statuses(out, runs)):
                time.sleep(_SLURM_POLL_SECONDS)
        return statuses(out, runs)

    def _manifest(self, runs: list[PlannedRun]) -> Manifest:
        if self._tuning.seeds:
            # The report orders variants by their first runs, and takes the first as its baseline.
            labels = variant_labels(self.config)
            runs = sorted(runs, key=lambda run: labels.index(run.label))
        return Manifest(
            runs=runs,
            threads=self._threads,
            report=self._report,
            shared=shared_part(self.config),
            tuning_seeds=self._tuning.seeds,
            commands=[command_line()],
        )

    def _job(self, run: PlannedRun) -> Job:
        return Job(
            config=run.config,
            root=str(self._root),
            folder=str((self._out / run.folder).absolute()),
            import_path=[os.getcwd(), *sys.path],
        )

    def _left(self, runs: list[PlannedRun]) -> list[PlannedRun]:
        """Returns the runs to start. On this machine, one that runs elsewhere is waited for."""
        settled = ["done", "diverged", "queued"]
        if self._execution.slurm:
            settled.append("running")
        pairs = zip(runs, statuses(self._out, runs), strict=True)
        return [run for run, status in pairs if status.state not in settled]

    def _say(self, text: str) -> None:
        if self._execution.verbose:
            print(text, flush=True)
