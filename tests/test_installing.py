"""What the bounds admit, and the commands that tell users how to install."""

import re
import shlex
import tomllib

import pytest
from helpers import PAGES, ROOT
from packaging.requirements import Requirement

from keras_plastic._base.checks import install_command

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def requirements_of(extra):
    found = set()
    for requirement in map(Requirement, EXTRAS[extra]):
        if requirement.name == "keras-plastic":
            found.update(*map(requirements_of, requirement.extras))
        else:
            found.add(requirement)
    return found


def test_the_bounds_keep_out_the_numpy_that_tensorflow_cannot_load():
    bounds = {one.name: one.specifier for one in map(Requirement, PROJECT["dependencies"])}
    assert "2.5.5" in bounds["numpy"]
    assert "2.6.0" not in bounds["numpy"]


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_message_installs_an_extras_own_packages(extra):
    pip, install, *packages = shlex.split(install_command(extra))
    assert (pip, install) == ("pip", "install")
    assert set(map(Requirement, packages)) == requirements_of(extra)


def test_nothing_asks_an_index_for_this_package():
    by_name = re.compile(r"keras-plastic\[|pip install [\"']?keras-plastic")
    files = [*PAGES, *(ROOT / "keras_plastic").rglob("*.py")]
    assert [file.name for file in files if by_name.search(file.read_text("utf-8"))] == []
