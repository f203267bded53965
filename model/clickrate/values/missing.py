"""The ways of writing "no value"."""

# In a field of numbers or times, in any case. A category may really be called None or NA.
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "-", "--", "?")
# What the missing values of NumPy, pandas and Decimal print as.
PRINTED_NULLS = ("nan", "NaN", "NaT", "<NA>")
# Unquoted in a printed list, in any case.
NULL_MEMBERS = ("nan", "null", "none")
