"""`clickrate versions`."""

from collections.abc import Mapping
from typing import Any

from clickrate.options import flag
from clickrate.terminal import aligned
from clickrate.versions.manifest import Manifest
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
                "rows": manifest.training.rows,
                "validation": manifest.training.validation.model_dump(),
                **_origin(manifest, manifests),
            }
            entry["reason"] = state.reasons.get(name) or _reason_at_release(manifest, name in roles)
        else:
            entry["status"] = f"{entry['status']} (damaged)".strip()
        found.append(entry)
    return found


def _origin(manifest: Manifest, others: Mapping[str, Manifest]) -> dict[str, Any]:
    parent, changes = manifest.training.continues, {}
    if manifest.release:
        parent, changes = manifest.release.parent, manifest.release.changes
    elif parent and parent in others:
        changes = manifest.changes_from(others[parent])
    changed = {name: {"from": before, "to": now} for name, (before, now) in changes.items()}
    return {"parent": parent, "continued": manifest.training.continues is not None, "changed_options": changed}


def _reason_at_release(manifest: Manifest, has_served: bool) -> str | None:
    if manifest.release and (has_served or manifest.release.role == "withheld"):
        return manifest.release.reason
    return None if has_served else "it has not been promoted in this folder"


def as_text_table(found: list[dict[str, Any]]) -> str:
    keys = ["auc", "log_loss", "calibration"]
    rows = [["version", "status", "rows", *keys, "parent", "changed options", "reason"]]
    for entry in found:
        figures = (entry.get("validation", {}).get(key) for key in keys)
        changed = (
            f"{flag(name)} {_as_flag_value(change['from'])} -> {_as_flag_value(change['to'])}"
            for name, change in entry.get("changed_options", {}).items()
        )
        rows.append(
            [
                entry["version"],
                entry["status"],
                f"{entry.get('rows', 0):,}",
                *("-" if each is None else f"{each:.4f}" for each in figures),
                (entry.get("parent") or "-") + (" (continued)" if entry.get("continued") else ""),
                "; ".join(changed) or "-",
                entry.get("reason") or "-",
            ]
        )
    return aligned(rows) if found else "No versions."


def _as_flag_value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return (",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)) or "none"
