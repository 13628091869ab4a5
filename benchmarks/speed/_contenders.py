"""Running contenders on workloads, each in a process of its own."""

import contextlib
import dataclasses
import importlib
import importlib.util
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from _workloads import Clock, Measurement, Workload

import keras_plastic_launcher

_ANSWER = "measurement: "
_SHARING_A_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_WITHOUT_A_GPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


@dataclasses.dataclass(frozen=True)
class Contender:
    title: str
    library: str
    function: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def lacks(self) -> str | None:
        """Returns a package that it needs and that is not installed."""
        needs = [self.library]
        if self.function == "trial" and self.library != "torch":
            needs.append("keras_tuner")
        return next((name for name in needs if not importlib.util.find_spec(name)), None)


CONTENDERS = {
    "tf": Contender("`kp.train`, TensorFlow", "tensorflow", "train"),
    "jax": Contender("`kp.train`, JAX", "jax", "train"),
    "fit": Contender("`fit`, TensorFlow", "tensorflow", "fit", {"tuned": False}),
    "fit_xla": Contender("`fit`, TensorFlow, XLA", "tensorflow", "fit", {"tuned": True}),
    "fit_jax": Contender("`fit`, JAX", "jax", "fit", {"tuned": False}),
    "torch": Contender("PyTorch", "torch", "train", {"compiled": False}),
    "compiled": Contender("`torch.compile`", "torch", "train", {"compiled": True}),
    "tf_seeds": Contender("TensorFlow, in turn", "tensorflow", "train_seeds", {"vectorize": False}),
    "jax_seeds": Contender("JAX, in turn", "jax", "train_seeds", {"vectorize": False}),
    "jax_vectorized": Contender("JAX, vectorized", "jax", "train_seeds", {"vectorize": True}),
    "tf_trial": Contender("TensorFlow", "tensorflow", "trial"),
    "jax_trial": Contender("JAX", "jax", "trial"),
    "torch_trial": Contender("PyTorch", "torch", "trial"),
}


class _Process:
    """A contender that stops itself after each round, with all its threads."""

    def __init__(self, contender: Contender, work: Workload, gpu: bool, output: Path) -> None:
        environment = os.environ | _SHARING_A_GPU
        if not gpu:
            environment |= _WITHOUT_A_GPU
        if contender.library != "torch":
            environment["KERAS_BACKEND"] = contender.library
        request = json.dumps([dataclasses.asdict(contender), dataclasses.asdict(work)])
        with output.open("wb") as file:
            command = [sys.executable, __file__, request]
            self._child = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
        self._output = output

    def wait(self) -> bool:
        """Waits until it stops or ends. Returns whether it has more to do."""
        _, status = os.waitpid(self._child.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            self._child.returncode = os.waitstatus_to_exitcode(status)
        return self._child.returncode is None

    def take_turn(self) -> bool:
        os.kill(self._child.pid, signal.SIGCONT)
        return self.wait()

    def end(self) -> None:
        self._child.kill()
        self._child.wait()

    def measurement(self) -> Measurement:
        printed = self._output.read_text(errors="replace")
        for line in printed.splitlines():
            if line.startswith(_ANSWER):
                return dict(json.loads(line.removeprefix(_ANSWER)))
        return {"error": printed.strip()[-2000:] or f"exit status {self._child.returncode}"}


def measure(entries: list[tuple[Contender, Workload]], *, gpu: bool) -> list[Measurement]:
    """Times them in turns, round by round, so that a machine whose speed drifts slows all alike."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        processes = [_Process(*e, gpu, Path(folder, str(i))) for i, e in enumerate(entries)]
        for process in processes:
            stack.callback(process.end)
        running = [process for process in processes if process.wait()]
        while running:
            running = [process for process in running if process.take_turn()]
        return [process.measurement() for process in processes]


def _device(library: str) -> tuple[str, int | None]:
    """Returns the name of the GPU or "CPU", and the most bytes that a GPU has held."""
    module = importlib.import_module(library)
    if library == "torch" and module.cuda.is_available():
        return module.cuda.get_device_name(), module.cuda.max_memory_allocated()
    if library == "jax" and module.devices()[0].platform != "cpu":
        device = module.devices()[0]
        return device.device_kind, device.memory_stats()["peak_bytes_in_use"]
    if library == "tensorflow" and module.config.get_visible_devices("GPU"):
        gpus = module.config.get_visible_devices("GPU")
        config = module.config.experimental
        name = config.get_device_details(gpus[0]).get("device_name", "GPU")
        return name, config.get_memory_info("GPU:0")["peak"]
    return "CPU", None


def _run_here(contender: Contender, work: Workload) -> Measurement:
    if contender.library == "jax":  # its memory is that of an installation without TensorFlow
        sys.modules["tensorflow"] = None  # type: ignore[assignment]
    if contender.library != "torch":
        keras_plastic_launcher.prepare()
    side = importlib.import_module("_with_torch" if contender.library == "torch" else "_with_keras")
    measurement: Measurement = getattr(side, contender.function)(work, **contender.options)
    device, peak = _device(contender.library)
    if not peak:
        unit = 1 if sys.platform == "darwin" else 1024  # Linux counts in kibibytes
        peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    version = sys.modules[contender.library].__version__
    return measurement | {"device": device, "peak_bytes": peak, "version": version}


if __name__ == "__main__":
    who, what = json.loads(sys.argv[1])
    Clock.wait = lambda: signal.raise_signal(signal.SIGSTOP)
    print(_ANSWER + json.dumps(_run_here(Contender(**who), Workload(**what))))
