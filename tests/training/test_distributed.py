import json
from pathlib import Path

import numpy as np
import pytest
from helpers import finish, free_ports, start_python

SCRIPT = Path(__file__).with_name("replicated.py")
pytestmark = pytest.mark.tensorflow


@pytest.mark.slow
def test_two_logical_devices_match_one_and_stay_identical(tmp_path):
    assert "(2 replicas)" in finish(start_python(SCRIPT, "mirrored", cwd=tmp_path))


@pytest.mark.slow
def test_two_workers_match_one_device_across_an_interruption(tmp_path):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    workers = [
        start_python(
            *(SCRIPT, "worker"),
            cwd=tmp_path,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            no_proxy="127.0.0.1",
        )
        for index in range(2)
    ]
    try:
        chief, _ = map(finish, workers)
    finally:
        for worker in workers:
            worker.kill()
    assert "Resuming from step" in chief
    np.testing.assert_array_equal(*(np.load(tmp_path / f"weights{i}.npy") for i in range(2)))
    assert (tmp_path / "run0" / "model.keras").exists()
    assert not (tmp_path / "run1").exists()
