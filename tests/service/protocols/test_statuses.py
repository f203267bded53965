import clickrate_service.worker  # noqa: F401  (with every module that could define a kind)
from clickrate.errors import RequestError
from clickrate_service.errors import OUTCOMES
from clickrate_service.protocols.statuses import HTTP_STATUSES


def kinds(base):
    return {base}.union(*map(kinds, base.__subclasses__()))


def test_every_kind_of_refusal_is_counted_and_has_a_status():
    assert {None, *kinds(RequestError)} == set(OUTCOMES) == set(HTTP_STATUSES)
