"""/metrics: the counters of all workers, summed. No label comes from a caller's text."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from clickrate.encoding.lookup import KNOWN_TALLY, MISSING_TALLY, UNSEEN_TALLY
from clickrate_service.counters import Board, Counters, Histogram, VersionCounters
from clickrate_service.lifecycle import Lifecycle

WORKER_TOPIC = "worker"
_STATES = {"known": KNOWN_TALLY, "unseen": UNSEEN_TALLY, "missing": MISSING_TALLY}
Samples = Iterable[tuple[Sequence[Any], float]]


def _family(kind: Any, name: str, help: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = kind(f"clickrate_{name}", help, labels=labels)
    for values, value in samples:
        family.add_metric(list(map(str, values)), value)
    metric: Metric = family
    return metric


def _counter(name: str, help: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _family(CounterMetricFamily, name, help, labels, samples)


def _gauge(name: str, help: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _family(GaugeMetricFamily, name, help, labels, samples)


def _histogram(name: str, help: str, label: str | None, histograms: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"clickrate_{name}", help, labels=[label] if label else [])
    for key, histogram in histograms.items():
        bounds = map(floatToGoString, [*histogram.bounds, np.inf])
        buckets = list(zip(bounds, np.cumsum(histogram.values[:-1]).tolist(), strict=True))
        family.add_metric([key] if label else [], buckets, float(histogram.values[-1]))
    return family


class ServiceCollector(Collector):
    def __init__(self, board: Board, lifecycle: Lifecycle) -> None:
        self._board, self._lifecycle, self._size = board, lifecycle, Counters().size

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._versions()

    def _traffic(self) -> Iterator[Metric]:
        total = Counters(self._board.total(WORKER_TOPIC, self._size))
        requests = (
            ((route, status), count[0]) for route, counts in total.requests.items() for status, count in counts.items()
        )
        yield _counter("requests", "Scoring requests, by status.", ["route", "status"], requests)
        yield _histogram(
            "request_duration_seconds", "From a request's headers to its reply.", "route", total.request_seconds
        )
        yield _histogram(
            "stage_duration_seconds",
            "Queue and decode are timed by request, the rest by batch.",
            "stage",
            total.stage_seconds,
        )
        yield _histogram("batch_rows", "Impressions scored together.", None, {"": total.batch_rows})
        yield _counter("impressions", "Impressions scored.", [], [((), total.impressions[0])])
        yield _counter(
            "shed_requests",
            "Requests refused with 503, unscored.",
            ["reason"],
            (([key], count[0]) for key, count in total.shed.items()),
        )
        yield _counter(
            "unknown_field_requests",
            "Requests whose unknown fields were ignored.",
            [],
            [((), total.unknown_field_requests[0])],
        )
        yield _counter(
            "reloads",
            "Attempts of a worker to load a version.",
            ["result"],
            (([key], count[0]) for key, count in total.reloads.items()),
        )
        memory = self._board.resident_bytes(WORKER_TOPIC)
        yield _gauge("workers", "Living worker processes.", [], [((), len(memory))])
        yield _gauge(
            "resident_memory_bytes",
            "Summed over workers; the tables that they share count for each.",
            [],
            [((), sum(memory.values()))],
        )

    def _versions(self) -> Iterator[Metric]:
        lifecycle, routing = self._lifecycle, self._lifecycle.routing
        loaded = {each.version: each for each in routing.loaded}
        records = {version: each.scorer.manifest.training for version, each in loaded.items()}
        totals = {
            version: VersionCounters(len(each.counters.tally), self._board.total(each.topic, each.counters.size))
            for version, each in loaded.items()
        }
        runtime = [lifecycle.runtime.backend, lifecycle.runtime.device, lifecycle.runtime.precision]
        roles = {version: "live" if each is routing.live else "canary" for version, each in loaded.items()}
        ages = (
            ([version, roles[version]], time.time() - each.scorer.manifest.created.timestamp())
            for version, each in loaded.items()
        )
        yield _gauge(
            "model_info",
            "The versions that are serving.",
            ["version", "role", "backend", "device", "precision"],
            (([*pair, *runtime], 1) for pair in roles.items()),
        )
        yield _gauge("model_age_seconds", "Since the version was published.", ["version", "role"], ages)
        yield _gauge("canary_share", "The share of requests that the canary gets.", [], [((), routing.share)])
        yield _gauge("hold", "1 while a rollback holds the live version.", [], [((), lifecycle.state.hold)])
        yield _gauge(
            "model_out_of_date",
            "1 while a version that should be serving could not be loaded.",
            [],
            [((), lifecycle.out_of_date)],
        )
        yield _histogram(
            "score",
            "The ctr of scored impressions.",
            "version",
            {version: total.scores for version, total in totals.items()},
        )
        means = (([version], record.validation.mean_ctr) for version, record in records.items())
        yield _gauge("validation_mean_score", "The mean ctr of the validation rows.", ["version"], means)
        values = (
            ([version, slot, state], totals[version].tally[index, column])
            for version, each in loaded.items()
            for index, slot in enumerate(each.scorer.schema.slots)
            for state, column in _STATES.items()
        )
        yield _counter(
            "field_values", "Values scored, by whether the version knew them.", ["version", "field", "state"], values
        )
        shares = (
            ([version, slot, state], share)
            for version, record in records.items()
            for state, rates in (("unseen", record.unseen_rates), ("missing", record.missing_rates))
            for slot, share in rates.items()
        )
        yield _gauge(
            "validation_field_ratio",
            "The share of such values in the validation rows.",
            ["version", "field", "state"],
            shares,
        )
