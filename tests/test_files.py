from pathlib import Path

import pytest

from keras_plastic._base import _files
from keras_plastic._base._versions import check_version


@pytest.mark.parametrize("name", ["missing/out.txt", "file/out.txt", "folder"])
def test_a_failed_write_names_the_file_that_was_asked_for(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=f"{name}'$") as caught:
        _files.write_text(tmp_path / name, "text")
    assert "partial" not in str(caught.value)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder"]


@pytest.mark.parametrize("header", [{}, [], {"format_version": "1"}])
def test_a_header_without_a_version_is_damaged(header):
    with pytest.raises(ValueError, match="run.json is damaged"):
        check_version(Path("run.json"), header, 1)
