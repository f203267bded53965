"""What `train` does to the versions that serve, and what `versions` then says."""

import json
import shutil

import pytest

from clickrate import PNNClassifier
from clickrate.errors import OptionError
from clickrate.versions.store import Store
from days import LEARNS, day, saved
from support import SMALL, train


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releasing")
    return train(folder / "models", saved(folder / "1.csv", day(1, 6000)), **LEARNS).folder


@pytest.fixture
def store(first, tmp_path):
    return Store(shutil.copytree(first.parent, tmp_path / "models"))


@pytest.fixture
def retrain(cli, store, tmp_path):
    def run(frame, *flags):
        return cli("train", saved(tmp_path / "log.csv", frame), "--out", store.path, "--threads", 1, *flags)

    return run


def listed(cli, store):
    return json.loads(cli("versions", store.path, "--json").out)


def test_no_promote_publishes_and_versions_says_where_it_came_from(cli, store, first, retrain):
    outcome = retrain(day(2), "--no-promote", "--seed", 3, "--context", "user_id")

    old, new = listed(cli, store)
    assert outcome.code == 0 and store.state().live == first.name and "clickrate promote" in outcome.out
    assert (old["parent"], old["reason"], new["parent"]) == (None, "it is the first", first.name)
    assert new["changed_options"] == {"seed": {"from": 0, "to": 3}, "context": {"from": [], "to": ["user_id"]}}
    assert "--no-promote was given, and it passed the gate" in new["reason"]
    assert "--seed 0 -> 3; --context none -> user_id" in cli("versions", store.path).out

    cli("promote", store.path, new["version"])
    assert [each["reason"] for each in listed(cli, store)] == [f"{new['version']} took its place", "it was promoted"]
    cli("rollback", store.path)
    assert [each["reason"] for each in listed(cli, store)] == ["a rollback returned to it", "it was rolled back"]


def test_a_canary_must_pass_the_gate_and_retraining_never_swaps_its_control(store, first, retrain):
    broken = retrain(day(2).assign(price=None), "--canary", 0.2)
    assert broken.code == 3 and broken.err.strip().endswith("--share 0.2") and store.state().canary is None

    assert retrain(day(2), "--canary", 0.2).code == 0
    running = store.state().serving
    assert (running.live, running.canary, running.share) == (first.name, store.names()[-1], 0.2)

    outcome = retrain(day(3))
    assert outcome.code == 3 and "is the control of the running canary" in outcome.err
    assert store.state().serving == running

    for name in ("state.json", ".state-copy.json", ".lock"):  # where versions are only copied, their manifests tell
        (store.path / name).unlink()
    assert store.state().live == first.name


def test_a_first_version_with_no_promote_is_not_live(tmp_path):
    published = train(tmp_path / "models", saved(tmp_path / "log.csv", day(1, 1000)), share=0)

    assert not published.held_back and Store(tmp_path / "models").state().live is None


@pytest.mark.parametrize(
    "flags", [["--canary", 1], ["--canary", 0], ["--canary", "nan"], ["--canary", 0.1, "--no-promote"]]
)
def test_a_senseless_share_is_refused_before_training(store, retrain, flags):
    outcome = retrain(day(2, 100), *flags)

    assert outcome.code == 1 and "--canary" in outcome.err and len(store.names()) == 1


@pytest.mark.parametrize("url", ["s3://bucket/models", "gs://bucket", "https://example.com/a", "file:///tmp/models"])
def test_a_url_never_becomes_a_local_folder(cli, new_rows, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)

    assert "is a URL" in cli("train", new_rows, "--out", url).err
    assert "is a URL" in cli("demo", "--folder", url, "--no-serve").err
    with pytest.raises(OptionError, match="is a URL"):
        PNNClassifier(**SMALL).fit(day(1, 200)).save(url)
    assert not list(tmp_path.iterdir())
