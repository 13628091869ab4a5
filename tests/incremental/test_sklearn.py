import numpy as np
import pytest
import scipy.sparse
from helpers import run_python
from sklearn import base, datasets, linear_model, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

import keras_plastic as kp

X, Y = datasets.load_wine(return_X_y=True)


@pytest.mark.parametrize("options", [{}, {"expansion": 64, "bandwidth": 2.0}])
def test_scikit_learns_own_checks(options):
    results = check_estimator(kp.sklearn.ExactClassifier(**options), on_fail=None)
    assert len(results) > 50
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_it_is_scikit_learns_ridge_in_a_pipeline():
    ours, theirs = (
        pipeline.make_pipeline(preprocessing.StandardScaler(), last)
        for last in (kp.sklearn.ExactClassifier(ridge=300), linear_model.RidgeClassifier(300))
    )
    scores = model_selection.cross_val_score(base.clone(ours), X, Y)
    np.testing.assert_array_equal(scores, model_selection.cross_val_score(theirs, X, Y))


def test_classes_may_come_one_at_a_time_in_any_order():
    model = kp.sklearn.ExactClassifier()
    for label in (2, 0, 1):
        model.partial_fit(X[label == Y] + 1e9, Y[label == Y], classes=[7])
    whole = kp.sklearn.ExactClassifier().fit(X, Y).predict_proba(X)
    assert model.classes_.tolist() == [0, 1, 2, 7]
    np.testing.assert_allclose(model.predict_proba(X + 1e9)[:, :3], whole, atol=1e-4)


def test_it_has_the_defaults_of_the_classifier():
    np.testing.assert_array_equal(
        kp.sklearn.ExactClassifier().fit(X, Y).predict(1e4 * X),
        kp.IncrementalClassifier(None).learn(X, Y).predict(1e4 * X),
    )
    np.testing.assert_allclose(
        kp.sklearn.ExactClassifier().fit(X, Y).predict_proba(X),
        kp.IncrementalClassifier(None).learn(X, Y).predict_proba(X),
        atol=1e-6,
    )


@pytest.mark.parametrize("options", [{}, {"expansion": 64}])
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_sparse_rows_give_what_dense_ones_do(form, options):
    words = np.random.default_rng(0).poisson(0.05 + (np.arange(90) % 3 == Y[:, None]) / 3)
    model = kp.sklearn.ExactClassifier(**options)
    dense = base.clone(model).fit(words, Y).predict_proba(words)
    model.partial_fit(form(words[::2]), Y[::2]).partial_fit(form(words[1::2]), Y[1::2])
    np.testing.assert_allclose(model.predict_proba(form(words)), dense, atol=1e-6)
    assert model.score(form(words), Y) > 0.9


@pytest.mark.parametrize("words", [5, 30_000])
def test_a_wild_value_in_a_sparse_matrix_is_refused(words):
    x = scipy.sparse.hstack([X, scipy.sparse.csr_array((len(X), words))]).tolil()
    x[7, 2] = 1e12
    with pytest.raises(ValueError, match="Example 7 has 1e.12 in column 2"):
        kp.sklearn.ExactClassifier().fit(x, Y)


def test_changed_settings_count_from_the_next_call_or_are_refused():
    changed = kp.sklearn.ExactClassifier(ridge=1.0).partial_fit(X[::2], Y[::2])
    changed.set_params(ridge=None, balanced=True).partial_fit(X[1::2], Y[1::2])
    expected = kp.sklearn.ExactClassifier(balanced=True).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(changed.predict_proba(X), expected, atol=1e-6)
    with pytest.raises(ValueError, match="cannot change between calls"):
        changed.set_params(expansion=8).partial_fit(X, Y)
    np.testing.assert_allclose(changed.predict_proba(X), expected, atol=1e-6)


@pytest.mark.slow
def test_the_package_imports_without_its_extras_and_names_them():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "huggingface_hub"]))
        import keras_plastic as kp
        for use in (lambda: kp.sklearn, lambda: kp.zoo.encoder("facebook/dinov2-small")):
            try:
                use()
            except ImportError as error:
                print(error)
    """
    first, second = run_python(code).splitlines()
    assert first.endswith('pip install "scikit-learn>=1.6"')
    assert 'needs huggingface_hub: pip install "huggingface-hub>=1"' in second
    assert '"safetensors>=0.5" "tokenizers' in second
