"""How each version did, as it really served."""

from datetime import UTC, datetime

import numpy as np
from pydantic import BaseModel

from clickrate.kernels.compiling import Array
from clickrate.metrics import measure, row_losses
from clickrate.served.joined import Counts, Joined
from clickrate.served.trials import Trial, trials


class Delays(BaseModel):
    """From serving to the click, of those within the window."""

    median: float
    p90: float
    p99: float


class VersionResults(BaseModel):
    """None where a figure needs clicks, or both classes, and the rows lack them."""

    version: str
    first_served: datetime
    last_served: datetime
    rows: int
    clicks: int
    click_rate: float
    mean_ctr: float
    log_loss: float
    auc: float | None
    calibration: float | None  # predicted over observed clicks
    click_delay_seconds: Delays | None


class Results(BaseModel):
    rows: int
    clicks: int
    versions: dict[str, VersionResults]  # in the order in which they began to serve
    canaries: list[Trial]
    counts: Counts


def results_of(joined: Joined) -> Results:
    rows = joined.rows
    return Results(
        rows=len(rows),
        clicks=rows["clicked"].sum(),
        versions=by_version(joined),
        canaries=list(trials(joined, row_losses(_logits(rows), rows["clicked"]))),
        counts=joined.counts,
    )


def by_version(joined: Joined) -> dict[str, VersionResults]:
    names, of_layout = np.unique([layout.version for layout in joined.layouts], return_inverse=True)
    version = of_layout[joined.rows["layout"]]
    parts = np.split(np.argsort(version, kind="stable"), np.bincount(version, minlength=len(names)).cumsum()[:-1])
    found = [_of_version(str(name), joined.rows[own]) for name, own in zip(names, parts, strict=False) if len(own)]
    return {each.version: each for each in sorted(found, key=lambda each: each.first_served)}


def _logits(rows: Array) -> Array:
    ctr = rows["ctr"].clip(1e-12, 1 - 1e-12)
    logits: Array = np.log(ctr) - np.log1p(-ctr)
    return logits


def _of_version(name: str, rows: Array) -> VersionResults:
    figures, delays = measure(_logits(rows), rows["clicked"].astype(np.uint8)), None
    if figures.clicks:
        median, p90, p99 = np.quantile(rows["delay"][rows["clicked"]], [0.5, 0.9, 0.99])
        delays = Delays(median=median, p90=p90, p99=p99)
    return VersionResults(
        version=name,
        first_served=datetime.fromtimestamp(rows["time"][0], UTC),
        last_served=datetime.fromtimestamp(rows["time"][-1], UTC),
        click_rate=figures.clicks / figures.rows,
        click_delay_seconds=delays,
        **figures.model_dump(include={"rows", "clicks", "mean_ctr", "log_loss", "auc", "calibration"}),
    )
