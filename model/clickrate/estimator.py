"""A scikit-learn estimator over the trainer that `clickrate train` uses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from clickrate import metrics
from clickrate.errors import DataError, quoted
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.logs.formats.in_memory import columns_of
from clickrate.logs.log import Log, as_written, find_column
from clickrate.logs.source import Wanted
from clickrate.options import Options, training_options
from clickrate.publishing.publish import Published, publish
from clickrate.publishing.writing import in_memory
from clickrate.schema import Schema
from clickrate.training.machine import torch_threads, training_machine
from clickrate.training.run import Run
from clickrate.values.labels import LabelReader, label_value
from clickrate.values.reports import Outcomes, read_report


def indexed_table(Xi: Any, Xv: Any) -> pa.Table:
    """dnn_ctr's arrays as one table, which scikit-learn can split. Field n is `fn`, holding {index: value}."""
    indices, values = (np.asarray(array).reshape(len(array), -1) for array in (Xi, Xv))
    if indices.shape != values.shape:
        raise DataError(f"Xi has shape {indices.shape} and Xv {values.shape}; each index needs one value")
    bounds = pa.array(np.arange(len(indices) + 1, dtype=np.int32))
    members = (
        pa.StructArray.from_arrays([ids, weights.astype(np.float64)], ["id", "weight"])
        for ids, weights in zip(indices.T, values.T, strict=True)
    )
    return pa.table({f"f{index}": pa.ListArray.from_arrays(bounds, each) for index, each in enumerate(members, 1)})


def _columns(X: Any) -> dict[str, Any]:
    """Its errors have the words that scikit-learn's users, and its checks, know."""
    if hasattr(X, "tocsr"):
        raise DataError("sparse input is not supported; give the raw values, which need no one-hot encoding")
    if isinstance(X, np.ndarray) and X.ndim == 1:
        raise DataError(f"X has shape {X.shape}. Reshape your data to a row for each impression")
    if isinstance(X, np.ndarray) and X.shape[1:] == (0,):
        raise DataError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    return columns_of(indexed_table(*X) if isinstance(X, tuple) and len(X) == 2 and np.ndim(X[0]) >= 2 else X)


def _has_names(X: Any, columns: dict[str, Any]) -> bool:
    if isinstance(X, list | tuple):
        return isinstance(X[0], Mapping)
    is_table = isinstance(X, Mapping) or hasattr(X, "columns") or hasattr(X, "__arrow_c_stream__")
    return is_table and list(columns) != list(map(str, range(len(columns))))  # pandas numbers those of an array


@dataclass(eq=False, repr=False, kw_only=True)
class PNNClassifier(ClassifierMixin, BaseEstimator, Options):  # type: ignore[misc]
    """Takes every option of `clickrate train`, with _ for -.

    X is a pandas, Polars or Arrow table of raw values, a list of dicts, a two-dimensional array, or dnn_ctr's
    (Xi, Xv). `metric` may also be a function of (labels, probabilities); see `greater_is_better`.
    """

    verbose: bool = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, valid: Any = None) -> Self:
        """Without y the label is a column of X. `valid` is (X, y), or a table with that column."""
        options, columns = training_options(self.get_params(deep=False), naming=str), _columns(X)
        self.n_features_in_ = len(columns)
        if isinstance(valid, list) and valid and isinstance(valid[0], tuple):
            raise DataError("valid is one pair (X, y), not a list of them")
        if y is None and not (options.label or _has_names(X, columns)):
            raise DataError("an array requires y to be passed, but the target y is None; or name its label column")
        if y is not None:
            y = column_or_1d(y, warn=True)
            self.classes_ = np.array([0, 1]) if options.impressions else _two_classes(y)
            options = replace(options, label=options.label or _unused_name("label", columns))
        if sample_weight is not None:
            options = replace(options, weight=options.weight or _unused_name("sample_weight", columns))
            columns[str(options.weight)] = np.asarray(sample_weight, np.float64)
        valid_X, valid_y = valid if isinstance(valid, tuple) else (valid, None)
        with training_machine(options) as machine:
            run = Run(self._log(columns, y, options.label, options), options)
            valid_log = None
            if valid is not None:
                valid_log = self._log(self._as_in_fit(valid_X, run.schema), valid_y, run.schema.label, options)
            self.trained_ = run.train(valid_log, machine)
        if y is None:
            spellings = np.unique(np.asarray(columns[run.schema.label]))
            self.classes_ = spellings if len(spellings) == 2 and not options.impressions else np.array([0, 1])
        self.schema_, self.validation_ = run.schema, self.trained_.record.validation
        self._model = in_memory(self.trained_)
        return self

    def decision_function(self, X: Any) -> Array:
        """Logits."""
        check_is_fitted(self, "trained_")
        batches = self._model.read_table(self._as_in_fit(X, self.schema_))
        with torch_threads(self.trained_.options.threads):
            return np.concatenate([np.empty(0), *map(self._model.logits, batches)])

    def predict_proba(self, X: Any) -> Array:
        """(rows, 2). The second column is the ctr that the saved version serves."""
        ctr = sigmoid(self.decision_function(X))
        return np.stack([1 - ctr, ctr], 1)

    def predict(self, X: Any) -> Array:
        clicked = self.decision_function(X) > 0
        classes: Array = self.classes_[clicked.astype(int)]
        return classes

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the log loss. Accuracy would favour a model that predicts no click at all."""
        logits, schema, columns = self.decision_function(X), self.schema_, _columns(X)
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        log = self._log(columns, y, schema.label, self.trained_.options)
        counted = schema.impressions and find_column(schema.impressions, log.columns) and schema.impressions
        wanted: Wanted = dict.fromkeys([schema.label, counted], "numeric") if counted else as_written(schema.label)
        table = pa.concat_tables(batch.table for batch in log.batches(wanted))
        if counted:
            rows, labels, counts = Outcomes.of(*read_report(schema.label, counted, table))
            return -metrics.log_loss(logits[rows], labels, counts if weights is None else counts * weights[rows])
        return -metrics.log_loss(logits, LabelReader(schema.label)(table), weights)

    def save(self, models: str | Path) -> Published:
        """Publish a version into a MODELS folder. It goes live on the same terms as with `clickrate train`."""
        check_is_fitted(self, "trained_")
        if label_value(str(self.classes_[1])) != 1:
            raise DataError(
                f"the served ctr would be the probability of {quoted(self.classes_[1:].tolist()[0])}, the class that "
                "sorts last; to save a version, fit on 0/1, true/false or yes/no"
            )
        with torch_threads(self.trained_.options.threads):
            return publish(self.trained_, Path(models))

    def _as_in_fit(self, X: Any, schema: Schema) -> dict[str, Any]:
        """Columns that have only their place for a name must all be there, but for a label or weight at the end."""
        columns = _columns(X)
        optional = {schema.label, schema.weight, schema.impressions}
        lacking = set(schema.columns[len(columns) : self.n_features_in_]) - optional
        if not _has_names(X, columns) and (lacking or len(columns) > self.n_features_in_):
            raise DataError(
                f"X has {len(columns)} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input"
            )
        return columns

    def _log(self, columns: dict[str, Any], y: Any, label: str | None, options: Options) -> Log:
        if y is not None and options.impressions:
            columns = columns | {str(label): column_or_1d(y)}
        elif y is not None:
            y = column_or_1d(y)
            if not np.isin(y, self.classes_).all():
                raise DataError(f"the labels hold classes other than {quoted(self.classes_.tolist())}")
            columns = columns | {str(label): (y == self.classes_[1]).astype(np.uint8)}
        return Log.of(columns, options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_model"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "trained_" in state:
            self._model = in_memory(self.trained_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _two_classes(y: Any) -> Array:
    found = set(column_or_1d(y).tolist())
    if len(found) != 2 or any(each is None or str(each) in ("nan", "<NA>") for each in found):
        fractions = any(isinstance(each, float) and each % 1 > 0 for each in found)
        held = "one class" if len(found) == 1 else "continuous values" if fractions else "the values"
        raise DataError(
            f"Only binary classification is supported. y should hold two classes and no gaps, and holds {held} "
            f"{quoted(list(found))}; if it counts clicks, name the column that they are out of as impressions"
        )
    classes: Array = np.unique(column_or_1d(y))
    return classes


def _unused_name(name: str, columns: dict[str, Any]) -> str:
    return _unused_name(f"{name}_", columns) if find_column(name, list(columns)) else name
