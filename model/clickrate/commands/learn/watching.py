"""Follow the click stream from turn to turn, and tell the journal and the metrics how it is."""

from clickrate.commands.learn.journal import Journal
from clickrate.served.health import Health, health_of, lacks_feedback
from clickrate.served.joined import Joined
from clickrate.served.learner_status import LearnerStatus, VersionOutcomes
from clickrate.served.results import by_version
from clickrate.versions.manifest import Manifest

FEW_CLICKS = 5
_VERSIONS_SHOWN = 8


class StreamWatch:
    def __init__(self, status: LearnerStatus, journal: Journal, window: float) -> None:
        self._status, self._journal, self._window = status, journal, window
        self._seen_rows = self._seen_requests = self._unanswered_requests = 0

    def will_see_again(self, rows: int) -> None:
        """The next span starts later than the last, and with so many of its rows. Otherwise it starts with all."""
        self._seen_rows, self._seen_requests = rows, 0

    def judge(self, joined: Joined, live: Manifest) -> Health:
        status, profile = self._status, live.training.profile
        health = health_of(joined, status.usual, profile.click_rate if profile else None, status.stream_stalled)
        if len(joined.rows) > self._seen_rows:
            self._unanswered_requests = 0
            self._note_rows(joined, health)
        else:
            self._unanswered_requests += max(joined.counts.requests - self._seen_requests, 0)
        self._seen_rows, self._seen_requests = len(joined.rows), joined.counts.requests
        if lacks_feedback(self._unanswered_requests, status.usual):
            status.stream_stalled = True
            self._journal.warn(
                f"The click stream has stalled: the latest {self._unanswered_requests:,} requests got no feedback."
            )
        return health

    def _note_rows(self, joined: Joined, health: Health) -> None:
        status = self._status
        status.versions = {
            name: VersionOutcomes(rows=each.rows, click_rate=each.click_rate, calibration=each.calibration)
            for name, each in list(by_version(joined).items())[-_VERSIONS_SHOWN:]
        }
        if health.stray_clicks:
            self._journal.warn(
                f'{health.stray_clicks:,} of {joined.counts.clicks:,} clicks came without "shown", and are left out. '
                'Send "shown" to /feedback for every request whose results were displayed.'
            )
        if health.faults:
            self._journal.warn(
                f"The click stream has stalled or is broken: {'; '.join(health.faults)}. Nothing is learned from "
                f"those rows. {joined.counts.in_words(self._window)}"
            )
        if health.ends_broken:
            status.stream_stalled = True
        elif status.stream_stalled and not health.suspect and joined.rows["clicked"][health.sound].sum() >= FEW_CLICKS:
            status.stream_stalled = False
            self._journal.say("The click stream has recovered.")
