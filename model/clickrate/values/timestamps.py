"""Timestamps to whole seconds since 1970 in UTC, or NaN. The machine's time zone plays no part.

A local time keeps its offset, in minutes, as a fraction of a second. It then still sorts by when it happened.
"""

import numpy as np

from clickrate.kernels.compiling import Array, inlined, kernel

EPOCH, YYMMDDHH, YYYYMMDD, ELAPSED = range(4)
_OFFSET_STEPS = 4096
_DAYS_BEFORE_MONTH = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_PLUS, _DASH, _POINT, _COLON, _SPACE, _T, _Z, _U, _C = b"+-.: tzuc"


@inlined
def _civil_seconds(year: int, month: int, day: int, hour: int, minute: int, second: int) -> float:
    if not (1 <= year <= 9999 and 1 <= month <= 12 and 0 <= hour <= 23 and 0 <= minute <= 59 and 0 <= second <= 60):
        return np.nan
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not 1 <= day <= _DAYS_BEFORE_MONTH[month] - _DAYS_BEFORE_MONTH[month - 1] + (leap and month == 2):
        return np.nan
    past = year - 1
    days = past * 365 + past // 4 - past // 100 + past // 400 - 719162
    days += _DAYS_BEFORE_MONTH[month - 1] + (leap and month > 2) + day - 1
    return float(days * 86400 + hour * 3600 + minute * 60 + second)


@inlined
def _digits(data: Array, at: int, stop: int, count: int) -> int:
    """The number that `count` digits at `at` spell, else -1."""
    if at + count > stop:
        return -1
    value = 0
    for position in range(at, at + count):
        if not 48 <= data[position] <= 57:
            return -1
        value = value * 10 + data[position] - 48
    return value


@inlined
def _zone_seconds(data: Array, at: int, stop: int) -> float:
    """The offset that the rest of the text spells: nothing, Z, UTC, +HH, +HHMM or +HH:MM."""
    if at < stop and data[at] == _SPACE:
        at += 1
    length = stop - at
    if length == 0 or (length == 1 and data[at] | 32 == _Z):
        return 0.0
    if length == 3 and data[at] | 32 == _U and data[at + 1] | 32 == _T and data[at + 2] | 32 == _C:
        return 0.0
    signed = data[at] == _PLUS or data[at] == _DASH
    if not signed or not (length == 3 or length == 5 or (length == 6 and data[at + 3] == _COLON)):
        return np.nan
    hours, minutes = _digits(data, at + 1, stop, 2), _digits(data, stop - 2, stop, 2) if length > 3 else 0
    if not (0 <= hours <= 23 and 0 <= minutes <= 59):
        return np.nan
    return (hours * 3600.0 + minutes * 60.0) * (1 if data[at] == _PLUS else -1)


@kernel
def iso_seconds(data: Array, start: int, stop: int, keep_offset: bool) -> float:
    if stop - start < 10 or data[start + 4] != _DASH or data[start + 7] != _DASH:
        return np.nan
    year, month = _digits(data, start, stop, 4), _digits(data, start + 5, stop, 2)
    day, hour, minute, second, at = _digits(data, start + 8, stop, 2), 0, 0, 0, start + 10
    if at < stop and data[at] | 32 in (_T, _SPACE):
        hour, at = _digits(data, at + 1, stop, 2), at + 3
        if at < stop and data[at] == _COLON:
            minute, at = _digits(data, at + 1, stop, 2), at + 3
        if at < stop and data[at] == _COLON:
            second, at = _digits(data, at + 1, stop, 2), at + 3
        if at < stop and data[at] == _POINT:
            at += 1
            while _digits(data, at, stop, 1) >= 0:
                at += 1
    if at > stop:
        return np.nan
    offset = _zone_seconds(data, at, stop)
    kept = (offset / 60 + _OFFSET_STEPS / 2) / _OFFSET_STEPS if keep_offset else 0.0
    return _civil_seconds(year, month, day, hour, minute, second) - offset + kept


@kernel
def clock_seconds(seconds: float) -> float:
    """As the clock showed them where the time was written, if its offset was kept."""
    whole = np.floor(seconds)
    return float(whole + 60 * ((seconds - whole) * _OFFSET_STEPS - _OFFSET_STEPS / 2) if whole != seconds else seconds)


@kernel
def number_seconds(number: float, time_format: int) -> float:
    """Epoch units are told apart by size: 10^11 is the year 5138 in seconds, and 1973 in milliseconds."""
    if time_format == EPOCH or time_format == ELAPSED:
        too_small = time_format == EPOCH and 0 < abs(number) < 1e8  # more likely 20240131, or a spreadsheet's day count
        if too_small or not abs(number) < 1e20:
            return np.nan
        while abs(number) >= 1e11:
            number /= 1000
        return float(np.floor(number)) if number < 1e10 else np.nan  # past 2286 it is rather 20240131120000
    if time_format == YYYYMMDD and 1e16 <= number < 1e17:  # with milliseconds, which a float holds to within two
        number = np.floor((number + 4) / 1000)
    if not 0 <= number < (1e8 if time_format == YYMMDDHH else 1e14) or number != np.floor(number):
        return np.nan
    digits = int(number)
    if time_format == YYYYMMDD:
        while 0 < digits < 10**12:  # hours, minutes and seconds may follow
            digits *= 100
        day, clock = digits // 10**6, digits % 10**6
        if not 1900 <= day // 10**4 <= 2200:
            return np.nan
        return _civil_seconds(
            day // 10**4, day // 100 % 100, day % 100, clock // 10**4, clock // 100 % 100, clock % 100
        )
    return _civil_seconds(2000 + digits // 10**6, digits // 10**4 % 100, digits // 100 % 100, digits % 100, 0, 0)
