import shutil

import pytest

from clickrate import Scorer
from clickrate.commands.learn.bookkeeping import cursor_of, is_from_learn
from clickrate.commands.learn.turns import ShownMissingError, Turns
from clickrate.join_options import Joins
from clickrate.served import pieces
from clickrate.served.learner_status import LearnerStatus
from clickrate.versions.store import Store
from shop import impressions
from shoppers import WINDOW, Shoppers
from support import clone_version, train, write


class Loop(Shoppers):
    keep = 20

    def __init__(self, served, models):
        super().__init__(served, models)
        self.store, self.first = Store(models), Store(models).state().live
        self.restart()

    def restart(self):
        self.turns = Turns(self.served, self.models, WINDOW, self.keep, 300, {"threads": 1}, lambda: self.now)

    def turn(self):
        while self.turns.take():
            pass
        return LearnerStatus.read(self.models)

    @property
    def live(self):
        return self.store.state().live

    @property
    def learned(self):
        """The rows of each step that led to the live version."""
        manifests, rows, name = self.store.manifests(), [], self.live
        while name and is_from_learn(manifests[name]):
            rows, name = [cursor_of(manifests[name]).rows, *rows], manifests[name].training.continues
        return rows


@pytest.fixture
def loop(tmp_path, own_shop):
    return Loop(tmp_path / "served", own_shop.models)


def test_rows_wait_until_they_are_enough_and_closed_and_are_learned_once(loop, capsys):
    assert loop.turn().learned_until is None
    loop.come(50)
    assert loop.turn().rows_learned == 0 and "Waiting for more than 150 rows" in capsys.readouterr().out
    loop.come(400, close=False)
    status = loop.turn()
    closed = status.rows_learned
    assert 1150 < closed < 1200 and status.versions[loop.first].calibration == pytest.approx(1, abs=0.2)
    assert f"{loop.first} scored them: AUC" in capsys.readouterr().out

    loop.restart()
    loop.turn()
    loop.come()
    status = loop.turn()

    assert loop.learned == [closed, 2550 - closed] and (status.rows_learned, status.rows_skipped) == (2550, 0)
    (loop.models / "learner-status.json").unlink()
    loop.restart()
    assert loop.turn().learned_until >= status.learned_until and len(loop.learned) == 2
    scorer = Scorer(loop.models)
    assert scorer.schema == Scorer(loop.models / loop.first).schema
    assert scorer.predict([{"ad_id": "a4"}]) != scorer.predict([{"ad_id": "a4", "topic": "t0"}])


def test_nothing_is_learned_from_a_broken_stream_and_it_goes_on_by_itself(loop, capsys):
    sound = loop.come()
    loop.turn()
    skipped = 0
    for fault in ({"clicks": 0}, {"clicks": 0, "shown": False}, {"clicks": 0.4}, {"shown": False}):
        loop.come(**fault)
        status = loop.turn()
        assert status.stream_stalled and loop.learned == [sound] and "stalled" in capsys.readouterr().err, fault
        assert (status.rows_skipped > skipped) == (fault != {"clicks": 0, "shown": False})
        skipped = status.rows_skipped
    loop.restart()

    loop.come()
    status = loop.turn()

    assert loop.learned == [sound, sound] and not (status.stream_stalled or status.refused)
    assert "recovered" in capsys.readouterr().out


def test_a_stall_in_the_middle_of_a_turn_is_cut_out(loop):
    sound = loop.come(300, close=False)
    stalled = loop.come(200, clicks=0, close=False)
    sound += loop.come(300)

    status = loop.turn()

    assert sound - 150 < status.rows_learned <= sound and status.rows_learned + status.rows_skipped == sound + stalled
    assert not status.stream_stalled


def test_the_clicks_of_a_caller_that_sends_no_shown_are_left_out(loop, capsys):
    shown = 0
    for _ in range(4):
        shown += loop.come(100, close=False)
        loop.come(30, shown=False, close=False)
    loop.now += 2 * WINDOW

    status = loop.turn()

    assert loop.learned == [shown] and status.rows_skipped > 20 and not status.stream_stalled
    assert 'came without "shown", and are left out' in capsys.readouterr().err


def test_clicks_that_never_came_with_shown_stop_it(loop):
    loop.come(shown=False)

    with pytest.raises(ShownMissingError, match='Send "shown"'):
        loop.turn()

    assert loop.live == loop.first and LearnerStatus.read(loop.models).stream_stalled


def test_promote_accepts_a_change_that_lasts(loop, cli, capsys):
    for _ in range(2):
        loop.come(600, clicks=0.35)
        assert loop.turn().stream_stalled and loop.live == loop.first
    command = capsys.readouterr().err.rpartition("To accept it anyway: clickrate ")[2].splitlines()[0]
    loop.come(300, clicks=0.35, close=False)  # these are still scored by the old version

    assert cli(*command.split()).code == 0
    for _ in range(2):
        loop.come(600, clicks=0.35)
        status = loop.turn()

    assert loop.learned == [1800, 2700, 1800] and not (status.stream_stalled or status.refused)


def test_rows_wait_for_a_canary_and_a_hold_and_those_rolled_back_are_not_learned_again(loop):
    loop.come(450)
    loop.turn()
    loop.store.rollback()
    loop.come(500)
    status = loop.turn()
    assert status.paused and status.versions[loop.first].rows == 1500 and len(loop.store.names()) == 2
    loop.store.promote(clone_version(loop.models, "canary").name, 0.5)
    loop.come(200)
    assert loop.turn().paused and (loop.live, loop.store.state().canary) == (loop.first, "canary")

    loop.store.promote(loop.first)

    assert not loop.turn().paused and loop.learned == [2100]


def test_a_version_that_is_promoted_late_gets_the_rows_since_its_cursor_and_none_counts_twice(loop):
    loop.come()
    loop.turn()
    late = clone_version(loop.models, "0-late").name
    loop.come(500)
    loop.turn()
    newest = loop.live
    loop.store.rollback()
    loop.turn()
    loop.store.promote(newest)
    assert loop.turn().rows_learned == 2700

    loop.store.promote(late)
    loop.turn()

    assert loop.live != late and loop.learned == [1200, 1500]


def test_it_goes_on_from_what_train_publishes_and_prunes_only_its_own(loop, tmp_path):
    loop.keep = 1
    loop.restart()
    loop.come()
    from_served = train(loop.models, loop.served, continue_from=loop.models, joins=Joins(window="1m"))
    loop.store.promote(from_served.version)
    loop.now = cursor_of(loop.store.manifests()[loop.live]).until  # train went by the real clock
    assert loop.turn().rows_learned == 0
    loop.come()
    loop.turn()
    from_file = train(loop.models, write(tmp_path / "more.csv", impressions(1500, seed=5)), continue_from=loop.models)
    loop.store.promote(from_file.version)

    for _ in range(3):
        loop.come()
        status = loop.turn()

    assert status.rows_learned == 4800
    kept = loop.store.names()
    assert kept == [
        loop.first,
        from_served.version,
        from_file.version,
        loop.store.previous(loop.store.state()),
        loop.live,
    ]


def test_a_backlog_is_learned_in_pieces_and_deleted_files_are_reported(loop, monkeypatch, capsys):
    monkeypatch.setitem(pieces.PIECE_BYTES, "feedback", 1)
    rows = loop.come(1700)
    loop.turn()
    assert len(loop.learned) == 3 and sum(loop.learned) == rows

    loop.come()
    shutil.rmtree(loop.served)
    loop.now += 3600
    rows += loop.come()
    loop.turn()

    assert sum(loop.learned) == rows and "has been deleted" in capsys.readouterr().err
