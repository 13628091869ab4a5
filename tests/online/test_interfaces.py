"""River, scikit-learn, a user's own model and methods, files, and mistakes."""

import copy
import pickle
import random

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import run_python
from online_streams import WITHOUT_NETWORK, linear, mean_error, messy, one_by_one
from river import compose, datasets, evaluate, metrics, preprocessing

import keras_plastic as kp


def test_inside_a_pipeline_of_river():
    pipeline = preprocessing.StandardScaler() | kp.OnlineClassifier(voters=WITHOUT_NETWORK)
    both = metrics.Accuracy() + metrics.LogLoss()
    accuracy, loss = evaluate.progressive_val_score(datasets.Phishing(), pipeline, both).get()
    assert accuracy > 0.88
    assert loss < 0.3
    fresh = pipeline.clone()["OnlineClassifier"]
    assert (fresh.rows_learned, list(fresh.trust)) == (0, list(WITHOUT_NETWORK))


@pytest.mark.slow
def test_rivers_delays_and_several_targets():
    model = compose.Discard("ordinal_date") | kp.OnlineRegressor()
    steps = evaluate.iter_progressive_val_score(
        datasets.TrumpApproval(), model, metrics.MAE(), delay=3, step=1001, measure_memory=True
    )
    last = list(steps)[-1]
    assert last["MAE"].get() < 0.5
    assert last["Memory"] > model["OnlineRegressor"]._raw_memory_usage > 1000 * 5 * 8
    metric = metrics.multioutput.MicroAverage(metrics.MAE())
    assert (
        evaluate.progressive_val_score(datasets.SolarFlare(), kp.OnlineRegressor(), metric).get()
        < 0.25
    )


@pytest.mark.slow
def test_without_river():
    code = """
        import sys
        sys.modules["river"] = None
        import keras_plastic as kp
        learner = kp.OnlineClassifier(voters=["last"])
        print(learner.partial_fit([[1], [2]], ["a", "b"]).predict([[3]]))
    """
    assert run_python(code) == "['b']\n"


def test_as_in_scikit_learn():
    x, y = linear(400)
    labels = np.where(y > 0, 7, 3)
    learner = kp.OnlineClassifier(voters=WITHOUT_NETWORK)
    with pytest.raises(ValueError, match="Nothing has been learned"):
        learner.predict(x)
    assert (learner.predict_one(x[0]), learner.predict_proba_one(x[0])) == (None, {})
    learner.partial_fit(x[:150], labels[:150], classes=[7, 5, 3]).partial_fit(
        x[150:300], labels[150:300]
    )
    probabilities = learner.predict_proba(x[300:])
    assert learner.classes_.tolist() == [3, 5, 7]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_array_equal(
        learner.classes_[probabilities.argmax(axis=1)], learner.predict(x[300:])
    )
    assert np.mean(learner.predict(x[300:]) == labels[300:]) > 0.9
    with pytest.raises(ValueError, match="has the columns 'a', and the learner knows only '0'"):
        learner.predict(pd.DataFrame({"a": [1.0]}))
    assert learner.predict_proba_one(x[300])[7] == probabilities[0, 2]


class Silence(kp.methods.Method):
    def build(self, setup):
        self.weights = [parameter.variable for parameter in setup.parameters]

    def after_step(self, step):
        for weight in self.weights:
            weight.assign(0 * weight)


def own_model():
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((99,)),
            layers.Dense(32, "relu"),
            layers.BatchNormalization(momentum=0.9),
            layers.Dropout(0.05),
            layers.Dense(10, "softmax"),
        ]
    )


@pytest.mark.slow
def test_a_model_and_a_method_of_ones_own():
    x, _ = linear(3000)
    y = x[:, 0] * x[:, 1] > 0
    model = own_model()
    before, state = model.get_weights(), random.getstate()

    def accuracy(model, **options):
        learner = kp.OnlineClassifier(model, voters=["network"], update_every=8, **options)
        return np.mean((learner.progressive(x, y) == y)[2000:])

    assert accuracy(model) > 0.88
    assert random.getstate() == state
    assert accuracy(model, methods=[Silence()]) < 0.6
    assert accuracy(kp.with_methods(model, [Silence()], verbose=False)) < 0.6
    assert all(map(np.array_equal, before, model.get_weights()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "methods",
    [
        [kp.methods.ReDo(period=20), kp.regularizers.L2Init(1e-4), kp.methods.Replay(40)],
        [kp.methods.HareAndTortoise(), kp.methods.ContinualBackprop()],
    ],
    ids=["redo", "tortoise"],
)
def test_it_resumes_exactly_with_methods(methods, tmp_path):
    rows, _, classes = messy(400)
    learner = kp.OnlineClassifier(own_model(), methods=methods, optimizer="rmsprop")
    learner.progressive(rows[:140], classes[:140])
    learner.save(tmp_path / "learner.npz")
    loaded = kp.OnlineClassifier.load(tmp_path / "learner.npz")
    expected = learner.progressive(rows[140:], classes[140:], probabilities=True)[1]
    np.testing.assert_array_equal(
        loaded.progressive(rows[140:], classes[140:], probabilities=True)[1], expected
    )


@pytest.mark.parametrize(
    "how", ["file", *(pytest.param(how, marks=pytest.mark.slow) for how in ("pickle", "copy"))]
)
def test_it_resumes_exactly_with_labels_outstanding(how, tmp_path):
    x, y = linear(300)

    def steps(learner, start, end):
        answers = []
        for i in range(start, end):
            answers.append(learner.predict_interval_one(x[i]))
            if i >= 5:
                learner.learn_one(x[i - 5], [y[i - 5], -y[i - 5]])
        return answers

    learner = kp.OnlineRegressor(coverage=0.8)
    steps(learner, 0, 100)
    if how == "file":
        learner.save(tmp_path / "learner.npz")
        resumed = kp.OnlineRegressor.load(tmp_path / "learner.npz")
    else:
        resumed = pickle.loads(pickle.dumps(learner)) if how == "pickle" else copy.deepcopy(learner)
    assert steps(resumed, 100, 300) == steps(learner, 100, 300)


@pytest.mark.slow
def test_saving_changes_nothing_and_seeds_do(tmp_path):
    rows, amounts, _ = messy(300)
    plain = one_by_one(kp.OnlineRegressor(), rows, amounts)
    learner, answers = kp.OnlineRegressor(), []
    for start in (0, 100, 200):
        learner.save(tmp_path / "learner.npz")
        learner = kp.OnlineRegressor.load(tmp_path / "learner.npz")
        answers += one_by_one(learner, rows[start:][:100], amounts[start:][:100])
    assert answers == plain
    other = kp.OnlineRegressor(seed=1).progressive(rows, amounts)
    assert 0 < mean_error(other[1:], plain[1:]) < 0.2


def test_bad_files(tmp_path):
    path = tmp_path / "learner.npz"
    kp.OnlineRegressor().save(path)
    with pytest.raises(ValueError, match="holds an OnlineRegressor"):
        kp.OnlineClassifier.load(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged, or holds no online learner"):
        kp.OnlineRegressor.load(path)
    np.savez(path, x=np.ones(3))
    with pytest.raises(ValueError, match="damaged, or holds no online learner"):
        kp.OnlineRegressor.load(path)
    with pytest.raises(FileExistsError, match="holds no online learner"):
        kp.OnlineRegressor().save(path)
    with pytest.raises(ValueError, match="must end in .npz"):
        kp.OnlineRegressor().save(tmp_path / "learner.keras")


@pytest.mark.parametrize(
    ("kind", "labels", "message"),
    [
        ("Classifier", ["a", "b", 3], "See row 2.* names in one row and numbers in another"),
        ("Classifier", [1, 2, 2.5], "See row 2.* use `kp.OnlineRegressor`"),
        ("Classifier", [[1, 0], [0, 1], [1, 0]], "must be a name or a number"),
        ("Classifier", [1, 2], "3 rows but 2 labels"),
        ("Classifier", "missing", "no column of labels 'missing'"),
        ("Regressor", [1, "2.5", "many"], "See row 2.* use `kp.OnlineClassifier`"),
        ("Regressor", [[1, 2], None, [1, 2, 3]], "first label was a list of 2"),
        ("Regressor", [1, 2, {"a": 1}], "first label was one number"),
    ],
)
def test_a_bad_label_is_named_and_nothing_is_learned(kind, labels, message):
    learner = getattr(kp, f"Online{kind}")()
    with pytest.raises((ValueError, TypeError), match=message):
        learner.progressive([{"a": 1}, {"a": 2}, {"a": 3}], labels)
    assert learner.rows_learned == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"voters": ["neighbors"]}, "Did you mean 'neighbours'"),
        (lambda: {"voters": ["last"], "methods": []}, "which `voters` leaves out"),
        (lambda: {"methods": [kp.methods.EWC()]}, "EWC acts where a task ends"),
        (lambda: {"methods": [kp.methods.ERACE()]}, "works on classes"),
        (lambda: {"model": kp.zoo.mlp()}, r"takes one vector.* \(None, 28, 28, 1\)"),
        (lambda: {"model": own_model()}, "squashes its outputs"),
        (lambda: {"coverage": 90}, "`coverage` must be"),
        (lambda: {"update_every": 5000}, "at most 512"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kp.OnlineRegressor(**arguments())
