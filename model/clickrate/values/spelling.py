"""One spelling of a value: its bytes to a 64-bit fingerprint, or to a number.

Versions store these fingerprints, so a change here needs new readings (schema.py).
"""

import numpy as np
from numpy import uint64

from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, load_word
from clickrate.kernels.hashing import mix, salted
from clickrate.values.missing import NULL_MEMBERS

# What `scan_decimal` found. "007", "+7" and "68e12345" are numbers only where a number is expected.
NOT_A_NUMBER, DECIMAL, LOOSE_NUMBER = range(3)
_ZERO, _ONE, _TEN = uint64(0), uint64(1), uint64(10)
_ALL_BITS = uint64(2**64 - 1)
_MANTISSA_FULL = uint64(10**18)  # from here on a mantissa has 19 digits, and another could overflow
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # all exact
_LOWER_CASE = uint64(0x2020202020)
_TRUE, _FALSE, _INF = (uint64(int.from_bytes(word, "little")) for word in (b"true", b"false", b"inf"))
_NULL_WORDS = tuple(uint64(int.from_bytes(word.encode(), "little")) for word in NULL_MEMBERS)
_LENGTH_SALT = uint64(0xD6E8FEB86659FD93)
_HIGH_BITS, _FROM_A, _PAST_Z = (uint64(0x0101010101010101 * byte) for byte in (0x80, 0x80 - 65, 0x80 - 91))
# By code point. Unicode has not changed the case of any of these since its version 7.
_LOWER_LETTERS = np.array(
    [ord(low) if len((low := chr(code).lower()).encode()) == 2 and len(low) == 1 else code for code in range(0x800)],
    np.uint16,
)
VARIANT_BITS = 12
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
    fingerprint = uint64(stop - start) * _LENGTH_SALT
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
def _variant(difference: Word) -> Word:
    """Of VARIANT_BITS, and 0 only for no difference."""
    return _ONE + (mix(difference) >> uint64(32)) % uint64(2**VARIANT_BITS - 1) if difference else _ZERO


@inlined
def _trailing_zeros(data: Array, start: int, stop: int) -> Word:
    """Those that tell 10.10 from 10.1. A whole number has none: 7.0 is what a float makes of the id 7."""
    end = stop
    while end > start and data[end - 1] == _DIGIT_ZERO:
        end -= 1
    at = end - 1
    while at >= start and 0 <= data[at] - _DIGIT_ZERO <= 9:
        at -= 1
    return uint64(stop - end) if start <= at < end - 1 and data[at] == _POINT else _ZERO


@kernel
def _lowered_slowly(data: Array, start: int, stop: int) -> tuple[Word, Word]:
    """As `_lowered`, with the letters that UTF-8 writes in two bytes: Latin, Greek, Cyrillic and Armenian."""
    fingerprint, capitals, word, pending = uint64(stop - start) * _LENGTH_SALT, _ZERO, _ZERO, 0
    for at in range(start, stop):
        byte = as_int(data[at])
        if pending:
            byte, pending = pending, 0
        elif 0xC2 <= byte <= 0xDF and at + 1 < stop and data[at + 1] >> 6 == 2:
            lower = as_int(_LOWER_LETTERS[(byte & 31) << 6 | data[at + 1] & 63])
            byte, pending = 0xC0 | lower >> 6, 0x80 | lower & 63
        elif 0 <= byte - 65 < 26:
            byte |= 32
        capitals = salted(capitals, at - start) if byte != data[at] else capitals
        word |= uint64(byte) << uint64(8 * ((at - start) % 8))
        if (at - start) % 8 == 7 or at == stop - 1:
            fingerprint, word = mix(fingerprint ^ word), _ZERO
    return fingerprint, capitals


@inlined
def _lowered(data: Array, start: int, stop: int) -> tuple[Word, Word]:
    """(the `bytes_fingerprint` of the text in lower case, a hash of where its capitals stand or 0)"""
    fingerprint, capitals, all_bits = uint64(stop - start) * _LENGTH_SALT, _ZERO, _ZERO
    for at in range(start, stop, 8):
        word = load_word(data, at) if at + 8 <= stop else _short_word(data, at, stop)
        upper = (word + _FROM_A) & ~(word + _PAST_Z) & _HIGH_BITS  # the high bit of each byte from A to Z
        fingerprint, capitals = (
            mix(fingerprint ^ (word | upper >> uint64(2))),
            capitals * _LENGTH_SALT + (upper >> uint64(7)),
        )
        all_bits |= word
    return _lowered_slowly(data, start, stop) if all_bits & _HIGH_BITS else (fingerprint, capitals)


@inlined
def _plain_form(data: Array, start: int, stop: int, lowered: bool) -> tuple[Word, Word]:
    """(the fingerprint of the plainest spelling, how this one differs from it or 0)"""
    if not _plainly_text(data, start, stop):
        if data[start] <= _DIGIT_ZERO + 9:
            form, negative, mantissa, exponent, spill = scan_decimal(data, start, stop)
            if form == DECIMAL:
                zeros = _trailing_zeros(data, start, stop) if exponent < 0 and lowered else _ZERO
                return _decimal_fingerprint(negative, mantissa, exponent, spill), zeros
        else:
            word = _folded_word(data, start, stop)
            if word == _TRUE or word == _FALSE:
                return boolean_fingerprint(word == _TRUE), _ZERO
    return _lowered(data, start, stop) if lowered else (bytes_fingerprint(data, start, stop, _ZERO), _ZERO)


@inlined
def text_fingerprint(data: Array, start: int, stop: int, with_variants: bool) -> Word:
    """Of trimmed, non-empty text.

    `with_variants`, spellings that differ only by case or by trailing zeros differ only in the low VARIANT_BITS, and
    the vocabulary decides whether they match. Without, case always counts, and trailing zeros never.
    """
    fingerprint, difference = _plain_form(data, start, stop, with_variants)
    return fingerprint ^ _variant(difference)


@kernel
def word_fingerprint(data: Array, start: int, stop: int) -> Word:
    return _plain_form(data, start, stop, True)[0]


@inlined
def is_null_word(data: Array, start: int, stop: int) -> bool:
    return _folded_word(data, start, stop) in _NULL_WORDS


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
