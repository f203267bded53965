"""The metrics of `clickrate learn`, which has no port of its own. Every server that reads its MODELS shows them."""

import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import Metric

from clickrate.served.learner_status import LearnerStatus
from clickrate_service.monitoring.metrics import counter, gauge


def learner_metrics(models: Path) -> Iterator[Metric]:
    """Without samples where no learner has run."""
    found, now = list(filter(None, [LearnerStatus.read(models)])), time.time()
    gauges: dict[str, tuple[str, list[float]]] = {
        "learner_turn_age_seconds": ("Since the learner ended a turn.", [now - each.turn_ended for each in found]),
        "learner_every_seconds": ("Its --every; 0 after --once.", [each.every_seconds for each in found]),
        "learner_lag_seconds": (
            "Since the latest rows that it has dealt with were served.",
            [now - each.learned_until for each in found if each.learned_until],
        ),
        "learner_stream_stalled": (
            "1 while it passes over rows for want of sound feedback.",
            [each.stream_stalled for each in found],
        ),
        "learner_paused": ("1 while a hold or a canary keeps it waiting.", [each.paused for each in found]),
        "learner_refused": ("1 while the gate refuses its model.", [each.refused for each in found]),
    }
    for name, (help, values) in gauges.items():
        yield gauge(name, help, [], [((), value) for value in values])
    rows = [pair for each in found for pair in ((["learned"], each.rows_learned), (["skipped"], each.rows_skipped))]
    yield counter("learner_rows", "Rows of the served log that it has dealt with.", ["fate"], rows)
    versions = [([version], own) for each in found for version, own in each.versions.items()]
    for name, help in {
        "rows": "Rows that were shown or clicked, in the learner's latest turn.",
        "click_rate": "The real click rate of those rows.",
        "calibration": "Predicted over observed clicks, on those rows.",
    }.items():
        samples = ((labels, value) for labels, own in versions if (value := getattr(own, name)) is not None)
        yield gauge(f"served_{name}", help, ["version"], samples)
