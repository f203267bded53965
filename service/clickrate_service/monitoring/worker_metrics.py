"""The metrics of traffic and of processes, summed over the workers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import Metric

from clickrate_service.errors import Outcome
from clickrate_service.monitoring.counter_files import WORKER_GROUP, CounterFiles
from clickrate_service.monitoring.counters import WorkerCounters
from clickrate_service.monitoring.metrics import counter, gauge, histogram


def worker_metrics(files: CounterFiles, routes: Sequence[str], labels: Mapping[Outcome, int]) -> Iterator[Metric]:
    """Outcomes that have the same label are added up."""
    total = WorkerCounters(routes, files.total(WORKER_GROUP, WorkerCounters(routes).size))
    requests = defaultdict[tuple[str, int], float](float)
    for route, counts in total.requests.items():
        for outcome, count in counts.items():
            requests[route, labels[outcome]] += count[0]
    yield counter("requests", "Scoring and feedback requests, by status.", ["route", "status"], requests.items())
    yield histogram(
        "request_duration_seconds", "From a request's headers to its reply.", "route", total.request_seconds
    )
    yield histogram(
        "stage_duration_seconds",
        "Queue and decode are timed by request, the rest by batch.",
        "stage",
        total.stage_seconds,
    )
    yield histogram("batch_rows", "Impressions scored together.", None, {"": total.batch_rows})
    yield counter("impressions", "Impressions scored.", [], [((), total.impressions[0])])
    yield counter(
        "shed_requests",
        "Requests refused with 503, unscored.",
        ["reason"],
        (([key], count[0]) for key, count in total.shed.items()),
    )
    yield counter(
        "unknown_field_requests",
        "Requests whose unknown fields were ignored.",
        [],
        [((), total.unknown_field_requests[0])],
    )
    yield counter(
        "reloads",
        "Attempts of a worker to load a version.",
        ["result"],
        (([key], count[0]) for key, count in total.reloads.items()),
    )
    yield counter("log_requests", "Requests written to the served log.", [], [((), total.log_requests[0])])
    for name, help, label, counts_by_label in (
        ("log_dropped_requests", "Requests that were scored but could not be logged.", "reason", total.log_dropped),
        ("feedback_rows", "Indices in acknowledged feedback, repeats included.", "kind", total.feedback),
    ):
        yield counter(name, help, [label], (([key], count[0]) for key, count in counts_by_label.items()))
    memory = files.resident_bytes(WORKER_GROUP)
    yield gauge("workers", "Living worker processes.", [], [((), len(memory))])
    yield gauge(
        "resident_memory_bytes",
        "Summed over workers; the tables that they share count for each.",
        [],
        [((), sum(memory.values()))],
    )
