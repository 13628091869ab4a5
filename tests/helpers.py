import contextlib
import functools
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_plastic as kp

ROOT = Path(__file__).parent.parent
PAGES = [page for folder in (".", "zoo", "docs") for page in sorted((ROOT / folder).glob("*.md"))]

# For tests of what is computed, and not of how. The conformance tests hold XLA to the same results.
QUICKEST_PLAN = "graph" if keras.backend.backend() == "tensorflow" else "xla_step"


def numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def blobs(n=96, shape=(6,), classes=3, **options):
    """Noisy clusters that any model can learn; a fifth of them is the test split."""
    random = np.random.default_rng(0)
    y = np.arange(n + n // 4) % classes
    x = random.normal(size=(classes, *shape))[y] + 0.5 * random.normal(size=(len(y), *shape))
    x = x.astype("float32")
    return kp.data.from_arrays(x[:n], y[:n], test=(x[n:], y[n:]), **options)


def small_stream(data=None, **options):
    options = {"tasks": 2, "steps_per_task": 5, "batch_size": 8} | options
    return kp.streams.permuted_pixels(data or blobs(), **options)


def small_mlp(**options):
    defaults = {"input_shape": (6,), "num_classes": 3, "width": 8, "depth": 1, "seed": 0}
    return kp.zoo.mlp(**defaults | options)


def assert_weights_close(first, second, tolerance=1e-5):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def run_python(code, *, cwd=None, **environment):
    """Run `code` in a new process, and return what it printed."""
    code = "import keras_plastic_launcher; keras_plastic_launcher.prepare()\n" + textwrap.dedent(
        code
    )
    return finish(start_python("-c", code, cwd=cwd, **environment))


def start_python(*arguments, cwd, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests")))}
        | environment,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, expected=0, seconds=300):
    """What the process printed."""
    try:
        output, _ = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == expected, output[-4000:]
    return output


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [bound.getsockname()[1] for bound in sockets]


def final_state(folder):
    """Every variable in a run's last checkpoint."""
    with np.load(max(Path(folder).glob("checkpoints/step-*.npz"))) as checkpoint:
        return {name: value.tobytes() for name, value in checkpoint.items() if name != "seconds"}


def assert_same_run(first, second):
    assert (first / "metrics.jsonl").read_text() == (second / "metrics.jsonl").read_text()
    assert final_state(first) == final_state(second)


def clusters(count, *, features, classes, noise=1.0):
    """(x, y), with the last class a little rarer."""
    random = np.random.default_rng(1)
    y = np.arange(count) % (3 * classes - 1) % classes
    x = random.normal(size=(classes, features))[y] + noise * random.normal(size=(count, features))
    return x.astype("float32"), y


def identity(features):
    return keras.Sequential([keras.Input((features,)), keras.layers.Identity()])


@functools.lru_cache(2)
def encoder(name, image_size=None):
    """A real one from Hugging Face. The test is skipped where that cannot be reached."""
    try:
        return kp.zoo.encoder(name, image_size=image_size)
    except ConnectionError as error:
        pytest.skip(str(error))


def on_features(multi_label=False, **options):
    """A classifier without an encoder, whose `ExactHead` has the options."""
    head = kp.incremental.ExactHead(**options)
    return kp.IncrementalClassifier(None, head=head, multi_label=multi_label)


def by_label(clf, x):
    return clf.predict_proba(x)[:, np.argsort(clf.classes)]
