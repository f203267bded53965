"""Prometheus families, under clickrate's prefix. No label may come from a caller's text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from clickrate_service.monitoring.counters import Histogram

Samples = Iterable[tuple[Sequence[Any], float]]


def _family(kind: Any, name: str, help: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = kind(f"clickrate_{name}", help, labels=labels)
    for values, value in samples:
        family.add_metric(list(map(str, values)), value)
    metric: Metric = family
    return metric


def counter(name: str, help: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _family(CounterMetricFamily, name, help, labels, samples)


def gauge(name: str, help: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _family(GaugeMetricFamily, name, help, labels, samples)


def histogram(name: str, help: str, label: str | None, histograms: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"clickrate_{name}", help, labels=[label] if label else [])
    for key, each in histograms.items():
        bounds = map(floatToGoString, [*each.bounds, np.inf])
        buckets = list(zip(bounds, np.cumsum(each.values[:-1]).tolist(), strict=True))
        family.add_metric([key] if label else [], buckets, float(each.values[-1]))
    return family
