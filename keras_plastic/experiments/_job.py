"""One run of a sweep, and the process that carries it out."""

import contextlib
import dataclasses
import json
import os
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import keras

from keras_plastic._base import file_io
from keras_plastic._stored.run_folder import ERROR_FILE, FolderInUseError, RunFolder
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.experiments._run import run_experiment
from keras_plastic.training import DivergedError
from keras_plastic.training.internal import newest_usable

FOLDER_IN_USE = 75
"""The exit status of a job that found another process in its folder."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One run, as plain data that can be sent to another process.

    Attributes:
        config: The run's configuration.
        root: The folder that its paths are relative to.
        folder: The run folder, which is SWEEP/POINT/seed-N.
        import_path: Where the sweep's own process looks for modules.
    """

    config: dict[str, Any]
    root: str
    folder: str
    import_path: list[str]

    @property
    def log(self) -> Path:
        return Path(self.folder) / "log.txt"

    def __call__(self) -> int:
        """Runs or resumes, and returns an exit status."""
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        error_file = Path(self.folder) / ERROR_FILE
        error_file.unlink(missing_ok=True)
        try:
            _drop_unusable_checkpoints(RunFolder(self.folder))
            experiment = Experiment.checked(self.config, Path(self.root))
            point = Path(self.folder).parent
            run_experiment(
                experiment,
                self.folder,
                verbose=True,
                sweep_folder=point.parent,
                other_seeds=[RunFolder(path) for path in sorted(point.glob("seed-*"))],
            )
        except DivergedError as error:
            print(error)
        except FolderInUseError:
            return FOLDER_IN_USE
        except Exception as error:
            with contextlib.suppress(OSError):  # the disk may be the cause, and the status says so
                file_io.write_text(error_file, f"{type(error).__name__}: {error}\n")
                traceback.print_exc()
            return 1
        return 0

    def checkpoint(self) -> Any:
        """Returns what submitit requeues after pre-emption or a time-out: this same job."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _drop_unusable_checkpoints(folder: RunFolder) -> None:
    """Lets a damaged run start again if it has no checkpoint to go on from."""
    if folder.damage():
        with folder.locked():
            if not newest_usable(folder.checkpoints, len(folder.rows())):
                for path in folder.checkpoints.glob("step-*.npz"):
                    path.unlink()


def thread_limits(threads: int) -> dict[str, str]:
    """Returns the variables that hold TensorFlow, JAX and NumPy to that many threads."""
    names = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "PJRT_NPROC"
    return dict.fromkeys((*names, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def serve() -> None:
    """Runs the job on each line of stdin, and answers on stdout with its exit status.

    When stdin closes, the job saves and the process stops.
    """
    jobs = queue.SimpleQueue[Job]()
    answers = os.dup(1)  # stdout itself goes to each job's log

    def listen() -> None:
        with open(0, "rb", buffering=0, closefd=False) as lines:  # a buffer's lock would block exit
            for line in lines:
                jobs.put(Job(**json.loads(line)))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job = jobs.get()
        with job.log.open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.write(answers, b"%d\n" % job())
        keras.backend.clear_session()
