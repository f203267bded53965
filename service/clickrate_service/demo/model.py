"""The demo's log and model."""

import json
from pathlib import Path

from clickrate.join_options import Joins
from clickrate.logs.output import write_tables
from clickrate.synthetic import ADS, CONTEXT, USERS, ad_log
from clickrate.versions.store import Store

_ROWS = 60_000
_REQUEST = {
    "context": {"user_id": "u17", "device": "phone", "hour": 21, "slot": "feed"},
    "candidates": {"ad_id": ["a3", "a9", "a4", "a999"]},
    "bids": [0.8, 1.2, 0.5, 0.1],
    "top_k": 2,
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
    tables = []
    for name, table in (("users.csv", USERS), ("ads.csv", ADS)):
        write_tables(folder / name, [table])
        tables.append(f"{folder / name}:{table.column_names[0]}")
    print(f"Wrote {_ROWS:,} synthetic impressions to {log}, with tables of users and ads. None of them is real.\n")
    published = train_into(models, [str(log)], {"context": CONTEXT, "epochs": 6}, joins=Joins(tables=tables))
    assert published
    print(f"Published {published.folder}; its report is report.html there.", flush=True)
    return models


def invitation(port: int) -> str:
    return f"""
Serving. Try this, or open http://127.0.0.1:{port}/docs

curl -s http://127.0.0.1:{port}/rank -H 'Content-Type: application/json' -d '{json.dumps(_REQUEST)}'

To watch it learn from simulated clicks, stop it with Ctrl-C and run `make demo-loop`, or `clickrate demo --loop`.
"""
