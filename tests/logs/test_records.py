"""Nested records, and what a file's own spelling leaves to the version."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickrate import PNNClassifier
from clickrate.errors import DataError, RequestError
from clickrate.training.data.learned_rows import row_hashes
from support import SMALL, agree, kinds, read

RNG = np.random.default_rng(0)
ROWS = [
    {
        "click": int(RNG.random() < 0.3),
        "device": {"os": f"os{RNG.integers(3)}", "screen": {"inches": int(RNG.integers(4, 9)) + 0.5}}
        if row % 9
        else None,
        "user": {"id": int(RNG.integers(50)), "age": int(RNG.integers(18, 70))}
        | ({"visits": row % 7} if row > 250 else {}),
        "tags": {f"t{tag}": 0.5 for tag in RNG.integers(20, size=2)},
    }
    for row in range(300)
]
FLAT = pd.json_normalize(
    [{key: value for key, value in row.items() if value is not None and key != "tags"} for row in ROWS]
)
KINDS = {
    "device.os": "categorical",
    "device.screen.inches": "numeric",
    "user.id": "categorical",
    "user.age": "numeric",
    "user.visits": "numeric",
}


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_records_become_fields_and_weights_stay_weights_in_every_format(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "log.parquet")
    FLAT.assign(tags=[json.dumps(row["tags"]) for row in ROWS]).to_csv(tmp_path / "flat.csv", index=False)
    found = [
        read(path) for path in (jsonl(tmp_path / "log.jsonl", ROWS), tmp_path / "log.parquet", tmp_path / "flat.csv")
    ]

    assert all(kinds(schema) == KINDS | {"tags": "multi"} for schema, _ in found)
    by_json, by_csv = (row_hashes(schema, parsed.cells).tolist() for schema, parsed in found[::2])
    assert by_json == by_csv
    assert np.array_equal(found[0][1].cells.words[:, :5], found[1][1].cells.words[:, :5])


@pytest.mark.parametrize("optional", [["creative_id"], ["campaign_id", "creative_id"]])
def test_a_record_of_numbers_may_lack_some(optional, tmp_path):
    ads = [{"campaign_id": 9_000_000 + row % 7, "creative_id": 100_000 + row % 11} for row in range(300)]
    for at, key in enumerate(optional):
        for ad in ads[at::3]:
            del ad[key]
    rows = [{"click": row % 2, "ad": ad} for row, ad in enumerate(ads)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")

    for path in (jsonl(tmp_path / "log.jsonl", rows), tmp_path / "log.parquet"):
        assert kinds(read(path)[0]) == {"ad.campaign_id": "categorical", "ad.creative_id": "categorical"}


def test_a_record_named_as_context_gives_all_its_fields(tmp_path):
    schema = read(jsonl(tmp_path / "log.jsonl", ROWS), context="device,tags")[0]

    assert [field.name for field in schema.fields if field.context] == ["device.os", "device.screen.inches", "tags"]


def test_a_map_of_text_is_a_record(tmp_path):
    params = pa.array(
        [[("page", f"p{row % 3}"), ("os", f"o{row % 2}")][: 1 + row % 2] for row in range(60)],
        pa.map_(pa.string(), pa.string()),
    )
    pq.write_table(pa.table({"click": [0, 1, 0] * 20, "params": params}), tmp_path / "log.parquet")

    assert kinds(read(tmp_path / "log.parquet")[0]) == {"params.page": "categorical", "params.os": "categorical"}


def test_a_record_can_be_ignored_whole_and_a_list_of_records_is_refused(tmp_path):
    rows = [row | {"history": [{"item": 3, "at": 1700000000 + at}]} for at, row in enumerate(ROWS)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")

    for path in (jsonl(tmp_path / "log.jsonl", rows), tmp_path / "log.parquet"):
        with pytest.raises(DataError, match=r"history: .*--ignore"):
            read(path)
        assert "user.age" not in read(path, ignore="history,user")[0].names


def test_a_request_or_a_table_may_have_either_form():
    model = PNNClassifier(**SMALL).fit([{key: row[key] for key in ("click", "device", "user")} for row in ROWS])
    nested = [{key: row[key] for key in ("device", "user")} for row in ROWS]
    flat = FLAT.astype(object).where(FLAT.notna(), None).to_dict("records")
    predict = model._model.predict

    expected = predict(FLAT)

    assert kinds(model.schema_) == KINDS and len(set(expected)) > 200
    for form in (nested, flat, pd.DataFrame(nested), pa.Table.from_pylist(nested)):
        assert agree(predict(form), expected)
    assert agree(predict([{"device": None}], {"device": {"os": "os1"}}), predict([{}]))
    with pytest.raises(RequestError, match=r'impressions\[0\]: unknown field "device.oss"'):
        predict([{"device": {"oss": "x"}}])


def test_printed_lists_with_escapes_read_as_their_members(tmp_path):
    members = [["caf\u00e9", 'it\'s "x"'], ["a", "b\\c"]] * 15
    forms = {"json": json.dumps, "python": str, "numpy": lambda each: str(np.array(each))}
    found = [read(jsonl(tmp_path / "log.jsonl", [{"click": row % 2, "x": each} for row, each in enumerate(members)]))]
    for name, printed in forms.items():
        pd.DataFrame({"click": [0, 1] * 15, "x": map(printed, members)}).to_csv(tmp_path / f"{name}.csv", index=False)
        found.append(read(tmp_path / f"{name}.csv"))

    assert len({tuple(row_hashes(schema, parsed.cells)) for schema, parsed in found}) == 1
