"""Running a sweep's jobs as processes on this machine."""

import collections
import contextlib
import time
from pathlib import Path

from keras_plastic._base import file_io
from keras_plastic._base.hardware import usable_gpus
from keras_plastic.experiments._job import ERROR_FILE, FOLDER_IN_USE, Job, thread_limits
from keras_plastic.experiments._sweep_progress import SweepProgress
from keras_plastic.experiments._worker import Worker
from keras_plastic.training.internal import RunFolder

_POLL_SECONDS = 0.25


def run_locally(jobs: list[Job], cores: int, threads: int, progress: SweepProgress) -> None:
    """Run the jobs, as many at a time as fit. One that is running elsewhere is waited for."""
    slots = _slots(cores, threads)
    waiting, busy, idle = collections.deque(jobs), dict[int, Worker](), dict[int, Worker]()
    progress.say(f"Running {min(len(slots), len(jobs))} at a time, with {threads} thread(s) each.")
    try:
        while waiting or busy:
            for slot in range(len(slots)):
                if slot not in busy and (job := _next_job(waiting, progress)):
                    if slot in idle:
                        busy[slot] = idle.pop(slot)
                        busy[slot].start(job)
                    else:
                        busy[slot] = Worker(job, slots[slot])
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
    for _ in range(len(waiting)):
        folder = RunFolder((job := waiting.popleft()).folder)
        if folder.in_use():
            waiting.append(job)
        elif folder.status().get("state") in ("done", "diverged") and not folder.damage():
            progress.ended(job)  # by another process
        else:
            return job
    return None


def _ended(job: Job, code: int, waiting: collections.deque[Job], progress: SweepProgress) -> None:
    if code == FOLDER_IN_USE:
        waiting.append(job)
        return
    error_file = Path(job.folder) / ERROR_FILE
    known = RunFolder(job.folder).status().get("state") == "failed" and code == 1
    if code and not (known or error_file.exists()):
        cause = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        with contextlib.suppress(OSError):  # a full disk must not stop the other runs
            file_io.write_text(error_file, f"Its process {cause}; see log.txt.\n")
    progress.ended(job)


def _slots(cores: int, threads: int) -> list[dict[str, str]]:
    """The environment of each process that may run at once: one per GPU, if there are any."""
    count, limits = max(1, cores // threads), thread_limits(threads)
    own = usable_gpus()[:count]
    return [limits | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in own] or [limits] * count
