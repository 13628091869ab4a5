"""Running a sweep's jobs as processes on this machine, and telling the user how far they are."""

import collections
import contextlib
import dataclasses
import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

from keras_plastic._base import file_io
from keras_plastic._base.hardware import usable_gpus
from keras_plastic._stored.listing import PlannedRun
from keras_plastic._stored.run_folder import ERROR_FILE, RunFolder
from keras_plastic._stored.status import status_of
from keras_plastic.experiments._experiment import imports_code
from keras_plastic.experiments._job import FOLDER_IN_USE, Job, thread_limits
from keras_plastic.training.internal import Display

_POLL_SECONDS = 0.25


_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); "  # for a checkout that is not installed
    "import keras_plastic_launcher; keras_plastic_launcher.prepare(); "
    "from keras_plastic.experiments._job import serve; serve()"
)
_REUSE_SECONDS = 120


class Worker:
    """A process that runs jobs in turn, starting with `job`. A job's output goes to its log."""

    def __init__(self, job: Job, environment: dict[str, str]) -> None:
        self._started = time.monotonic()
        self._codes = queue.SimpleQueue[int]()
        job.log.parent.mkdir(parents=True, exist_ok=True)
        with job.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-c", _PROGRAM, str(Path(__file__).parents[2])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"} | environment,
                start_new_session=True,  # Ctrl-C reaches the sweep, which then stops each job once
            )
        assert self._process.stdin
        self._input = self._process.stdin
        threading.Thread(target=self._listen, daemon=True).start()
        self.start(job)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.strip().isdigit():  # a library may print as it loads
                    self._codes.put(int(line))

    def start(self, job: Job) -> None:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        job.log.touch()
        self.job = job
        self._log_position = job.log.stat().st_size
        with contextlib.suppress(BrokenPipeError):  # it died at once, which `poll` will show
            self._input.write(json.dumps(dataclasses.asdict(job)).encode() + b"\n")
            self._input.flush()

    def poll(self) -> int | None:
        """Returns the job's exit status, once it has ended."""
        return self._process.poll() if self._codes.empty() else self._codes.get()

    @property
    def reusable(self) -> bool:
        """Whether it may take another job, since loading the backend can outlast a short run.

        An old process holds old graphs, and a user's code may have changed anything in it.
        """
        young = time.monotonic() - self._started < _REUSE_SECONDS
        return young and self._process.poll() is None and not imports_code(self.job.config)

    def new_lines(self) -> list[str]:
        with self.job.log.open("rb") as log:
            log.seek(self._log_position)
            whole = b"".join(line for line in log if line.endswith(b"\n"))
        self._log_position += len(whole)
        return whole.decode(errors="replace").splitlines()

    def stop(self) -> None:
        """Tells it to save and end."""
        with contextlib.suppress(BrokenPipeError):
            self._input.close()

    def wait(self) -> None:
        self._process.wait()


_MOST_RELAYED = 6  # with more runs than this, their own lines stay in their logs


class SweepProgress(Display):
    """A sweep's progress, counted in runs and in fractions of those that are under way."""

    def __init__(self, out: Path, runs: list[PlannedRun], *, verbose: bool) -> None:
        super().__init__(len(runs), verbose=verbose)
        self._out = out
        self._ended = 0
        self._runs = {str((out / run.folder).absolute()): run for run in runs}

    def relay(self, job: Job, lines: list[str]) -> None:
        if len(self._runs) <= _MOST_RELAYED:
            for line in lines:
                if line.startswith(("Plan:", "Resuming", "task ")):
                    self.say(f"[{self._runs[job.folder].title}] {line}")

    def refresh(self, running: list[Job]) -> None:
        statuses = [RunFolder(job.folder).status() for job in running]
        # A function's number of steps is not known until it ends.
        partly = sum(status["step"] / status["steps"] for status in statuses if status.get("steps"))
        if self._ended + partly:
            self.advance(self._ended + partly, f"{self._ended}/{len(self._runs)} runs ended")

    def ended(self, job: Job) -> None:
        self._ended += 1
        run = self._runs[job.folder]
        outcome = status_of(self._out, run)
        reason = f": {outcome.message}" if outcome.message else ""
        self.say(f"[{run.title}] {outcome.state} ({self._ended}/{len(self._runs)}){reason}")


def run_locally(jobs: list[Job], cores: int, threads: int, progress: SweepProgress) -> None:
    """Runs the jobs, as many at a time as fit. One that is running elsewhere is waited for."""
    slots = _slots(cores, threads)
    waiting = collections.deque(jobs)
    busy: dict[int, Worker] = {}
    idle: dict[int, Worker] = {}
    progress.say(f"Running {min(len(slots), len(jobs))} at a time, with {threads} thread(s) each.")
    try:
        while waiting or busy:
            for slot, environment in enumerate(slots):
                job = None if slot in busy else _next_job(waiting, progress)
                if job and slot in idle:
                    busy[slot] = idle.pop(slot)
                    busy[slot].start(job)
                elif job:
                    busy[slot] = Worker(job, environment)
            time.sleep(_POLL_SECONDS)
            for slot, worker in list(busy.items()):
                code = worker.poll()
                progress.relay(worker.job, worker.new_lines())
                if code is not None:
                    if code == 0 and worker.reusable:
                        idle[slot] = worker
                    else:
                        _retire([worker])
                    _ended(busy.pop(slot).job, code, waiting, progress)
            progress.refresh([worker.job for worker in busy.values()])
    finally:
        _retire([*busy.values(), *idle.values()])


def _retire(workers: list[Worker]) -> None:
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.wait()


def _next_job(waiting: collections.deque[Job], progress: SweepProgress) -> Job | None:
    """Takes the first job that no other process is running or has finished."""
    for _ in range(len(waiting)):
        job = waiting.popleft()
        folder = RunFolder(job.folder)
        if folder.in_use():
            waiting.append(job)
        elif folder.status().get("state") in ("done", "diverged") and not folder.damage():
            progress.ended(job)  # by another process
        else:
            return job
    return None


def _ended(job: Job, code: int, waiting: collections.deque[Job], progress: SweepProgress) -> None:
    """Queues the job again, or records why its process ended if the job itself could not."""
    if code == FOLDER_IN_USE:
        waiting.append(job)
        return
    error_file = Path(job.folder) / ERROR_FILE
    explained = RunFolder(job.folder).status().get("state") == "failed" and code == 1
    if code and not (explained or error_file.exists()):
        cause = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        with contextlib.suppress(OSError):  # a full disk must not stop the other runs
            file_io.write_text(error_file, f"Its process {cause}; see log.txt.\n")
    progress.ended(job)


def _slots(cores: int, threads: int) -> list[dict[str, str]]:
    """Returns the environment of each process that may run at once: one per GPU, if any."""
    count = max(1, cores // threads)
    limits = thread_limits(threads)
    gpus = usable_gpus()[:count]
    if gpus:
        return [limits | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus]
    return [limits] * count
