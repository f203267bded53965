import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import estimator_checks_generator

from clickrate import PNNClassifier, Scorer
from clickrate.errors import OptionError
from clickrate.estimator import indexed_table
from clickrate.synthetic import ad_log
from support import SMALL, agree

FRAME = ad_log(6000)[0].to_pandas()
X, y = FRAME.drop(columns="click"), FRAME["click"]


def test_it_works_in_clone_cross_validation_and_grid_search():
    model = PNNClassifier(**SMALL)

    search = GridSearchCV(model, {"product": ["inner", "outer"], "embedding_dim": np.array([3])}, cv=2).fit(X, y)

    assert clone(model).get_params() == model.get_params()
    assert cross_val_score(model, X, y, cv=2, scoring="roc_auc").min() > 0.55
    assert search.predict_proba(X).shape == (6000, 2)
    assert search.best_score_ < 0 and search.score(X, y) == pytest.approx(-log_loss(y, search.predict_proba(X)))


# In these a column all but gives the class away, which is refused as a leak unless its kind is declared.
SEPARABLE = {
    "check_positive_only_tag_during_fit": "f1,f2,f3,f4",
    "check_pipeline_consistency": "f1,f2,f3",
    "check_estimators_pickle": "f1,f2,f3",
    "check_classifiers_classes": "f1,f2",
    "check_classifiers_train": "f1,f2",
}
NOT_PASSED = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other batches and splits than one row",
    "check_array_api_input": "it skips itself without SCIPY_ARRAY_API",
}


@pytest.mark.filterwarnings("ignore")  # the checks provoke them
def test_it_passes_scikit_learns_checks():
    tiny = {"hidden_units": (8,), "embedding_dim": 2, "threads": 1, "learning_rate": 0.05}
    checks = [check for _, check in estimator_checks_generator(PNNClassifier())]

    for check in checks:
        if (name := check.func.__name__) not in NOT_PASSED:
            check(PNNClassifier(**tiny, epochs=4 if name in SEPARABLE else 1, numeric=SEPARABLE.get(name, ())))

    assert {*SEPARABLE, *NOT_PASSED} < {check.func.__name__ for check in checks}


def test_columns_without_names_must_be_as_many_as_in_fit():
    array = np.random.default_rng(0).random((100, 3))
    model, wider = PNNClassifier(**SMALL).fit(array, y[:100]), np.c_[np.arange(100), array]

    for other in (wider, wider.tolist(), pd.DataFrame(wider), array[:, :2]):
        with pytest.raises(ValueError, match="features, but PNNClassifier is expecting 3"):
            model.predict_proba(other)
    with pytest.raises(ValueError, match="X has 4 features"):
        clone(model).fit(array, y[:100], valid=(wider, y[:100]))
    named = pd.DataFrame(wider, columns=["extra", "f1", "f2", "f3"])
    assert model.predict_proba(named).tolist() == model.predict_proba(array).tolist()


def test_predict_gives_the_callers_own_classes_also_after_pickling(tmp_path):
    model = PNNClassifier(**SMALL).fit(X, np.where(y, "click", "skip"))
    probabilities = model.predict_proba(X)

    restored = pickle.loads(pickle.dumps(model))

    assert restored.predict(X).tolist() == model.classes_[probabilities.argmax(1)].tolist()
    assert restored.predict_proba(X).tolist() == probabilities.tolist()
    assert roc_auc_score(y, probabilities[:, 0]) > 0.6
    with pytest.raises(ValueError, match='would be the probability of "skip"'):
        model.save(tmp_path)


def test_pandas_intervals_and_durations_are_read_as_a_file_or_request_would_hold_them():
    frame = X.assign(band=pd.cut(X["hour"], [-1, 8, 16, 24]), waited=pd.to_timedelta(X["hour"], "s"))
    as_sent = frame.assign(band=frame["band"].astype(str), waited=X["hour"])

    model = PNNClassifier(**SMALL).fit(frame, y)

    assert agree(model.predict_proba(frame)[:, 1], model.predict_proba(as_sent)[:, 1])


def test_dnn_ctr_arrays_train_and_their_values_multiply_the_embeddings(tmp_path):
    rng = np.random.default_rng(0)
    Xi, Xv = (
        rng.integers(4, size=(6000, 3, 1)) + 2**24,
        rng.normal(size=(6000, 3)),
    )  # past what a float32 can tell apart
    labels = rng.random(6000) < 1 / (1 + np.exp(-3 * Xv[:, 0] * np.where(Xi[:, 0, 0] % 2, 1, -1)))

    model = PNNClassifier(**SMALL, refit=True).fit(
        (Xi[:5000], Xv[:5000]), labels[:5000], valid=((Xi[5000:], Xv[5000:]), labels[5000:])
    )
    model.save(tmp_path)

    request = {f"f{field + 1}": {str(Xi[0, field, 0]): Xv[0, field]} for field in range(3)}
    assert model.validation_.auc > 0.85 and model.trained_.record.refitted
    assert agree(Scorer(tmp_path).predict([request]), model.predict_proba((Xi[:1], Xv[:1]))[:, 1])
    assert cross_val_score(clone(model), indexed_table(Xi, Xv), labels, cv=2, scoring="roc_auc").min() > 0.8


@pytest.mark.parametrize(
    ("metric", "greater_is_better", "best"), [(roc_auc_score, None, max), (brier_score_loss, False, min)]
)
def test_it_stops_by_the_callers_metric(metric, greater_is_better, best):
    seen = []

    def recorded(labels, probabilities):
        seen.append(metric(labels, probabilities))
        return seen[-1]

    model = PNNClassifier(
        **SMALL | {"epochs": 8}, metric=recorded, greater_is_better=greater_is_better, calibrate=False
    )
    model.fit(X[:4000], y[:4000], valid=(X[4000:], y[4000:]))

    assert metric(y[4000:], model.predict_proba(X[4000:])[:, 1]) == pytest.approx(best(seen), abs=1e-5)


def test_fitting_leaves_torchs_global_state_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()

    PNNClassifier(**SMALL).fit(X.to_numpy()[:500], y[:500]).predict(X.to_numpy()[:5])

    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_mistakes_get_plain_errors():
    with pytest.raises(NotFittedError):
        PNNClassifier().predict(X)
    with pytest.raises(OptionError, match="product: should be 'inner'"):
        PNNClassifier(product="cross").fit(X, y)
    with pytest.raises(ValueError, match="put a single impression in a list"):
        PNNClassifier().fit({"ad": "abc", "device": "ios"}, [0, 1, 0])
    with pytest.raises(ValueError, match="two classes"):
        PNNClassifier().fit(X, np.arange(6000) % 3)
