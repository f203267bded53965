import numpy as np
import pytest

from clickrate import Scorer
from clickrate.encoding.counting import FIFTHS, Counter
from clickrate.encoding.fitting import fit_vocabulary
from clickrate.encoding.frame import frame_encoder
from clickrate.encoding.lookup import BLOCK_ROWS
from clickrate.options import Options
from clickrate.requests.python_values import request_body
from clickrate.requests.reader import RequestReader
from clickrate.schema import Field, Schema
from clickrate.values.cells import Cells
from support import mixed_log


class Fit:
    def __init__(self, field, values, labels=None, **options):
        schema, options = Schema("click", (field,)), Options(**{"min_count": 3} | options)
        self.reader = RequestReader(schema)
        cells, self.fifths = self.cells(values), (np.arange(len(values)) % FIFTHS).astype(np.uint8)
        frame = frame_encoder(schema, cells, options)
        counter = Counter(frame.slots)
        counter.add(
            cells,
            np.arange(len(values)),
            np.array(labels or [row % 2 for row in range(len(values))], np.uint8),
            self.fifths,
        )
        self.fitted = fit_vocabulary(frame, counter, schema, options)

    def cells(self, values):
        return self.reader.cells([self.reader.parse(request_body([{"x": value} for value in values]))])

    def __call__(self, *values):
        return self.fitted.encoder.encode(self.cells(values))

    def rows(self, *values):
        return self(*values).ids[:, 0].tolist()


def test_rare_values_share_the_unseen_row_and_missing_has_its_own():
    frequent, rare, unseen, missing = Fit(Field("x", "categorical"), ["a"] * 3 + ["b"] * 2).rows("a", "b", "new", None)

    assert rare == unseen and len({frequent, unseen, missing}) == 3


def test_the_cap_keeps_the_most_frequent_values():
    fit = Fit(Field("x", "categorical", max_values=2), ["a"] * 5 + ["b"] * 4 + ["c"] * 6)
    a, b, c, unseen = fit.rows("a", "b", "c", "new")

    assert b == unseen and len({a, c, unseen}) == 3


def test_counts_survive_the_tables_growth_and_add_to_earlier_ones():
    values = np.random.default_rng(0).zipf(1.1, 30_000) % 20_000
    fit = Fit(Field("x", "categorical"), values.tolist(), (values % 2).tolist())
    distinct, shown = np.unique(values, return_counts=True)
    again = Counter(fit.fitted.encoder.slots, fit.fitted.counts)
    again.add(fit.cells(values.tolist()), np.arange(len(values)), (values % 2).astype(np.uint8), fit.fifths)

    assert sorted(fit.fitted.counts.counts.tolist()) == sorted(np.stack([shown, shown * (distinct % 2)], 1).tolist())
    assert np.array_equal(again.value_counts().counts, 2 * fit.fitted.counts.counts)


def test_a_hashed_field_has_no_more_rows_than_buckets():
    ids = [f"id{n}" for n in range(2000)]

    assert len(set(Fit(Field("x", "hashed", hash_buckets=16), ids).rows(*ids, "new"))) == 16


def test_a_frequent_integer_has_its_own_row_and_the_others_their_bucket():
    fit = Fit(Field("x", "numeric"), [*range(1000), *[511] * 3])
    before, frequent, after, far = fit.rows(510, 511, 512, 5)

    assert before == after and len({before, frequent, far}) == 3


def test_huge_numbers_give_bounded_values():
    encoded = Fit(Field("x", "numeric"), [*range(100), 1e300])(1e308, -1e308, "inf", 0)

    assert abs(encoded.values).max() <= 6


def test_a_timestamp_gives_hour_and_weekday():
    week = [f"2024-01-0{day}T{hour:02}:00" for day in range(1, 8) for hour in range(24)]
    monday_9, next_monday_9, monday_10, tuesday_9 = Fit(Field("x", "timestamp"), week)(
        "2024-01-01T09:00", "2024-01-08T09:59", "2024-01-01T10:00", "2024-01-02T09:00"
    ).ids

    assert (monday_9 == next_monday_9).tolist() == [True, True]
    assert (monday_9 == monday_10).tolist() == [False, True]
    assert (monday_9 == tuesday_9).tolist() == [True, False]


def test_list_members_are_pooled_by_weight_over_the_root_of_their_number():
    encoded = Fit(Field("x", "multi"), [["a", "b"]] * 3)({"a": 2, "b": 1, "c": 1, "d": 1})

    assert encoded.weights.tolist() == [1.0, 0.5, 0.5, 0.5]
    assert len(set(encoded.members.tolist())) == 3  # c and d are both unseen


def test_in_training_a_rows_click_rate_leaves_out_its_own_label():
    values, labels = [f"once{row}" for row in range(10)], [1, 0] * 5
    fit = Fit(Field("x", "categorical"), values, labels)

    in_training = fit.fitted.by_fifth.encode(fit.cells(values), None, fit.fifths)

    assert in_training.values == pytest.approx(np.zeros((10, 2, 1)))
    assert np.sign(fit(*values).values[:, 1, 0]).tolist() == [1, -1] * 5


@pytest.mark.parametrize("rows", [2, 9, BLOCK_ROWS, BLOCK_ROWS + 1, 3 * BLOCK_ROWS - 1])
def test_a_batch_is_encoded_and_tallied_as_its_rows_are_alone_whatever_they_share(models, rows):
    scorer = Scorer(models)
    encoder, cells = scorer.encoder, scorer.read(mixed_log(rows, seed=rows).to_pylist())
    for shared_columns in range(len(scorer.schema.fields) + 1):
        words = cells.words.copy()
        words[:-1] = words[0]  # so that the last row alone ends what is shared
        words[rows // 2 :, shared_columns + 1 :] = cells.words[rows // 2 :, shared_columns + 1 :]
        words[:, :shared_columns] = words[0, :shared_columns]
        batch, together, apart = Cells(words, cells.heap), encoder.new_tally(), encoder.new_tally()

        encoded = encoder.encode(batch, together)
        alone = [encoder.encode(batch.take(slice(row, row + 1)), apart) for row in range(rows)]

        assert np.array_equal(encoded.ids, np.concatenate([each.ids for each in alone]))
        assert np.array_equal(encoded.values, np.concatenate([each.values for each in alone]))
        assert together == pytest.approx(apart)
        same = (words == words[0]).all(0)[encoder.slots[:, 0]]
        assert encoded.shared_slots == np.append(same, False).argmin()
