"""One spelling of a value: its bytes to a 64-bit fingerprint, or to a number.

Versions store these fingerprints, so any change here is a change of the version format.
"""

import numpy as np
from numpy import uint64

from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, load_word
from clickrate.kernels.hashing import mix, salted

# What `scan_decimal` found. "007", "+7" and "68e12345" are numbers only where a number is expected.
NOT_A_NUMBER, DECIMAL, LOOSE_NUMBER = range(3)
_ZERO, _ONE, _TEN = uint64(0), uint64(1), uint64(10)
_ALL_BITS = uint64(2**64 - 1)
_MANTISSA_FULL = uint64(10**18)  # from here on a mantissa has 19 digits, and another could overflow
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # all exact
_LOWER_CASE = uint64(0x2020202020)
_TRUE, _FALSE, _INF = (uint64(int.from_bytes(word, "little")) for word in (b"true", b"false", b"inf"))
_PLUS, _MINUS, _POINT, _DIGIT_ZERO, _LETTER_E = b"+-.0e"


@inlined
def trim(data: Array, start: int, stop: int) -> tuple[int, int]:
    while start < stop and data[uint64(start)] <= 32:
        start += 1
    while start < stop and data[uint64(stop - 1)] <= 32:
        stop -= 1
    return start, stop


@inlined
def _short_word(data: Array, start: int, stop: int) -> Word:
    """Of one to eight bytes."""
    if start + 8 <= len(data):
        return load_word(data, start) & (_ALL_BITS >> uint64(64 - 8 * (stop - start)))
    word = _ZERO
    for at in range(start, stop):
        word |= uint64(data[at]) << uint64(8 * (at - start))
    return word


@inlined
def short_count(data: Array, start: int, stop: int) -> int:
    """The value of one to eight digits, else -1. Most numbers are such, and a loop would mispredict their length."""
    if stop - start > 8:
        return -1
    digits = (_short_word(data, start, stop) ^ uint64(0x3030303030303030)) << uint64(64 - 8 * (stop - start))
    if ((digits + uint64(0x7676767676767676)) | digits) & uint64(0x8080808080808080):
        return -1
    pairs = (digits * _TEN + (digits >> uint64(8))) & uint64(0x00FF00FF00FF00FF)
    fours = (pairs * uint64(100) + (pairs >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    return as_int((fours * uint64(10_000) + (fours >> uint64(32))) & uint64(0xFFFFFFFF))


@inlined
def _folded_word(data: Array, start: int, stop: int) -> Word:
    """Text of three to five letters in lower case, else 0."""
    length = stop - start
    if not 3 <= length <= 5:
        return _ZERO
    return _short_word(data, start, stop) | (_LOWER_CASE >> uint64(8 * (5 - length)))


@inlined
def _spill(spill: Word, position: int, digit: Word) -> Word:
    """Take in a digit that the mantissa has no room for. Zeros leave no trace, so trailing ones do not count."""
    return salted(spill + digit, position) if digit else spill


@kernel
def scan_decimal(data: Array, start: int, stop: int) -> tuple[int, bool, Word, int, Word]:
    """(form, negative, mantissa, exponent, spill): 19 significant digits, and a hash of any further ones."""
    at, form = start, DECIMAL
    negative = data[at] == _MINUS
    if negative or data[at] == _PLUS:
        form = DECIMAL if negative else LOOSE_NUMBER
        at += 1
    if at + 1 < stop and data[at] == _DIGIT_ZERO and 0 <= data[at + 1] - _DIGIT_ZERO <= 9:
        form = LOOSE_NUMBER
    mantissa, spill, exponent, digits, spilled, after_point = _ZERO, _ZERO, 0, 0, 0, 0
    while at < stop:
        digit = uint64(data[at] - _DIGIT_ZERO)
        if digit < _TEN:
            digits += 1
            if mantissa < _MANTISSA_FULL:
                mantissa = mantissa * _TEN + digit
                exponent -= after_point
            else:
                spill = _spill(spill, spilled, digit)
                spilled += 1
                exponent += 1 - after_point
        elif data[at] == _POINT and not after_point:
            after_point = 1
        else:
            break
        at += 1
    if digits and at + 1 < stop and data[at] | 32 == _LETTER_E:
        sign = data[at + 1]
        signed = sign == _PLUS or sign == _MINUS
        if not signed and not after_point:
            form = LOOSE_NUMBER
        at += 1 + signed
        if not 0 < stop - at <= 4:
            return NOT_A_NUMBER, negative, mantissa, exponent, spill
        power = 0
        while at < stop and 0 <= data[at] - _DIGIT_ZERO <= 9:
            power = power * 10 + data[at] - _DIGIT_ZERO
            at += 1
        exponent += -power if sign == _MINUS else power
    return (form if digits and at == stop else NOT_A_NUMBER), negative, mantissa, exponent, spill


@inlined
def _decimal_fingerprint(negative: bool, mantissa: Word, exponent: int, spill: Word) -> Word:
    if mantissa == _ZERO:
        negative, exponent = False, 0
    while mantissa != _ZERO and mantissa % _TEN == _ZERO:
        mantissa //= _TEN
        exponent += 1
    return salted(mix(mantissa) ^ spill, 2 * exponent + negative)


@inlined
def integer_fingerprint(negative: bool, magnitude: Word) -> Word:
    if magnitude // _TEN >= _MANTISSA_FULL:
        return _decimal_fingerprint(negative, magnitude // _TEN, 1, _spill(_ZERO, 0, magnitude % _TEN))
    return _decimal_fingerprint(negative, magnitude, 0, _ZERO)


@inlined
def boolean_fingerprint(value: bool) -> Word:
    return mix(_TRUE if value else _FALSE)


@inlined
def bytes_fingerprint(data: Array, start: int, stop: int, case_bits: Word) -> Word:
    fingerprint = uint64(stop - start) * uint64(0xD6E8FEB86659FD93)
    while stop - start >= 8:
        fingerprint = mix(fingerprint ^ (load_word(data, start) | case_bits))
        start += 8
    return mix(fingerprint ^ (_short_word(data, start, stop) | case_bits)) if start < stop else fingerprint


@inlined
def _plainly_text(data: Array, start: int, stop: int) -> bool:
    """A letter among the first seven bytes, and no sign or point among eight: most ids, told without a loop."""
    if stop - start < 8:
        return False
    word, letter_bits = load_word(data, start), uint64(0x4040404040404040)
    has_letter = word & (letter_bits >> uint64(8)) != _ZERO
    return bool(has_letter and (word | (word << uint64(2))) & letter_bits == letter_bits)


@inlined
def text_fingerprint(data: Array, start: int, stop: int) -> Word:
    """Of trimmed, non-empty text."""
    if not _plainly_text(data, start, stop):
        if data[start] <= _DIGIT_ZERO + 9:
            form, negative, mantissa, exponent, spill = scan_decimal(data, start, stop)
            if form == DECIMAL:
                return _decimal_fingerprint(negative, mantissa, exponent, spill)
        else:
            word = _folded_word(data, start, stop)
            if word == _TRUE or word == _FALSE:
                return boolean_fingerprint(word == _TRUE)
    return bytes_fingerprint(data, start, stop, _ZERO)


@inlined
def text_number(data: Array, start: int, stop: int) -> float:
    """Of trimmed, non-empty text; NaN where it is no number."""
    form, negative, mantissa, exponent, _ = scan_decimal(data, start, stop)
    if form == NOT_A_NUMBER:
        word = _folded_word(data, start + negative, stop)
        if word == _INF:
            return -np.inf if negative else np.inf
        return np.nan if negative or (word != _TRUE and word != _FALSE) else np.float64(word == _TRUE)
    if mantissa == _ZERO:
        return 0.0
    while exponent < 0 and mantissa % _TEN == _ZERO:
        mantissa //= _TEN
        exponent += 1
    scale = _POWERS_OF_TEN[abs(exponent)] if abs(exponent) < len(_POWERS_OF_TEN) else 10.0 ** np.float64(abs(exponent))
    value: float = np.float64(mantissa) * scale if exponent >= 0 else np.float64(mantissa) / scale
    return -value if negative else value
