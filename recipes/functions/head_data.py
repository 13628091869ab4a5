"""The tables and embeddings of classifier_heads.py and several_labels.py."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import encoders
import numpy as np
import sweep_cache

import keras_plastic as kp
from keras_plastic.experiments import Run

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PRIOR_IMAGES = 6000
WORD_INTENTS = 30
FEWEST_STORIES = 30


class Pool(NamedTuple):
    """Examples to split, and the settings that their encoder gives the head. A table has none."""

    x: Any
    y: Any
    head: dict[str, Any]


def pool(run: Run, folder: Path, name: str) -> Pool:
    from sklearn import datasets

    if hasattr(datasets, f"load_{name}"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        return Pool(x, y, {})
    if name in _OTHERS:
        return _OTHERS[name](run, folder)
    table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
    return Pool(table[:, :-1], table[:, -1], {})


def _bike_seasons(run: Run, folder: Path) -> Pool:
    """The season, from an hour's time of day, weather and rentals."""
    table = np.genfromtxt(folder / "hour.csv", delimiter=",", names=True)
    columns = "hr", "workingday", "weathersit", "temp", "atemp", "hum", "windspeed", "casual", "cnt"
    return Pool(np.column_stack([table[name] for name in columns]), table["season"], {})


def _fashion_pixels(run: Run, folder: Path) -> Pool:
    x, y = kp.data.load().train.arrays()
    return Pool(x.reshape(len(x), -1), y, {})


def _clinc_words(run: Run, folder: Path) -> Pool:
    from sklearn.feature_extraction.text import TfidfVectorizer

    queries = json.loads((folder / "data_full.json").read_bytes())
    intents = sorted({intent for _, intent in queries["train"]})[:WORD_INTENTS]
    pairs = [pair for pair in queries["train"] + queries["test"] if pair[1] in intents]
    texts, labels = zip(*pairs, strict=True)
    return Pool(TfidfVectorizer().fit_transform(texts).toarray(), np.array(labels), {})


def _pretrained(arrays: dict[str, Any]) -> Pool:
    x, y = (np.concatenate([arrays[f"{key}_train"], arrays[f"{key}_test"]]) for key in "xy")
    return Pool(x, y, {"expansion": 4096})


def _clinc_minilm(run: Run, folder: Path) -> Pool:
    return _pretrained(encoders.embeddings(run, str(folder / "data_full.json"), MINILM, None))


def _cifar100_dinov2(run: Run, folder: Path) -> Pool:
    source = str(folder / "cifar100.npz")
    return _pretrained(encoders.embeddings(run, source, "facebook/dinov2-small", [50, 5, 20]))


def _reuters_minilm(run: Run, folder: Path) -> Pool:
    """The stories with one topic, of the topics that have enough of them."""
    stories = reuters(run, folder / "json-data")
    topics, counts = np.unique(stories["topics"], return_counts=True)
    single = [topic for topic in topics[counts >= FEWEST_STORIES] if " " not in topic]
    rows = np.isin(stories["topics"], single)
    return Pool(stories["z"][rows], stories["topics"][rows], {"expansion": 4096})


def _cifar10_prior(run: Run, folder: Path) -> Pool:
    def compute() -> dict[str, Any]:
        x, y = kp.data.load(folder / "cifar10.npz").train.arrays()
        rows = np.random.RandomState(1).permutation(len(y))[:PRIOR_IMAGES]
        clf = kp.IncrementalClassifier(kp.zoo.deep_prior("photos_2"))
        return {"x": clf.embed(x[rows]), "y": y[rows]}

    arrays = sweep_cache.cached(run, "cifar10-prior", compute, str(folder))
    return Pool(arrays["x"], arrays["y"], {"standardize": False})


def reuters(run: Run, folder: Path) -> dict[str, Any]:
    """Returns the stories of the ModApte split: `z`, `topics` between spaces, and `test`."""

    def compute() -> dict[str, Any]:
        files = sorted(folder.glob("*.json"))
        if not files:
            raise FileNotFoundError(f"There are no .json files of Reuters in {folder}.")
        stories = [
            story
            for file in files
            for story in json.loads(file.read_bytes())
            if story["attrs"]["topics"] == "YES"
            and story["attrs"]["lewissplit"] in ("TRAIN", "TEST")
            and story.get("topics")
        ]
        texts = [f"{story.get('title', '')}\n{story.get('body', '')}" for story in stories]
        return {
            "z": kp.IncrementalClassifier(kp.zoo.encoder(MINILM)).embed(texts),
            "topics": np.array([" ".join(story["topics"]) for story in stories]),
            "test": np.array([story["attrs"]["lewissplit"] == "TEST" for story in stories]),
        }

    return sweep_cache.cached(run, "reuters", compute, str(folder))


_OTHERS = {
    "bike_seasons": _bike_seasons,
    "fashion_pixels": _fashion_pixels,
    "clinc_words": _clinc_words,
    "clinc_minilm": _clinc_minilm,
    "reuters_minilm": _reuters_minilm,
    "cifar100_dinov2": _cifar100_dinov2,
    "cifar10_prior": _cifar10_prior,
}
