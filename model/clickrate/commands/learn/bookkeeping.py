"""Where the learner stands after any change of the live version, and which of its versions it no longer needs."""

from clickrate.served.cursor import Cursor
from clickrate.served.learner_status import LearnerStatus
from clickrate.versions.manifest import Manifest
from clickrate.versions.store import Store

_HELD_BACK_KEPT = 3


def cursor_of(manifest: Manifest) -> Cursor | None:
    return Cursor.model_validate(manifest.training.cursor) if manifest.training.cursor else None


def is_from_learn(manifest: Manifest) -> bool:
    """`train --from` hands a cursor on as it is, which then names another parent than the version's own."""
    cursor = cursor_of(manifest)
    return bool(cursor and cursor.continues and cursor.continues == manifest.training.continues)


def follow(status: LearnerStatus, live: Manifest, store: Store) -> None:
    """A version that is newly live says how far it has learned. With one that returns, the cursor stays.

    The rows of a version that was rolled back would only make that version again.
    """
    if (name := live.version) == status.follows:
        return
    cursor, own = cursor_of(live), is_from_learn(live)
    if status.follows is None:  # the first start, or the status was lost
        status.followed = list(store.state().reasons)
        served_before = [live, *map(store.manifests().get, status.followed)]
        cursors = [found for each in served_before if each and (found := cursor_of(each))]
        status.learned_until = max((each.until for each in cursors), default=None)
    elif cursor and name not in status.followed:
        status.learned_until, status.stream_stalled = cursor.until, False
        status.rows_learned += cursor.rows if own else 0
    status.follows, status.usual = name, cursor.usual if cursor and own else None
    status.followed = sorted({name, *set(status.followed) & set(store.names())})
    status.refused, status.refused_rows = False, []


def prune_own(store: Store, keep: int) -> None:
    """Keeps the newest that served and the newest that were held back, and whatever `clickrate prune` spares."""
    state, served, held_back, interrupted = store.state(), list[str](), list[str](), list[str]()
    for name, manifest in store.manifests().items():
        if not (is_from_learn(manifest) and manifest.release):
            continue
        if name == state.live or name in state.reasons:
            served.append(name)
        elif manifest.release.role == "live" and manifest.training.continues == state.live:
            interrupted.append(name)  # its turn was killed just before it went live, and is taken again
        else:
            held_back.append(name)
    store.prune(0, among={*served[:-keep], *held_back[: -min(keep, _HELD_BACK_KEPT)], *interrupted})
