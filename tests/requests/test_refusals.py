import pickle

import pytest

from clickrate.errors import ClickrateError, InvalidRequestError, MalformedRequestError, RequestTooLargeError
from clickrate.requests.reader import RequestReader
from clickrate.schema import Field, Schema

READER = RequestReader(Schema("click", (Field("price", "numeric"),)), max_impressions=2)


@pytest.mark.parametrize("padding", [0, 2**20], ids=["whole", "in pieces"])
@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (b"{", MalformedRequestError),
        (b'{"prise": 1}', InvalidRequestError),
        (b'{"price": "cheap"}', InvalidRequestError),
        (b"{}, {}, {}", RequestTooLargeError),
    ],
)
def test_a_refusal_has_the_kind_of_its_cause_also_in_another_process(rows, kind, padding):
    with pytest.raises(ClickrateError) as refusal:
        READER.cells([READER.parse((b'{"impressions": [%b]}' % rows).ljust(padding))])

    assert type(pickle.loads(pickle.dumps(refusal.value))) is kind and isinstance(refusal.value, ValueError)
