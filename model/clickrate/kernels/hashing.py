"""Versions store what these give, so any change here is a change of the version format."""

from numpy import uint64

from clickrate.kernels.compiling import Word, inlined

ODD = uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads a number over a whole word


@inlined
def mix(word: Word) -> Word:
    """The SplitMix64 finaliser."""
    word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
    return word ^ (word >> uint64(31))


@inlined
def salted(fingerprint: Word, salt: int) -> Word:
    return mix(fingerprint + uint64(salt + 1) * uint64(0x9E3779B97F4A7C15))
