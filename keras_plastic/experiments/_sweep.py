"""`sweep()`."""

import functools
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_plastic._base import checks
from keras_plastic._base.hardware import available_cores
from keras_plastic._base.text import command_line, printable
from keras_plastic.experiments import _slurm
from keras_plastic.experiments._analysis import check_along, check_report_options
from keras_plastic.experiments._config import Config, read_config
from keras_plastic.experiments._grid import PlannedRun, expand, shared_part, tuning_seeds_of
from keras_plastic.experiments._job import Job
from keras_plastic.experiments._local import SweepProgress, run_locally
from keras_plastic.experiments._manifest import Manifest, sweep_lock
from keras_plastic.experiments._preflight import preflight
from keras_plastic.experiments._status import RunStatus, statuses, summary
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
    slurm, wait = checks.flag("slurm", slurm), checks.flag("wait", wait)
    content, root = read_config(config, overrides)
    options, report = content.get("slurm", {}), content.get("report", {})
    _slurm.check_options(options)
    check_report_options(report)
    extend = checks.integer("extend", content.get("extend", 0), minimum=0)
    plan = functools.partial(expand, content, root, overrides)
    tuning = Tuning(plan, tuning_seeds_of(content), report, extend)
    out, planned = Path(out).expanduser(), tuning.planned
    check_along(report.get("along"), (run.settings for run in planned))
    if "baseline" in report:
        labels = dict.fromkeys(run.label for run in planned)
        checks.choice("report.baseline", report["baseline"], labels)
    tuning.take_up(out)
    tuning.refuse_dropped_trials(out)
    cores = available_cores() if cores is None else checks.integer("cores", cores)
    cores = min(cores, available_cores())
    fair_share = options.get("cpus_per_task", 1) if slurm else max(1, cores // len(planned))
    asked_threads = checks.integer("threads", content.get("threads", fair_share))

    def carry_out(runs: list[PlannedRun]) -> list[RunStatus]:
        with sweep_lock(out):
            shared, commands = shared_part(content), [command_line()]
            manifest = Manifest(runs, asked_threads, report, shared, tuning.seeds, commands)
            threads = manifest.store(out, keep_threads="threads" not in content).threads
            left = _left(out, runs, slurm)
            folders = [str((out / run.folder).absolute()) for run in left]
            jobs = [
                Job(run.config, str(root), folder, [os.getcwd(), *sys.path])
                for run, folder in zip(left, folders, strict=True)
            ]
            if verbose:
                for run in statuses(out, left):
                    if run.state == "damaged":
                        print(printable(run.message.removesuffix(" Run it again.")))
                print(f"{len(left)} of {len(runs)} runs to do in {out}.", flush=True)
            if jobs and slurm:
                _slurm.submit(jobs, out, options, threads)
        if jobs and not slurm:
            with SweepProgress(out, left, verbose=verbose) as progress:
                run_locally(jobs, cores, min(threads, cores), progress)
        found = statuses(out, runs)
        while slurm and wait and any(run.state in ("queued", "running") for run in found):
            time.sleep(_SLURM_POLL_SECONDS)
            found = statuses(out, runs)
        return found

    first = tuning.first_round()
    chosen, _ = tuning.second_round(statuses(out, first))
    if left := _left(out, [*first, *chosen], slurm):  # an added value may fail, and stops nothing
        preflight([run for run in left if run in planned], left, out, root, here=not slurm)
    found = carry_out(first)
    while tuning.extend(found):
        found = carry_out(tuning.first_round())
    second, undecided = tuning.second_round(found)
    if second:
        found += carry_out(second)
    if verbose:
        print(f"Runs: {summary(found)}.", flush=True)
        if undecided:
            print(f"Sweep again once these have been tuned: {', '.join(undecided)}.", flush=True)
    return found


def _left(out: Path, runs: list[PlannedRun], slurm: bool) -> list[PlannedRun]:
    settled = ("done", "diverged", "queued", *["running"] * slurm)
    found = statuses(out, runs)
    return [run for run, known in zip(runs, found, strict=True) if known.state not in settled]
