import os
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_tensorflow_starts_silently():
    code = "import keras_plastic_launcher as l; l.prepare(); import keras; keras.ops.ones(2) + 1"
    clean = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    done = subprocess.run([sys.executable, "-c", code], env=clean, capture_output=True, check=True)
    assert done.stderr == b""
