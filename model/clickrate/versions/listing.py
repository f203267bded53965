"""`clickrate versions`."""

from typing import Any

from clickrate.features.describe import aligned
from clickrate.versions.store import Store


def listing(store: Store) -> list[dict[str, Any]]:
    state, manifests = store.state(), store.manifests()
    roles = {
        store.previous(state): "previous",
        state.canary: f"canary {state.share:g}",
        state.live: "live, held" if state.hold else "live",
    }
    found = []
    for name in store.names():
        entry: dict[str, Any] = {"version": name, "status": roles.get(name, "")}
        if manifest := manifests.get(name):
            entry |= {
                "version": manifest.version if name == "." else name,
                "created": manifest.created.isoformat(timespec="seconds"),
            }
            entry |= {"rows": manifest.training.rows, "validation": manifest.training.validation.model_dump()}
        else:
            entry["status"] = f"{entry['status']} (damaged)".strip()
        found.append(entry)
    return found


def as_text_table(found: list[dict[str, Any]]) -> str:
    keys = ["auc", "log_loss", "calibration"]
    rows = [["version", "status", "rows", *keys]]
    for entry in found:
        figures = (entry.get("validation", {}).get(key) for key in keys)
        rows.append(
            [
                entry["version"],
                entry["status"],
                f"{entry.get('rows', 0):,}",
                *("-" if each is None else f"{each:.4f}" for each in figures),
            ]
        )
    return aligned(rows) if found else "No versions."
