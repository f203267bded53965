"""Lengths of time as flags spell them: 30s, 10m, 1h30m, 7d."""

import re

from clickrate.errors import OptionError, quoted

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "ms": 0.001, "m": 60, "s": 1}
_PART = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)}) ?")


def seconds_of(text: str, flag: str) -> float:
    if re.fullmatch(f"({_PART.pattern})+", text.strip()) and (
        seconds := sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    ):
        return seconds
    raise OptionError(
        f"{flag}: expected a length of time above zero with its unit, such as 30s, 10m, 2h or 1d, got {quoted(text)}"
    )


def in_words(seconds: float) -> str:
    """To three digits, in a spelling that `seconds_of` reads."""
    unit = next((unit for unit in "dhm" if abs(seconds) >= 2 * _UNITS[unit] or abs(seconds) == _UNITS[unit]), "s")
    count = seconds / _UNITS[unit]
    return f"{count:.3g}{unit}" if abs(count) < 100 else f"{count:.0f}{unit}"
