import pyarrow as pa
import pytest

from support import mixed_log, write

LOG = mixed_log(600, seed=1)


def changed(name, values):
    return LOG.set_column(LOG.column_names.index(name), name, pa.array(values))


@pytest.fixture(params=["score", "evaluate"])
def warnings_for(request, cli, caplog, models, tmp_path):
    def run(table):
        out = ["--out", tmp_path / "out.csv"] * (request.param == "score")
        assert cli(request.param, models, write(tmp_path / "log.csv", table), *out).code == 0
        return caplog.messages

    return run


def test_a_field_that_is_spelled_anew_is_named_with_an_example(warnings_for):
    (warning,) = warnings_for(changed("device", ["phone"] * 300 + ["smart tv"] * 300))

    assert warning.startswith("device is unseen in 50% of these rows, and was in 0% of the validation rows")
    assert 'for example "smart tv" at' in warning and warning.endswith("line 302")


def test_a_field_that_has_gone_missing_is_named_with_its_first_line(warnings_for):
    (warning,) = warnings_for(changed("price", [1.5] * 60 + [None] * 540))

    assert warning.startswith("price is missing in 90% of these rows") and warning.endswith("line 62")


@pytest.mark.parametrize("table", [LOG, changed("device", ["smart tv"] * 600)[:2]])
def test_ordinary_rows_and_a_handful_get_no_warning(warnings_for, table):
    assert warnings_for(table) == []
