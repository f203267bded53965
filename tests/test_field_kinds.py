"""Each kind of field, and each rule of spelling, from a log to a score."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tritonclient.http as triton

from clickrate import PNNClassifier, Scorer
from clickrate.errors import ClickrateError, RequestError
from clickrate.metrics import auc
from days import LEARNS, saved
from support import SMALL, Server, agree, kinds, read, train, write

ROWS = 4000
WORDS = np.array([first + second for first in ("red", "old", "big", "wet", "odd") for second in "aeiouy"])


def fitted(columns, ctr, **options):
    clicks = np.random.default_rng(1).random(len(ctr)) < ctr
    return PNNClassifier(**SMALL | LEARNS | options).fit(pd.DataFrame(columns), clicks)


def scores(model, name, *values):
    return model._model.predict([{name: value} for value in values]).tolist()


def choice(*values):
    return np.random.default_rng(0).choice(values, ROWS)


def test_case_counts_only_in_a_field_whose_log_has_values_that_differ_by_it_alone():
    device, code = choice("phone", "Tablet", "münchen"), choice("aB", "Ab", "cd", "ef")
    model = fitted({"device": device, "code": code}, 0.1 + 0.3 * (device == "phone") + 0.3 * (code == "aB"))

    phone, shouted, city, shouted_city, tablet, lowered, unseen = scores(
        model, "device", "phone", "PHONE", "münchen", "MÜNCHEN", "Tablet", "tablet", "watch"
    )
    assert (phone, city, tablet) == (shouted, shouted_city, lowered) and unseen not in (phone, city, tablet)
    first, second, neither, unseen = scores(model, "code", "aB", "Ab", "AB", "zz")
    assert first > second + 0.15 and neither == unseen


def test_a_hashed_field_ignores_case_unless_its_ids_mix_it():
    for ids, are_alike in ((("6f9a-c1", "77b2-d0"), True), (("aB3x", "Zq9k"), False)):
        model = fitted({"user": choice(*ids)}, 0.1 + 0.3 * (choice(*ids) == ids[0]), hashed="user")

        assert (len(set(scores(model, "user", ids[0], ids[0].upper()))) == 1) == are_alike


def test_two_versions_are_two_categories_and_a_price_matches_however_it_is_written():
    system, price = choice("10.1", "10.10", "10.9", "10.11"), choice("1.50", "2.25", "3.00")
    model = fitted({"system": system, "price": price}, 0.05 + 0.4 * (system == "10.10"), categorical="price")

    early, as_number, late, unseen = scores(model, "system", "10.1", 10.1, "10.10", "10.1.2")
    assert early == as_number and late > early + 0.25 and 0 < unseen < 1
    written, number, unseen = scores(model, "price", "1.50", 1.5, 7.5)
    assert written == number != unseen


def times(zones):
    moments = pd.Timestamp("2026-03-01", tz="UTC") + pd.to_timedelta(np.arange(ROWS) * 20, "min")
    local = [moment.tz_convert(zone) for moment, zone in zip(moments, zones, strict=True)]
    return [each.isoformat() for each in local], np.array([each.hour for each in local])


def test_times_with_several_offsets_give_the_local_hour():
    written, hours = times(choice("Asia/Tokyo", "Europe/Paris", "America/Denver", "Asia/Kolkata"))
    model = fitted({"when": written}, 0.05 + 0.4 * (hours >= 18))

    tokyo, denver, naive, noon = scores(
        model, "when", "2026-05-04T20:10+09:00", "2026-05-04T20:10-06:00", "2026-05-04 20:10", "2026-05-04T11:10Z"
    )
    assert model.schema_.fields[0].local_time and tokyo == denver == naive > noon + 0.25
    with pytest.raises(RequestError, match="local hour"):
        scores(model, "when", 1777900000)
    zoned = pd.DataFrame({"when": [pd.Timestamp("2026-05-04 20:10", tz="Asia/Tokyo")]})
    assert agree(model.predict_proba(zoned)[:, 1], [tokyo])
    with pytest.raises(ClickrateError, match="UTC times has lost it"):
        model.predict_proba(zoned.assign(when=zoned["when"].dt.tz_convert("UTC")))


def test_daylight_saving_alone_is_not_several_offsets():
    written, hours = times(["Europe/Paris"] * ROWS)

    assert not fitted({"when": written}, 0.05 + 0.4 * (hours >= 18), epochs=1).schema_.fields[0].local_time


def test_lists_that_start_after_the_sample_are_lists(monkeypatch):
    monkeypatch.setattr("clickrate.discovery.log_schema.SAMPLE_ROWS", 1000)
    tags = [f"t{row % 7}" + f"|t{row % 5}" * (row > 3000) for row in range(ROWS)]

    assert kinds(fitted({"tags": tags}, np.full(ROWS, 0.2), epochs=1).schema_) == {"tags": "multi"}


def test_a_separator_leaves_the_spaces_of_other_columns_alone():
    tags = [" ".join(f"t{tag}" for tag in range(row % 7, row % 7 + 1 + row % 3)) for row in range(ROWS)]
    columns = {"tags": tags, "city": choice("Hill", "New Town", "Old Port")}

    assert kinds(fitted(columns, np.full(ROWS, 0.2), separator=" ", epochs=1).schema_) == {
        "tags": "multi",
        "city": "categorical",
    }


def titles(ending, every):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS, 4)) + ending * (row % every == 0) for row in range(600)]


def printed(form, values):
    return [form.format(*row) for row in np.random.default_rng(0).choice(values, (600, 4))]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (titles(" | Shop", 30), "text"),
        (titles(" | Shop", 1), "text"),
        (titles(" ^_^", 30), "text"),
        (printed("{}|{}", [f"Home and {word} tools" for word in WORDS]), "multi"),
        (printed("[{}, {}, {}, {}]", [0.0, 2.0, 3.0]), "vector"),
        (printed("[{}, {}, {}, {}]", [0, 1]), "vector"),
        (printed("[{}, {}, {}, {}]", range(40)), "multi"),
        (printed("2024.{}.{}", range(1, 13)), "categorical"),
    ],
    ids=["some titles", "all titles", "smiley", "phrases", "counts", "flags", "ids", "dated versions"],
)
def test_text_that_resembles_another_kind_gets_its_own(cells, kind, tmp_path):
    log = saved(tmp_path / "log.csv", pd.DataFrame({"click": [0, 1, 0] * 200, "version": cells}))

    assert kinds(read(log)[0]) == {"version": kind}


@pytest.mark.parametrize(
    "form", ["[('t{}', 0.{}), ('t{}', 0.{})]", "array([{}, {}])", "WrappedArray({}, {})", "(99,[{},{}],[0.{},0.{}])"]
)
def test_a_list_in_a_form_that_is_not_read_is_asked_about(form, tmp_path):
    log = saved(tmp_path / "log.csv", pd.DataFrame({"click": [0, 1, 0] * 200, "x": printed(form, range(99))}))

    with pytest.raises(ClickrateError, match="write it as JSON"):
        read(log)


def test_a_vectors_gaps_read_alike_in_json_lines_parquet_and_a_request(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(600, 4)).round(3).tolist()
    vectors = [vector if row % 5 == 0 else None for row, vector in enumerate(vectors)]
    vectors[:3] = [None] * 4, [0.5, None, 0.25, 1], [0.5, np.inf, 0.25, 1]
    rows = [{"click": int(row % 3 == 0), "v": vector} for row, vector in enumerate(vectors)]
    (lines := tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    (schema, parsed), (_, typed) = read(lines), read(write(tmp_path / "log.parquet", pa.Table.from_pylist(rows)))
    scorer = Scorer(train(tmp_path / "models", lines).folder)

    assert schema.fields[0].length == 4 and parsed.hashes.tolist() == typed.hashes.tolist()
    for row in rows[:4]:
        assert agree(scorer.predict(pa.table({"v": [row["v"]]})), scorer.predict([{"v": row["v"]}]))
    wider = pa.table({"click": [0, 1, 0] * 200, "v": np.random.default_rng(0).normal(size=(600, 6)).tolist()})
    with pytest.raises(ClickrateError, match="--vector v if its length has changed"):
        train(tmp_path / "models", write(tmp_path / "wider.parquet", wider))
    assert "fields changed" in train(tmp_path / "models", tmp_path / "wider.parquet", vector="v").reason


def catalogue(rows, seed):
    """Clicks follow from a vector's direction, a word of the title, and whether the ad was seen before."""
    rng = np.random.default_rng(seed)
    taste, style = rng.normal(size=(2, rows, 12)).astype(np.float32)
    ads, seen = rng.integers(6, size=rows), rng.integers(6, size=(rows, 2))
    titles = [" ".join(rng.choice(WORDS, 4)).title() + "!" for _ in range(rows)]
    parts = (
        style[:, :9].sum(1) / 3,
        np.array(["Reda" in title for title in titles]) * 2.0,
        (seen == ads[:, None]).any(1) * 2.0,
    )
    log = pd.DataFrame(
        {
            "taste": list(taste),
            "recent": [[f"a{ad}" for ad in row] for row in seen],
            "ad_id": [f"a{ad}" for ad in ads],
            "title": titles,
            "style": list(style * 100 + 500),
            "click": rng.random(rows) < 1 / (1 + np.exp(2 - sum(parts))),
        }
    )
    return log, parts


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    options = LEARNS | {"embedding_dim": 8, "epochs": 8, "history": "recent:ad_id", "context": "taste,recent"}
    return train(folder / "models", saved(folder / "log.parquet", catalogue(12_000, 0)[0]), **options).folder


def test_vectors_words_and_histories_are_each_learned(published):
    scorer, (log, parts) = Scorer(published), catalogue(3000, 1)

    ctr = scorer.predict(log)

    assert kinds(scorer.schema) == {
        "taste": "vector", "recent": "history", "ad_id": "categorical", "title": "text", "style": "vector",
    }  # fmt: skip
    assert all(auc(ctr, (part > 0).astype(int)) > 0.7 for part in parts)


def test_they_score_alike_by_every_way_in_and_with_the_fold(published, cli, tmp_path):
    log = catalogue(60, 2)[0].drop(columns="click")
    log = log.assign(taste=[log.taste[0]] * 60, recent=[log.recent[0]] * 60)
    rows = pa.Table.from_pandas(log).to_pylist()
    context = {name: rows[0][name] for name in ("taste", "recent")}
    items = [{name: value for name, value in row.items() if name not in context} for row in rows]
    expected = [Scorer(published).predict([row])[0] for row in rows[:1]] + Scorer(published).predict(rows[:0:-1])[
        ::-1
    ].tolist()
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tensors = [
        triton.InferInput(name, list(array.shape), "BYTES" if array.dtype == object else "FP32").set_data_from_numpy(
            array
        )
        for name in log
        for array in [np.stack(log[name]) if name in ("taste", "style") else np.array(log[name].tolist(), object)]
    ]

    assert agree(Scorer(published, "torchscript").predict(log), expected)
    for path in (saved(tmp_path / "log.csv", log), saved(tmp_path / "log.parquet", log), tmp_path / "log.jsonl"):
        assert cli("score", published, path, "--out", tmp_path / "out.csv").code == 0
        assert agree(pd.read_csv(tmp_path / "out.csv").ctr, expected), path
    with Server(published) as server, triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert agree(server.ctr(items, context=context), expected)
        assert agree(client.infer("ctr", tensors).as_numpy("ctr"), expected)
        assert "expected a list of 12 numbers" in server.predict([{"style": [1, 2]}]).json()["error"]
        assert server.ctr([{"title": "Unheard reda"}]) and server.client.get("/openapi.json").is_success
        assert server.metric("field_values_total", field="title", state="unseen") == 0.5
        assert server.metric("field_values_total", field="style:0-5", state="missing") == 1


def test_explain_shows_how_they_were_read(published, cli, tmp_path):
    impression = {"title": "Reda, UNHEARD!", "recent": "['a1' 'a2']", "style": [0.5] * 12}
    (tmp_path / "request.json").write_text(json.dumps({"impressions": [impression]}))

    (explained,) = json.loads(cli("explain", published, tmp_path / "request.json", "--json").out)

    found = {each["field"]: (each["read_as"], each["state"]) for each in explained["fields"]}
    assert found["title"] == (["reda", "unheard"], "partly unseen") and found["recent"] == (["a1", "a2"], "known")
    assert found["style"] == ([0.5] * 12, "known") and found["taste"] == (None, "missing")
