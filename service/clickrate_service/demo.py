"""`clickrate demo`."""

import json
from pathlib import Path

from clickrate.logs.output import write_tables
from clickrate.synthetic import CONTEXT, ad_log
from clickrate.versions.store import Store

_ROWS = 60_000
_REQUEST = {
    "context": {"user_id": "u17", "interests": ["food", "travel"], "device": "phone", "hour": 21},
    "impressions": [{"ad_id": "a3", "topic": "food", "slot": "feed", "price": 1.5}, {"ad_id": 9, "price": None}],
}


def demo_models(folder: Path) -> Path:
    """Trains only if the folder has no live version yet."""
    log, models = folder / "synthetic_ads.csv", folder / "models"
    store = Store(models)
    if models.exists() and store.state().live:
        print(f"Using the model in {models}, which was trained on a synthetic log.")
        return models
    from clickrate.commands.train import train_into

    folder.mkdir(parents=True, exist_ok=True)
    write_tables(log, [ad_log(_ROWS)[0]])
    print(f"Wrote {_ROWS:,} synthetic impressions to {log}. No real user or ad is in them.\n")
    published = train_into(models, [str(log)], {"context": CONTEXT, "epochs": 6})
    assert published
    print(f"Published {published.folder}; its report is report.html there.", flush=True)
    return models


def curl(port: int) -> str:
    return f"curl -s http://127.0.0.1:{port}/predict -H 'Content-Type: application/json' -d '{json.dumps(_REQUEST)}'"
