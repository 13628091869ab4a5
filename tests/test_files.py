import os
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import keras_plastic as kp
from keras_plastic import formats
from keras_plastic._base import file_io
from keras_plastic._base.text import command_line


@pytest.mark.parametrize("name", ["missing/out.txt", "file/out.txt", "folder"])
def test_a_failed_write_names_the_file_that_was_asked_for(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=f"{name}'$") as caught:
        file_io.write_text(tmp_path / name, "text")
    assert "partial" not in str(caught.value)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder"]


@pytest.mark.parametrize("header", [{}, [], {"format_version": "1"}])
def test_a_header_without_a_version_is_damaged(header):
    with pytest.raises(ValueError, match="run.json is damaged"):
        formats.check_version("run", header, Path("run.json"))


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_a_replacement_is_private_until_it_has_the_old_mode(mode, tmp_path, usual_umask):
    path = tmp_path / "model.keras"
    file_io.write_text(path, "old")
    assert mode_of(path) == 0o644
    path.chmod(mode)
    with file_io.replacing(path) as temporary:
        kp.zoo.mlp(width=2, depth=1).save(temporary)
        assert mode_of(temporary) == 0o600
    assert mode_of(path) == mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can choose any group")
def test_a_replacement_keeps_the_group_or_gives_no_group_access(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    path = tmp_path / "shared.txt"
    path.touch(mode=0o640)
    os.chown(path, -1, 4321)
    file_io.write_text(path, "new")
    assert (path.stat().st_gid, mode_of(path)) == (4321, 0o640)
    monkeypatch.setattr(os, "chown", refuse)
    file_io.write_text(path, "newer")
    assert (path.stat().st_gid, mode_of(path)) == (os.getegid(), 0o600)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_private_saved_model_stays_private_when_it_is_replaced(tmp_path, usual_umask):
    folder = tmp_path / "served"
    folder.mkdir(mode=0o700)
    kp.export(kp.zoo.mlp(input_shape=(3,), width=2, depth=1), folder)
    assert (folder / "saved_model.pb").exists()
    assert mode_of(folder) == 0o700


def test_only_the_owner_can_read_cached_photos(tmp_path, usual_umask):
    for name in ("cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(np.full((8, 8), ord(name[0]), "uint8")).save(
            tmp_path / "photos" / name / "a.png"
        )
    kp.data.load(tmp_path / "photos", validation=0, in_memory=False)
    (images,) = (tmp_path / "cache").rglob("images")
    assert mode_of(images.parent) == 0o700


def test_a_scripts_own_arguments_are_not_recorded(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--password", "hunter2"])
    assert command_line() == "python train.py"
    monkeypatch.setattr(sys, "argv", ["/bin/keras-plastic", "sweep", "my file.toml"])
    assert command_line() == "keras-plastic sweep 'my file.toml'"
