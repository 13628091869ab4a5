import doctest
import importlib
import pkgutil

import keras
import numpy as np
import pytest
from helpers import encoder

import keras_plastic as kp

EXAMPLES = [
    test
    for module in pkgutil.walk_packages(kp.__path__, "keras_plastic.")
    if not module.name.endswith("__main__")
    for test in doctest.DocTestFinder().find(importlib.import_module(module.name))
    if test.examples
]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if example.name.endswith("_encoder.encoder"):
        encoder("sentence-transformers/all-MiniLM-L6-v2")
    example.globs = {"keras": keras, "np": np, "kp": kp}
    assert doctest.DocTestRunner().run(example).failed == 0
