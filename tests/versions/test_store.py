import json
import shutil
from contextlib import suppress
from dataclasses import replace

import pyarrow.compute as pc
import pytest

from clickrate import Scorer
from clickrate.errors import RequestError, VersionError
from clickrate.values.cells import compacted
from clickrate.versions.manifest import FORMAT, read_manifest
from clickrate.versions.store import Store
from support import ROOT, agree, clone_version


@pytest.fixture
def store(own_models):
    """Versions v1 to v4 besides the trained one, promoted in turn."""
    for name in ("v1", "v2", "v3", "v4"):
        Store(own_models).promote(clone_version(own_models, name).name)
    return Store(own_models)


def statuses(cli, store):
    return {
        entry["version"]: entry["status"]
        for entry in json.loads(cli("versions", store.path, "--json").out)
        if entry["status"]
    }


def test_rollback_walks_back_and_holds_until_the_next_promote(cli, store):
    cli("rollback", store.path)
    cli("rollback", store.path)
    assert statuses(cli, store) == {"v2": "live, held", "v1": "previous"}

    cli("promote", store.path, "v4")
    assert statuses(cli, store) == {"v4": "live", "v2": "previous"}


def test_rollback_first_ends_a_canary(cli, store):
    cli("promote", store.path, "v1", "--share", 0.1)
    assert statuses(cli, store) == {"v4": "live", "v3": "previous", "v1": "canary 0.1"}

    cli("rollback", store.path)
    assert statuses(cli, store) == {"v4": "live, held", "v3": "previous"}


def serving(store):
    return tuple(dict(store.state().serving).values())


@pytest.mark.parametrize(
    ("changes", "restored"),
    [
        ([("v1", 0.1), ("v1", 0.5)], ("v4", None, 0)),
        ([("v1", 0.1), ("v1", 1)], ("v4", None, 0)),
        ([("v1", 0.1), ("v2", 1)], ("v4", "v1", 0.1)),
        ([("v1", 0.1), ("v2", 0.3)], ("v4", "v1", 0.1)),
        ([("v1", 0.1), ("v4", 1)], ("v4", "v1", 0.1)),
        ([("v4", 1)], ("v3", None, 0)),
    ],
    ids=["share raised", "canary promoted", "another promoted", "canary replaced", "canary ended", "no change"],
)
def test_rollback_undoes_the_last_change_of_what_serves_also_after_a_prune(store, changes, restored):
    for version, share in changes:
        store.promote(version, share)
    store.prune(keep=0)

    store.rollback()

    assert serving(store) == restored and store.state().hold


def test_rollbacks_never_return_to_a_version_that_was_rolled_back(store):
    store.promote("v2")

    assert [store.rollback().live for _ in range(3)] == ["v4", "v3", "v1"]


def test_a_state_file_of_the_first_release_still_rolls_back(store):
    (store.path / "state.json").write_text('{"live": "v3", "history": ["v1", "v2"], "canary": "v4", "share": 0.5}')

    assert serving(store) == ("v3", "v4", 0.5)
    assert [store.rollback().live for _ in range(3)] == ["v3", "v2", "v1"]


@pytest.mark.parametrize(
    "content", [None, "", '{"live": "v', "{}", "[]", '{"live": null}', '{"live": "v44"}', "\0" * 99]
)
def test_a_lost_or_damaged_state_file_changes_nothing_and_the_next_change_mends_it(store, content):
    before, path = store.rollback(), store.path / "state.json"

    path.unlink() if content is None else path.write_text(content)

    assert Store(store.path).state() == before and Scorer(store.path).version == "v3"
    store.promote("v2")
    assert json.loads(path.read_text())["live"] == "v2"


def test_with_its_copy_damaged_too_nothing_is_guessed_and_promote_mends_it(cli, store):
    for name in ("state.json", ".state-copy.json"):
        (store.path / name).write_text("{")

    message = cli("versions", store.path).err

    assert f"clickrate promote {store.path} VERSION" in message and "delete" not in message
    assert cli("promote", store.path, "v2").code == 0 and serving(store) == ("v2", None, 0)


def test_with_no_state_left_a_rolled_back_version_stays_out_wherever_it_is_copied(cli, store, tmp_path):
    store.rollback()
    for name in ("state.json", ".state-copy.json"):
        (store.path / name).unlink()
    for name in ("v3", "v4"):
        shutil.copytree(store.path / name, tmp_path / "copied" / name)

    assert "The newest are v4, v3" in cli("prune", store.path, "--keep", 1).err and len(store.names()) == 5
    assert Store(tmp_path / "copied").state().live == "v3"


def test_a_folder_that_versions_are_only_copied_into_follows_the_newest_also_after_a_prune(models, tmp_path):
    for name in ("v1", "v2", "v3"):
        clone_version(models, name, into=tmp_path)
        Store(tmp_path).prune(keep=2)

        assert Store(tmp_path).state().live == name


def test_a_pruned_versions_columns_are_still_accepted(store):
    manifest = read_manifest(store.path / "v1")
    manifest.fields = replace(manifest.fields, columns=(*manifest.fields.columns, "brand"))
    manifest.write(store.path / "v1")

    for keep in (3, 0):
        assert Store(store.path).prune(keep)

    assert agree(Scorer(store.path).predict([{"brand": "x"}]), Scorer(store.path).predict([{}]))


def test_prune_spares_the_live_previous_and_canary_versions_and_foreign_folders(cli, store):
    store.promote("v1", share=0.5)
    (store.path / "notes").mkdir()
    (store.path / "notes/manifest.json").write_text("{}")

    cli("prune", store.path, "--keep", 0)

    assert store.names() == ["notes", "v1", "v3", "v4"]


def test_bad_promotions_change_nothing(cli, store):
    before = store.state()
    (store.path / "v2/general.onnx").write_bytes(b"")

    assert "no version" in cli("promote", store.path, "v9").err
    assert "damaged" in cli("promote", store.path, "v2").err
    assert "--share" in cli("promote", store.path, "v1", "--share", 0).err
    assert "canary needs another version" in cli("promote", store.path, "v4", "--share", 0.5).err
    assert store.state() == before


def test_there_is_nothing_to_roll_back_to_at_first(cli, own_models):
    assert "was live before" in cli("rollback", own_models).err


def test_a_version_with_any_file_missing_short_or_altered_does_not_load(own_models):
    folder = Store(own_models).live_folder()
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        middle = whole.index(b'log_loss": 0.') + 13 if path.suffix == ".json" else len(whole) // 2
        for damaged in (whole[:-5], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(VersionError, match=f"damaged: {path.name}"):
                Scorer(own_models)
        path.write_bytes(whole)

    assert Scorer(own_models).version == folder.name


def test_a_version_whose_samples_score_differently_does_not_load(own_models):
    folder = Store(own_models).live_folder()
    manifest = read_manifest(folder)
    manifest.sample_logits[3] += 0.001
    manifest.write(folder)

    with pytest.raises(VersionError, match="does not give the scores"):
        Scorer(folder)


def test_readings_of_a_later_release_ask_for_an_upgrade(own_models):
    folder = Store(own_models).live_folder()
    manifest = read_manifest(folder)
    manifest.fields = replace(
        manifest.fields, fields=tuple(replace(each, readings=99) for each in manifest.fields.fields)
    )
    manifest.write(folder)

    with pytest.raises(VersionError, match=r"readings.*upgrade"):
        Scorer(folder)


def test_a_later_format_asks_for_an_upgrade(own_models):
    folder = Store(own_models).live_folder()
    read_manifest(folder).model_copy(update={"format": FORMAT + 1}).write(folder)

    with pytest.raises(VersionError, match="upgrade"):
        Scorer(folder)


@pytest.mark.parametrize("name", [*(f"format-{number}" for number in range(1, FORMAT + 1)), "format-1-byte-inputs"])
def test_every_released_format_still_scores_and_can_be_continued(name, tmp_path):
    from support import log_of_every_kind, train, write

    fixture = ROOT / "tests/fixtures" / name
    expected = json.loads((fixture / "expected.json").read_text())
    models = shutil.copytree(fixture / "models", tmp_path / "models")

    for backend in ("onnx", "torchscript"):
        assert agree(Scorer(models, backend).predict(expected["impressions"]), expected["ctr"])
    assert Scorer(models, precision="int8").predict(expected["impressions"]) == pytest.approx(expected["ctr"], rel=0.1)
    old = Scorer(models)
    new_rows = write(tmp_path / "new.parquet", log_of_every_kind(3000, 2).select(["click", *old.schema.names]))

    continued = train(models, new_rows, continue_from=models, int8=False, embedding_dim=2, hidden_units=(8, 4))

    new = Scorer(continued.folder)
    assert "neither learned from" in continued.reason
    assert (new.manifest.format, new.schema.readings) == (FORMAT, old.schema.readings)
    before, after = (each.encoder.encode(each.read([{"device": "phone", "ad_id": "a0"}])).ids for each in (old, new))
    assert before.tolist() == after.tolist()


def test_retraining_takes_the_latest_readings_and_is_judged_by_the_live_versions_own(tmp_path):
    from support import mixed_log, train, write

    models, log = shutil.copytree(ROOT / "tests/fixtures/format-1/models", tmp_path / "models"), mixed_log(6000, seed=3)
    shouting = log.set_column(log.column_names.index("device"), "device", pc.utf8_upper(log["device"]))

    published = train(models, write(tmp_path / "log.csv", shouting), int8=False)

    assert Scorer(published.folder).schema.readings == 2 and "neither learned from" in published.reason


def test_format_1_reads_every_value_as_its_release_did():
    """cells.json was written by that release: each value's cell in each field, or null where it is refused."""
    fixture = ROOT / "tests/fixtures/format-1"
    scorer = Scorer(fixture / "models")

    def cell(name, value):
        with suppress(RequestError):
            cells = compacted(scorer.schema.fields, scorer.read([{name: value}]))
            return " ".join(f"{word:x}" for word in [cells.words[0, scorer.schema.names.index(name)], *cells.heap[1:]])

    for name, value, expected in json.loads((fixture / "cells.json").read_text()):
        assert cell(name, value) == expected, (name, value)
