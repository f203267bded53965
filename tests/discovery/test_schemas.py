import numpy as np
import pyarrow as pa
import pytest

from clickrate.discovery import log_schema
from clickrate.errors import DataError, OptionError
from support import kinds, read, write

ROWS = 400
rng = np.random.default_rng(0)
CLICKS, COUNTS = rng.integers(2, size=ROWS), rng.integers(50, size=ROWS).astype(str).tolist()

TAGS = [rng.choice(30, rng.integers(2, 7), replace=False) for _ in range(ROWS)]
WORDS = np.array([first + second for first in ("red", "old", "big", "wet", "odd") for second in "aeiouy"])


@pytest.fixture
def schema_of(tmp_path):
    def infer(columns, labels=None, **options):
        table = pa.table((labels or {"click": CLICKS}) | {"filler": rng.choice(["a", "b", "c"], ROWS)} | columns)
        return read(write(tmp_path / "log.csv", table), **options)[0]

    return infer


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("count", COUNTS, "numeric"),
        ("count", [*COUNTS[1:], "N/A"], "numeric"),
        ("count", [*COUNTS[1:], "unknown"], "numeric"),
        ("bid", rng.lognormal(size=ROWS), "numeric"),
        ("ad_id", COUNTS, "categorical"),
        ("zip", [f"{int(count):05}" for count in COUNTS], "categorical"),
        ("site", rng.choice(["68e12345", "12345678", "28905ebd"], ROWS), "categorical"),
        ("account", [f"1234567890123456789{count}" for count in COUNTS], "categorical"),
        ("is_new", rng.choice(["true", "false"], ROWS), "categorical"),
        ("size", rng.choice(["300x250", "728x90"], ROWS), "categorical"),
        ("tags", [f"{count}|x" for count in COUNTS], "multi"),
        ("history", [*COUNTS[1:], "3^4"], "multi"),
        ("tags", [f'["a", "{count}"]' for count in COUNTS], "multi"),
        ("seen", [f"2024-01-{1 + int(count) % 28:02}T10:00:00Z" for count in COUNTS], "timestamp"),
        ("ts", 1_700_000_000 + np.arange(ROWS) * 60, "timestamp"),
        ("x", 1_700_000_000_000 + np.arange(ROWS) * 60_000, "timestamp"),
        ("hour", [f"141021{int(count) % 24:02}" for count in COUNTS], "timestamp"),
        ("hour", [int(count) % 24 for count in COUNTS], "numeric"),
        ("os", [*COUNTS[9:], *["16.7.2"] * 9], "categorical"),
        ("age", [*COUNTS[9:], *["65+"] * 9], "categorical"),
        ("title", [f"[Sale] {count} | Shop [US]" for count in COUNTS], "multi"),
        ("slot", rng.choice(["[1]", "top", "side"], ROWS), "categorical"),
        ("items", [f"{100 + int(count)},589,522" for count in COUNTS], "multi"),
        *(("tags", [each.join(f"t{tag}" for tag in tags) for tags in TAGS], "multi") for each in ",; \x02"),
        ("tags", ["{" + ",".join(f"t{tag}" for tag in tags) + "}" for tags in TAGS], "multi"),
        ("city", rng.choice(["Hill", "New Town", "Old Port", "Paris, France"], ROWS), "categorical"),
        ("query", [" ".join(WORDS[tags]) for tags in TAGS], "text"),
        ("embedding", [str(each) for each in rng.normal(size=(ROWS, 4)).round(3).tolist()], "vector"),
        ("embedding", [" ".join(map(str, each)) for each in rng.normal(size=(ROWS, 4)).round(3)], "vector"),
        ("app_version", rng.choice(["10.1", "10.2", "11.0"], ROWS), "categorical"),
        ("build", rng.choice(["10.1", "10.9", "10.10"], ROWS), "categorical"),
        ("price", rng.choice(["10.10", "10.90", "1.55"], ROWS), "numeric"),
        ("conversion", rng.lognormal(size=ROWS), "numeric"),
        ("postal_code", 94100 + np.arange(ROWS) % 50, "categorical"),
        ("area", [*map(str, 94100 + np.arange(ROWS - 1) % 50), "94107-1234"], "categorical"),
        ("user_id:token", COUNTS, "categorical"),
        ("genres:token_seq", [" ".join(WORDS[tags[:2]]) for tags in TAGS], "multi"),
        ("timestamp", 20240301002822224 + np.arange(ROWS) % 30 * 100_000, "timestamp"),
    ],
)
def test_a_columns_kind_is_found(schema_of, name, values, kind):
    assert kinds(schema_of({name: values}))[name] == kind


def test_row_ids_indexes_and_constants_are_skipped_and_the_schema_says_why(schema_of):
    columns = {
        "uuid": [f"x{row}" for row in range(ROWS)],
        "n": np.arange(ROWS),
        "site": ["a"] * ROWS,
        "gap": [""] * ROWS,
    }

    assert schema_of(columns).skipped == {"uuid": "row id", "n": "row index", "site": "constant", "gap": "empty"}


def test_a_column_that_varies_only_after_the_sample_is_kept(schema_of, monkeypatch):
    monkeypatch.setattr(log_schema, "SAMPLE_ROWS", 100)

    schema = schema_of({"hour": [14102100] * 390 + [14102101] * 10, "bid": [None] * 390 + list(range(10))})

    assert kinds(schema) == {"filler": "categorical", "hour": "timestamp", "bid": "numeric"}


def test_ids_that_recur_only_after_the_sample_are_no_row_ids(schema_of, monkeypatch):
    monkeypatch.setattr(log_schema, "SAMPLE_ROWS", 100)

    schema = schema_of(
        {"user_id": [f"u{row % 200}" for row in range(ROWS)], "request": [f"r{row}" for row in range(ROWS)]}
    )

    assert schema.skipped == {"request": "row id"}


def test_open_ended_ids_are_hashed(tmp_path):
    table = pa.table(
        {"click": rng.integers(2, size=50_000), "cookie": [f"c{each}" for each in rng.integers(10**6, size=50_000)]}
    )

    assert kinds(read(write(tmp_path / "log.csv", table))[0]) == {"cookie": "hashed"}


def test_declarations_override_inference_and_match_in_any_case(schema_of):
    columns = {"a": COUNTS, "b": [f"{count};x" for count in COUNTS], "c": COUNTS, "d": COUNTS}
    fields = {"b": {"kind": "multi", "separator": ";"}}

    schema = schema_of(columns, categorical="A", fields=fields, ignore="c", context="d")

    assert list(kinds(schema).items()) == [
        ("d", "numeric"),
        ("filler", "categorical"),
        ("a", "categorical"),
        ("b", "multi"),
    ]


@pytest.mark.parametrize("spellings", [(0, 1), (-1, 1), ("false", "True"), ("no", "yes"), ("0.0", "1.0")])
def test_labels_come_in_many_spellings(tmp_path, spellings):
    table = pa.table({"ad": COUNTS, "clicked": [spellings[click] for click in CLICKS]})

    assert read(write(tmp_path / "log.csv", table))[1].labels.tolist() == CLICKS.tolist()


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        ({"click": CLICKS, "label": CLICKS[::-1]}, {}, "label is unclear"),
        ({"a": CLICKS, "b": CLICKS[::-1]}, {}, "label is unclear"),
        ({"is_mobile": CLICKS, "converted": [*CLICKS[1:], 2]}, {}, "label is unclear"),
        ({"click": CLICKS, "user": [f'{{"id": {count}, "age": 30}}' for count in COUNTS]}, {}, "like a record"),
        (
            {"click": CLICKS, "at": [f"Jan 5 10:{int(count):02} PST 2024" for count in COUNTS]},
            {},
            "write it as ISO 8601",
        ),
        ({"click": CLICKS, "path": ["/".join(WORDS[tags]) for tags in TAGS]}, {}, 'may be a list; .* --separator "/"'),
        (
            {"click": CLICKS, "v": [str(rng.normal(size=len(tags)).tolist()) for tags in TAGS]},
            {},
            "not as many in each",
        ),
        ({"rating": COUNTS}, {}, "no column holds labels"),
        ({"click": [*CLICKS[:-1], 2]}, {}, 'line 401: click: expected a label .* got "2"'),
        ({"click": [*CLICKS[:-1], -1]}, {}, "both 0 and -1"),
        ({"click": [*CLICKS[:-1], None]}, {}, "line 401: click: .* got nothing"),
        ({"click": CLICKS}, {"label": "clik"}, 'did you mean "click"'),
        ({"click": CLICKS}, {"numeric": "filler"}, "line 2: filler: expected a number"),
        ({"click": CLICKS, "price": [f"${count}.50" for count in COUNTS]}, {}, "number with a unit"),
        ({"click": CLICKS, "change": [*COUNTS[20:], *["(3)"] * 20]}, {}, "line 382: change: expected a number"),
        ({"click": CLICKS, "date": 45_000.5 + np.arange(ROWS) % 50}, {}, "spreadsheet's day numbers"),
    ],
)
def test_an_unclear_log_is_refused_with_the_cause(schema_of, label, options, message):
    with pytest.raises(DataError, match=message):
        schema_of({}, label, **options)


def test_a_column_cannot_have_two_roles(schema_of):
    with pytest.raises(OptionError, match="both as --numeric and as --categorical"):
        schema_of({"a": COUNTS}, numeric="a", categorical="a")


@pytest.mark.parametrize(
    "values",
    [
        ["2024-01-01 10:00" if click else None for click in CLICKS],
        CLICKS * rng.uniform(1, 9, ROWS),
        [f"c{row}" if click else "NULL" for row, click in enumerate(CLICKS)],
        [f"2024-01-01 10:{row % 60:02}" if click else "1970-01-01 00:00" for row, click in enumerate(CLICKS)],
        [f"landing{row % 3}" if click else "none" for row, click in enumerate(CLICKS)],
    ],
)
def test_a_column_that_gives_the_label_away_stops_the_run(cli, tmp_path, values):
    log = write(tmp_path / "log.csv", pa.table({"click": CLICKS, "ad": COUNTS, "after": values}))

    outcome = cli("train", log, "--out", tmp_path / "models")

    assert outcome.code == 1
    assert "after gives the label away" in outcome.err and "--ignore after" in outcome.err
    assert not (tmp_path / "models").exists()
    assert cli("inspect", log, "--ignore", "after").code == 0


def test_the_config_that_inspect_writes_gives_the_same_schema(cli, tmp_path, log_file):
    from clickrate.options import read_config

    outcome = cli(
        "inspect", log_file, "--context", "device", "--categorical", "price", "--write-config", tmp_path / "c.toml"
    )

    assert "row id" in outcome.out
    assert (
        read(log_file, **read_config(tmp_path / "c.toml"))[0].fields
        == read(log_file, context="device", categorical="price")[0].fields
    )
