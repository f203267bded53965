"""The metrics of the versions that are serving, summed over the workers."""

import time
from collections.abc import Iterator

from prometheus_client import Metric

from clickrate.encoding.lookup import KNOWN_TALLY, MISSING_TALLY, UNSEEN_TALLY
from clickrate_service.models.watcher import ModelWatcher
from clickrate_service.monitoring.counter_files import CounterFiles
from clickrate_service.monitoring.counters import VersionCounters
from clickrate_service.monitoring.metrics import counter, gauge, histogram

_STATES = {"known": KNOWN_TALLY, "unseen": UNSEEN_TALLY, "missing": MISSING_TALLY}
_KEY_STATES = {"known": KNOWN_TALLY, "unknown": UNSEEN_TALLY, "missing": MISSING_TALLY}


def version_metrics(files: CounterFiles, watcher: ModelWatcher) -> Iterator[Metric]:
    serving = watcher.serving
    loaded = {each.name: each for each in serving.versions}
    records = {version: each.scorer.manifest.training for version, each in loaded.items()}
    totals = {
        version: VersionCounters(len(each.counters.tally), files.total(each.counter_group, each.counters.size))
        for version, each in loaded.items()
    }
    runtime = [watcher.runtime.backend, watcher.runtime.device, watcher.runtime.precision]
    roles = {version: "live" if each is serving.live else "canary" for version, each in loaded.items()}
    ages = (
        ([version, roles[version]], time.time() - each.scorer.manifest.created.timestamp())
        for version, each in loaded.items()
    )
    yield gauge(
        "model_info",
        "The versions that are serving.",
        ["version", "role", "backend", "device", "precision"],
        (([*pair, *runtime], 1) for pair in roles.items()),
    )
    yield gauge("model_age_seconds", "Since the version was published.", ["version", "role"], ages)
    yield gauge("canary_share", "The share of requests that the canary gets.", [], [((), serving.share)])
    yield gauge("hold", "1 while a rollback holds the live version.", [], [((), watcher.state.hold)])
    yield gauge(
        "model_out_of_date",
        "1 while a version that should be serving could not be loaded.",
        [],
        [((), watcher.out_of_date)],
    )
    yield histogram(
        "score",
        "The ctr of scored impressions.",
        "version",
        {version: total.scores for version, total in totals.items()},
    )
    means = (([version], record.validation.mean_ctr) for version, record in records.items())
    yield gauge("validation_mean_score", "The mean ctr of the validation rows.", ["version"], means)
    values = (
        ([version, slot, state], totals[version].tally[index, column])
        for version, each in loaded.items()
        for index, slot in enumerate(each.scorer.schema.slots)
        for state, column in _STATES.items()
    )
    yield counter(
        "field_values", "Values scored, by whether the version knew them.", ["version", "field", "state"], values
    )
    lookups = (
        ([version, use.key, state], totals[version].tally[len(each.scorer.encoder.slots) + index, column])
        for version, each in loaded.items()
        for index, use in enumerate(each.scorer.schema.tables)
        for state, column in _KEY_STATES.items()
    )
    yield counter(
        "table_keys", "Keys looked up, by whether the table had them.", ["version", "table", "state"], lookups
    )
    shares = (
        ([version, slot, state], share)
        for version, record in records.items()
        for state, rates in (("unseen", record.unseen_rates), ("missing", record.missing_rates))
        for slot, share in rates.items()
    )
    yield gauge(
        "validation_field_ratio",
        "The share of such values in the validation rows.",
        ["version", "field", "state"],
        shares,
    )
