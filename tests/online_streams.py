"""Small streams for the tests of the online learners."""

import datetime

import numpy as np

WITHOUT_NETWORK = ("neighbours", "linear", "last", "average")  # which halves the compiling


def linear(count, *, noise=0.1, seed=0):
    random = np.random.RandomState(seed)
    x = random.randn(count, 3)
    return x, x @ [2.0, -1.0, 0.5] + noise * random.randn(count)


def messy(count, *, seed=0):
    """Rows with every kind of cell. A column, a category and a class each arrive late."""
    random = np.random.RandomState(seed)
    rows, amounts = [], []
    for i in range(count):
        shop = str(random.choice(["north", "south", "east"][: 2 if i < 150 else 3]))
        row = {
            "price": None if random.rand() < 0.1 else float(random.randn()),
            "shop": shop,
            "when": datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=5 * i),
        }
        if i >= 250:
            row["rain"] = float(random.rand())
        rows.append(row)
        amounts.append((row["price"] or 0) + {"north": 0, "south": 2, "east": 9}[shop])
    classes = ["low" if amount < 1 else "high" if amount < 5 else "huge" for amount in amounts]
    return rows, amounts, classes


def one_by_one(learner, rows, labels, *, ask="predict_one", delay=0):
    answers = []
    for i, row in enumerate(rows):
        answers.append(getattr(learner, ask)(row))
        if i >= delay:
            learner.learn_one(rows[i - delay], labels[i - delay])
    return answers


def mean_error(predictions, labels):
    return np.abs(np.asarray(predictions, float) - labels).mean()
