"""The values of NumPy and pandas, as JSON would have them."""

from typing import Any

import numpy as np

from clickrate.values.missing import PRINTED_NULLS


def as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "biuUO" or value.dtype == np.float64 else list(value)
    if str(getattr(value, "dtype", getattr(value, "type", ""))).lower() in ("float32", "float") and hasattr(
        value, "__len__"
    ):
        return list(np.asarray(value, np.float32))
    if as_list := getattr(value, "to_list", None) or getattr(value, "to_pylist", None):  # pandas and Polars, or Arrow
        return as_list()
    if isinstance(value, np.floating):
        return float(str(value))  # a float32 keeps its shortest spelling
    if isinstance(value, np.bool_ | np.integer | np.str_):
        return value.item()
    if type(value).__module__.startswith("pandas") and str(value) in PRINTED_NULLS:
        return None
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not a value that a field can hold")
