"""The status of each outcome."""

from collections.abc import Mapping

from clickrate.errors import InvalidRequestError, MalformedRequestError, RequestError, RequestTooLargeError
from clickrate_service import errors

HTTP_STATUSES: Mapping[errors.Outcome, int] = {
    None: 200,
    MalformedRequestError: 400,
    errors.UnauthorizedError: 401,
    errors.NotServedError: 404,
    errors.WrongMethodError: 405,
    errors.SlowCallerError: 408,
    RequestTooLargeError: 413,
    errors.UnsupportedCompressionError: 415,
    InvalidRequestError: 422,
    RequestError: 422,
    errors.CallerGoneError: 499,  # nginx's number; only the metrics show it
    errors.InternalError: 500,
    errors.UnavailableError: 503,
}
