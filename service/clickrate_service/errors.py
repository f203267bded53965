"""The kinds of refusal that only a server has. Those of a request's content are in clickrate/errors.py."""

from clickrate.errors import RequestError


class UnauthorizedError(RequestError):
    """The token is missing or wrong."""


class NotServedError(RequestError):
    """The request names a model or a version that this server does not have."""


class WrongMethodError(RequestError):
    """A scoring route was asked for something other than scores."""


class UnsupportedCompressionError(RequestError):
    """The body is compressed in a way that the server cannot undo."""


class SlowCallerError(RequestError):
    """The request took too long to arrive."""


class CallerGoneError(RequestError):
    """The caller left, or cancelled the request."""


class UnavailableError(RequestError):
    """There is no model yet, or no capacity. Nothing was scored, and the caller may try again."""


class InternalError(RequestError):
    """The fault is the server's."""


Outcome = type[RequestError] | None  # how a request ended: with a kind of refusal, or with its scores
OUTCOMES: tuple[Outcome, ...] = (None, RequestError, *RequestError.__subclasses__())
