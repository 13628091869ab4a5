"""The streams of real_streams.py, as rows in the order of time."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

FILES = {
    "electricity": "elec.csv",
    "weather": "weather.csv",
    "outdoor": "outdoorStream.csv",
    "luxembourg": "LUdata.csv",
    "chess": "chessweka.csv",
    "phishing": "phishing.csv",
    "bikes": "hour.csv",
}
FROM_RIVER = {  # these come with its package
    "segments": "ImageSegments",
    "shuttle": "Shuttle",
    "bananas": "Bananas",
    "approval": "TrumpApproval",
    "chicks": "ChickWeights",
}
REGRESSIONS = ("bikes", "approval", "chicks")
# `casual` and `registered` add up to the label. River's models take neither dates nor IDs.
NOT_FOR_BIKES = ("instant", "dteday", "casual", "registered")


class Stream(NamedTuple):
    rows: list[dict[str, float]]
    labels: list[Any]
    is_regression: bool


def load(folder: str, name: str) -> Stream:
    if name in FROM_RIVER:
        from river import datasets

        rows, labels = zip(*getattr(datasets, FROM_RIVER[name])(), strict=True)
        return Stream(list(rows), list(labels), name in REGRESSIONS)
    with open(Path(folder, FILES[name]), newline="") as file:
        records = list(csv.DictReader(file))
    if name == "bikes":
        counts = [float(record.pop("cnt")) for record in records]
        return Stream(_numbers(records, NOT_FOR_BIKES), counts, True)
    classes = [int(float(record.pop("target"))) for record in records]
    return Stream(_numbers(records, ()), classes, False)


def _numbers(records: list[dict[str, str]], left_out: tuple[str, ...]) -> list[dict[str, float]]:
    return [
        {key: float(cell) for key, cell in record.items() if key not in left_out}
        for record in records
    ]


def error(stream: Stream, predictions: list[Any]) -> float:
    """Returns the percentage of wrong classes, or the mean absolute error, after the first row."""
    pairs = list(zip(predictions, stream.labels, strict=True))[1:]
    if stream.is_regression:
        return float(sum(abs(predicted - label) for predicted, label in pairs) / len(pairs))
    return float(100 * sum(predicted != label for predicted, label in pairs) / len(pairs))
