"""Running a sweep's jobs on SLURM, through submitit."""

import shutil
from pathlib import Path
from typing import Any

from keras_plastic._base import checks, file_io
from keras_plastic._stored.run_folder import ERROR_FILE, JOB_FILE
from keras_plastic.experiments._config import check_keys
from keras_plastic.experiments._job import Job, thread_limits

_DEFAULT_MINUTES = 240
_MOST_TIMEOUTS = 100
_LARGEST_ARRAY = 1000  # SLURM's default MaxArraySize allows no more
# submitit imports the package to load a job, which is too late to set these from Python.
_AS_THE_LAUNCHER_WOULD = (
    'export TF_CPP_MIN_LOG_LEVEL="${TF_CPP_MIN_LOG_LEVEL:-3}"; [ "$(uname -m)" != x86_64 ] || '
    'export TF_ENABLE_ONEDNN_OPTS="${TF_ENABLE_ONEDNN_OPTS:-1}"'
)
_OPTIONS = (
    "account",
    "additional_parameters",
    "array_parallelism",
    "comment",
    "constraint",
    "cpus_per_task",
    "exclude",
    "gpus_per_node",
    "gres",
    "job_name",
    "mail_type",
    "mail_user",
    "mem",
    "mem_per_cpu",
    "nodelist",
    "partition",
    "qos",
    "setup",
    "signal_delay_s",
    "srun_args",
    "time",
)


def check_options(options: Any) -> None:
    if not isinstance(options, dict):
        raise ValueError(f"`slurm` must be a table. Received: slurm={options!r}")
    check_keys(options, _OPTIONS, "slurm")
    if type(options.get("time", 0)) is not int:
        raise ValueError(f"`slurm.time` is a number of minutes. Received: {options['time']!r}")
    checks.integer("slurm.cpus_per_task", options.get("cpus_per_task", 1))
    if not isinstance(options.get("setup", []), list):
        raise ValueError(f"`slurm.setup` is a list of commands. Received: {options['setup']!r}")


def submit(jobs: list[Job], out: Path, options: dict[str, Any], threads: int) -> None:
    """Submits job arrays. A job that is pre-empted or out of time saves and requeues itself."""
    import submitit

    if not shutil.which("sbatch"):
        raise FileNotFoundError("There is no `sbatch` here. Submit from a SLURM login node.")
    exports = [f"export {name}={value}" for name, value in thread_limits(threads).items()]
    exports.append(_AS_THE_LAUNCHER_WOULD)
    executor = submitit.SlurmExecutor(out.absolute() / "slurm", max_num_timeout=_MOST_TIMEOUTS)
    parameters = {
        "job_name": "keras-plastic",
        "time": _DEFAULT_MINUTES,
        "cpus_per_task": threads,
        **options,
        "setup": [*exports, *options.get("setup", [])],
        "stderr_to_stdout": True,
    }
    executor.update_parameters(**parameters)
    for start in range(0, len(jobs), _LARGEST_ARRAY):
        batch = jobs[start : start + _LARGEST_ARRAY]
        for job in batch:
            Path(job.folder).mkdir(parents=True, exist_ok=True)
            (Path(job.folder) / ERROR_FILE).unlink(missing_ok=True)
        for job, submitted in zip(batch, executor.submit_array(batch), strict=True):
            file_io.write_text(Path(job.folder) / JOB_FILE, f"{submitted.job_id}\n")
