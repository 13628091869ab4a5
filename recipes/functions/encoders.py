"""The runs of photo_encoders.py and pretrained_encoders.py."""

import json
from pathlib import Path
from typing import Any

import keras
import numpy as np
import sweep_cache
from PIL import Image

import keras_plastic as kp
from keras_plastic.experiments import Run

CLASSES_PER_TASK = 10
FALSE_ALARMS = 0.05
INVERSE_STRENGTHS = (1, 10, 100, 1000)
EMBEDDED_AT_ONCE = 256


def photo_split(run: Run, folder: str, encoder: str, calibrate: bool) -> dict[str, Any]:
    """The head of `keras-plastic learn`, on the seed's split into two thirds and one third."""
    is_file = encoder.endswith(".keras")
    model = keras.saving.load_model(encoder) if is_file else kp.zoo.deep_prior(encoder)
    _, height, width, channels = model.input_shape
    data = kp.data.load(folder, image_size=(height, width), channels=channels, validation=0)
    x, y = data.train.arrays()
    train, test = np.split(np.random.RandomState(run.seed).permutation(len(y)), [len(y) * 2 // 3])
    if calibrate and not is_file:
        model = kp.zoo.deep_prior(encoder, calibration=x[train])
    embeddings = model.predict(x, verbose=0)
    head = kp.incremental.ExactHead(standardize=False)
    clf = kp.IncrementalClassifier(None, head=head).learn(embeddings[train], y[train])
    return {
        "test_accuracy": clf.score(embeddings[test], y[test]),
        "mean_confidence": clf.predict_proba(embeddings[test]).max(axis=1).mean(),
        "largest_class_accuracy": np.bincount(y).max() / len(y),  # of always answering with it
    }


def nearest_class_mean(run: Run, source: dict[str, Any]) -> dict[str, Any]:
    from sklearn.neighbors import NearestCentroid

    splits = _at_unit_length(embeddings(run, **source))
    return {"test_accuracy": NearestCentroid().fit(*splits["train"]).score(*splits["test"])}


def logistic_regression(run: Run, source: dict[str, Any]) -> dict[str, Any]:
    """It sees all classes at once, with the strength that is best on validation data."""
    from sklearn.linear_model import LogisticRegression

    splits = _at_unit_length(embeddings(run, **source))
    fits = (LogisticRegression(C=c, max_iter=500).fit(*splits["train"]) for c in INVERSE_STRENGTHS)
    best = max(fits, key=lambda fit: fit.score(*splits["val"]))
    return {"test_accuracy": best.score(*splits["test"]), "chosen": f"C={best.C}"}


def exact_head(run: Run, source: dict[str, Any], expansion: int) -> dict[str, Any]:
    """It learns ten classes at a time. The seed sets their order, and the expansion."""
    from sklearn.metrics import roc_auc_score

    arrays = embeddings(run, **source)
    x, y = arrays["x_train"], arrays["y_train"]
    x_test, y_test = arrays["x_test"], arrays["y_test"]
    head = kp.incremental.ExactHead(expansion=expansion, standardize=False, seed=run.seed)
    clf = kp.IncrementalClassifier(None, head=head)
    order = np.random.RandomState(run.seed).permutation(np.unique(y))
    for task in np.array_split(order, max(1, len(order) // CLASSES_PER_TASK)):
        clf.learn(x[np.isin(y, task)], y[np.isin(y, task)])
    card = clf.scorecard(x_test, y_test)
    clf.calibrate(arrays["x_val"], arrays["y_val"])
    unknown = "unknown" if y.dtype.kind == "U" else -1
    metrics = {
        "test_accuracy": card.accuracy,
        "calibration_error": card.calibration_error,
        "calibrated_error": clf.scorecard(x_test, y_test).calibration_error,
        "false_alarms": np.mean(clf.predict(x_test, false_alarms=FALSE_ALARMS) == unknown),
    }
    if "x_oos_test" in arrays:  # queries that are out of scope
        others = arrays["x_oos_test"]
        novelty = clf.novelty(np.concatenate([x_test, others]))
        metrics["AUROC"] = roc_auc_score(np.arange(len(novelty)) >= len(x_test), novelty)
        metrics["unknowns_found"] = np.mean(
            clf.predict(others, false_alarms=FALSE_ALARMS) == unknown
        )
    return metrics


def _at_unit_length(arrays: dict[str, Any]) -> dict[str, Any]:
    from sklearn.preprocessing import normalize

    splits = "train", "val", "test"
    return {split: (normalize(arrays[f"x_{split}"]), arrays[f"y_{split}"]) for split in splits}


def embeddings(run: Run, dataset: str, encoder: str, per_class: list[int] | None) -> dict[str, Any]:
    """Returns "x_SPLIT" and "y_SPLIT": of images, or without `per_class` of CLINC150's queries."""

    def compute() -> dict[str, Any]:
        model = kp.zoo.encoder(encoder)
        if per_class is None:
            return _embed_intents(dataset, model)
        return _embed_photos(kp.data.load(dataset), model, per_class)

    counts = [str(count) for count in per_class or []]
    return sweep_cache.cached(
        run, "-".join([Path(dataset).stem, *counts]), compute, encoder, dataset
    )


def _embed_intents(file: str, encoder: keras.Model) -> dict[str, Any]:
    queries = json.loads(Path(file).read_bytes())
    clf = kp.IncrementalClassifier(encoder)
    arrays: dict[str, Any] = {}
    for split in ("train", "val", "test", "oos_test"):
        texts, labels = zip(*queries[split], strict=True)
        arrays[f"x_{split}"] = clf.embed(texts)
        arrays[f"y_{split}"] = np.array(labels)
    return arrays


def _embed_photos(
    data: kp.data.Dataset, encoder: keras.Model, per_class: list[int]
) -> dict[str, Any]:
    """Embeds equally many images of each class, enlarged as image files are."""
    clf = kp.IncrementalClassifier(encoder)
    size = encoder.input_shape[1:3]
    splits = {"train": data.train, "val": data.validation, "test": data.test}
    arrays: dict[str, Any] = {}
    for (name, split), count in zip(splits.items(), per_class, strict=True):
        x, y = split.arrays()
        order = np.random.RandomState(0).permutation(len(y))
        rows = np.concatenate([order[y[order] == label][:count] for label in np.unique(y)])
        parts = []
        for batch in np.array_split(rows, 1 + len(rows) // EMBEDDED_AT_ONCE):
            pixels = np.rint(255 * x[batch]).astype("uint8")
            enlarged = [np.asarray(Image.fromarray(image).resize(size)) for image in pixels]
            parts.append(clf.embed(np.stack(enlarged)))
        arrays[f"x_{name}"] = np.concatenate(parts)
        arrays[f"y_{name}"] = y[rows]
    return arrays
