"""The exact head on pretrained encoders, beside other heads on the same embeddings.

python benchmarks/pretrained_encoders.py intents data_full.json   # CLINC150, with MiniLM
python benchmarks/pretrained_encoders.py photos cifar100          # with DINOv2-small

It needs the extras `pretrained` and `sklearn`. Embeddings are kept in --out for the next run.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from keras_plastic_launcher import prepare

prepare()

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

import keras_plastic as kp

CLASSES_PER_TASK, SEEDS, FALSE_ALARMS = 10, (0, 1, 2), 0.05
INVERSE_STRENGTHS = (1, 10, 100, 1000)


def intents(options: argparse.Namespace) -> dict[str, Any]:
    data = json.loads(Path(options.data).read_bytes())
    clf = kp.IncrementalClassifier(kp.zoo.encoder("sentence-transformers/all-MiniLM-L6-v2"))
    found: dict[str, Any] = {}
    for split in ("train", "val", "test", "oos_test"):
        texts, labels = zip(*data[split], strict=True)
        found |= {f"x_{split}": clf.embed(texts), f"y_{split}": np.array(labels)}
    return found


def photos(options: argparse.Namespace) -> dict[str, Any]:
    """Equally many of each class, enlarged as image files are."""
    data, encoder = kp.data.load(options.data), kp.zoo.encoder("facebook/dinov2-small")
    clf, size = kp.IncrementalClassifier(encoder), encoder.input_shape[1:3]
    found: dict[str, Any] = {}
    for split, part, count in zip(
        ("train", "val", "test"),
        (data.train, data.validation, data.test),
        options.per_class,
        strict=True,
    ):
        x, y = part.arrays()
        order = np.random.RandomState(0).permutation(len(y))
        rows = np.concatenate([order[y[order] == label][:count] for label in np.unique(y)])
        embedded = []
        for some in np.array_split(rows, 1 + len(rows) // 256):
            images = map(Image.fromarray, np.rint(255 * x[some]).astype("uint8"))
            embedded.append(clf.embed(np.stack([np.asarray(one.resize(size)) for one in images])))
        found |= {f"x_{split}": np.concatenate(embedded), f"y_{split}": y[rows]}
    return found


def exact(data: dict[str, Any], seed: int, expansion: int) -> dict[str, float]:
    """The seed sets the order of the classes, and the expansion."""
    head = kp.incremental.ExactHead(expansion=expansion, standardize=False, seed=seed)
    clf, x, y = kp.IncrementalClassifier(None, head=head), data["x_train"], data["y_train"]
    order = np.random.RandomState(seed).permutation(np.unique(y))
    for task in np.array_split(order, max(1, len(order) // CLASSES_PER_TASK)):
        clf.learn(x[np.isin(y, task)], y[np.isin(y, task)])
    test = data["x_test"], data["y_test"]
    card = clf.scorecard(*test)
    figures = {"accuracy": card.accuracy, "calibration error": card.calibration_error}
    figures["calibrated"] = (
        clf.calibrate(data["x_val"], data["y_val"]).scorecard(*test).calibration_error
    )
    unknown = "unknown" if y.dtype.kind == "U" else -1
    figures["false alarms"] = np.mean(clf.predict(test[0], false_alarms=FALSE_ALARMS) == unknown)
    if (others := data.get("x_oos_test")) is not None:
        novelty = clf.novelty(np.concatenate([test[0], others]))
        figures["AUROC"] = roc_auc_score(np.arange(len(novelty)) >= len(test[0]), novelty)
        figures["unknowns found"] = np.mean(
            clf.predict(others, false_alarms=FALSE_ALARMS) == unknown
        )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=["intents", "photos"])
    parser.add_argument("data", help="CLINC150's data_full.json, or as for kp.data.load")
    parser.add_argument(
        "--per-class", type=int, nargs=3, default=[50, 5, 20], help="train, val, test"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/pretrained_encoders"))
    options = parser.parse_args()
    name = "-".join(
        map(str, [Path(options.data).stem, *options.per_class * (options.kind == "photos")])
    )
    if not (path := options.out / f"{name}.npz").exists():
        options.out.mkdir(parents=True, exist_ok=True)
        np.savez(path, **{"intents": intents, "photos": photos}[options.kind](options))
    data = dict(np.load(path))
    train, val, test = (
        (normalize(data[f"x_{s}"]), data[f"y_{s}"]) for s in ("train", "val", "test")
    )
    print(
        f"{len(train[1]):,} examples to learn and {len(test[1]):,} to test. All figures are in %."
    )
    print(f"Nearest class mean: accuracy {100 * NearestCentroid().fit(*train).score(*test):.1f}")
    fits = (LogisticRegression(C=c, max_iter=500).fit(*train) for c in INVERSE_STRENGTHS)
    best = max(fits, key=lambda fit: fit.score(*val))
    print(f"Logistic regression on all at once, C={best.C}: accuracy {100 * best.score(*test):.1f}")
    for expansion in (0, 4096):
        runs = [exact(data, seed, expansion) for seed in SEEDS]
        columns = {key: 100 * np.array([run[key] for run in runs]) for key in runs[0]}
        cells = [f"{key} {v.mean():.1f} ± {v.std(ddof=1):.1f}" for key, v in columns.items()]
        print(f"Exact head, expansion {expansion}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
