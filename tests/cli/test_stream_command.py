import csv
import io
import json
import re
import signal
import subprocess
import sys
import types

import numpy as np
import pytest
from online_streams import linear

import keras_plastic as kp
from keras_plastic.data import Account
from keras_plastic.data._grid import Expected
from keras_plastic.data.internal import as_table, piped_tables
from keras_plastic.online.internal import ErrorsOverTime, KnownRows
from keras_plastic_launcher import main


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(count):
    x, y = linear(count)
    return ["a,b,c,y\n", *(",".join(map(str, row)) + "\n" for row in np.c_[x, y].tolist())]


def records(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def fails(capsys, *arguments):
    with pytest.raises(SystemExit, match="1"):
        main(["stream", *arguments])
    return capsys.readouterr().err


def test_a_log_that_grows_is_learned_once(tmp_path, capsys):
    x, y = linear(200)
    (tmp_path / "log.csv").write_text("".join(lines(200)[:121]))
    assert main(["stream", "log.csv", "--label-column=y", "--model=m.npz"]) == 0
    first = capsys.readouterr().out
    (tmp_path / "log.csv").write_text("".join(lines(200)))
    assert main(["stream", "log.csv", "--model=m.npz"]) == 0
    assert "m.npz has learned 200 rows" in capsys.readouterr().out
    assert main(["stream", "log.csv", "--model=m.npz"]) == 0
    assert "has had every row" in capsys.readouterr().err

    rows = records("runs/stream-log/predictions.csv") + records("runs/stream-log-2/predictions.csv")
    expected = kp.OnlineRegressor().progressive(x, y)
    assert [int(row["line"]) for row in rows] == list(range(2, 202))
    np.testing.assert_array_equal([float(row["prediction"] or "nan") for row in rows], expected)
    errors = abs(expected - y)[1:120].mean(), abs(np.diff(y[:120])).mean()
    assert first.splitlines()[2].split()[:4] == ["y", "119", *(f"{e:.4g}" for e in errors)]
    assert (tmp_path / "runs/stream-log/errors.png").read_bytes().startswith(b"\x89PNG")
    assert "made with coverage=0.9" in fails(capsys, "log.csv", "--model=m.npz", "--coverage=0.5")
    (tmp_path / "log.csv").write_text("".join(lines(201)))
    assert "predicts y" in fails(capsys, "log.csv", "--model=m.npz", "--label-column=a")


@pytest.mark.slow
def test_classes_from_json_lines_stay_text(monkeypatch, capsys):
    rows = [{"n": i % 2, "label": ["=1+1", "-1"][i % 2]} for i in range(60)] + [{"n": 0}]
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    monkeypatch.setattr(sys, "stdin", types.SimpleNamespace(buffer=io.BytesIO(content)))
    assert main(["stream", "-", "--print", "--out=o"]) == 0
    printed = capsys.readouterr()
    assert [line.rpartition(",")[0] for line in printed.out.splitlines()[-2:]] == [
        "60,-1,-1",
        "61,,'=1+1",
    ]
    assert "61 rows. Wrong classes" in printed.err
    assert len(records("o/predictions.csv")) == 61


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_live_pipe_is_answered_line_by_line_and_saved_when_stopped(stop):
    command = "stream - --label-column y --model m.npz --print --delay 2"
    with subprocess.Popen(
        [sys.executable, "-m", "keras_plastic_launcher", *command.split()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        for number, line in enumerate(lines(12), 1):
            process.stdin.write(line)
            process.stdin.flush()
            if number == 2:
                assert process.stdout.readline() == "line,label,prediction,low,high\n"
            if number >= 2:
                assert process.stdout.readline().startswith(f"{number},")
        process.send_signal(stop)
        assert process.wait(100) == (130 if stop == signal.SIGINT else 143)
    assert kp.OnlineRegressor.load("m.npz").rows_learned == 12


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,b\n1,2\n", [], "Cannot tell which column"),
        ("a,target\n1,2\n3,4\n5,9\n", [], "holds classes or quantities"),
        ("a,label\n", [], "no rows below its headings"),
        (
            "a,label\n1,2.5\n2,3.5\n3,lots\n",
            [],
            "See line 4 of t.csv. A label must be a number.* 'lots'",
        ),
        ("a,label\n01/02/2024,x\n", [], "See line 2 of t.csv.*--date-order dmy"),
        ("a,label\n1,x\n", ["--columns", "a", "label"], "cannot be an input, and the labels too"),
        ("a,label\n1,x\n", ["--column-type=b=ignore"], "no column 'b'"),
        ("a,a,label\n1,2,x\n", [], "2 columns of t.csv are headed 'a'"),
        ("label,a,b\nx,1,2\ny,3\n", [], "too few cells on line 3"),
    ],
)
def test_a_bad_table_is_named_and_nothing_is_written(content, flags, message, tmp_path, capsys):
    (tmp_path / "t.csv").write_text(content)
    assert re.search(message, fails(capsys, "t.csv", "--model=m.npz", *flags))
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"t.csv"}


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_a_pipe_reads_the_same_in_pieces_of_any_size(size):
    content = io.BytesIO('\ufeffcity;label\r\n"Köln;\r\nsüd";1\r\n\r\nOslo;2\r\nRom;3'.encode())
    pipe = types.SimpleNamespace(read1=lambda _: content.read(size))
    rows = [
        (line, *(column[row] for column in table.columns), *table.headings)
        for table in piped_tables(pipe, Expected(), Account())
        for row, line in enumerate(table.lines.tolist())
    ]
    assert [row[:3] for row in rows] == [(3, "Köln;\nsüd", "1"), (5, "Oslo", "2"), (6, "Rom", "3")]
    assert {row[3:] for row in rows} == {("city", "label")}


def test_the_baselines_wait_for_late_labels_too():
    y = np.random.RandomState(0).randn(5000)
    errors = ErrorsOverTime(has_classes=False, delay=3)
    for part in np.split(y, 10):
        errors.add(part.tolist(), [0.0] * len(part))
    means = np.cumsum(y) / np.arange(1, 5001)
    expected = [abs(guess - y[4:]).mean() for guess in (0, y[:-4], means[:-4])]
    np.testing.assert_allclose(errors.means(), expected)

    errors = ErrorsOverTime(has_classes=True, delay=0)
    errors.add(["a", "a", None, "b", "b", "b"], [None, "a", "a", "b", "b", "a"])
    assert (errors.count, errors.means().tolist()) == (4, [1 / 4, 1 / 4, 3 / 4])


def test_which_rows_a_model_has_had():
    notes = {}

    def new(*labels, first=0, taken=None):
        rows = [{"n": str(first + n), "y": label} for n, label in enumerate(labels)]
        known = KnownRows(as_table(rows), ["y"], notes)
        known.note(len(known.new) if taken is None else taken)
        return known.new.tolist()

    assert new("a", "", "b", "c", "", taken=3) == [0, 1, 2, 3, 4]  # and it was interrupted
    assert new("a", "", "b", "c", "") == [3, 4]
    assert new("a", "", "b", "c", "") == [4]  # which is predicted again
    assert new("a", "late", "b", "c", "d", "10") == [1, 4, 5]
    assert new("a", "late", "b", "c", "d", "105", "e") == [5, 6]  # its last line was half written
    assert new("a", "late", "b", "c", "d", "105", "e") == []
    assert new("a", "b", first=50) == [0, 1]  # another file, or another sheet
    with pytest.warns(UserWarning, match="its rows have changed"):
        assert len(new("a", "late", "edited", "c", "d", "105", "e")) == 7


@pytest.mark.slow
@pytest.mark.parametrize("bad", ["1,2,3,ERR\n", "1,2,3,4,5\n", '1,2,"3"3,4\n'])
def test_a_pipes_rows_before_a_bad_one_are_kept(bad, monkeypatch, capsys):
    content = "".join([*lines(25), bad, *lines(5)[1:]]).encode()
    monkeypatch.setattr(sys, "stdin", types.SimpleNamespace(buffer=io.BytesIO(content)))
    message = fails(capsys, "-", "--label-column=y", "--model=m.npz", "--out=o")
    assert "ine 27 of standard input" in message
    assert kp.OnlineRegressor.load("m.npz").rows_learned == len(records("o/predictions.csv")) == 25
