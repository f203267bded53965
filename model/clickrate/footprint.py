"""How many rows go through the network at once. A row's memory grows with the square of the number of fields."""

from collections.abc import Mapping
from typing import Any

_SCORING_BYTES = 2**27


def row_bytes(fields: int, options: Mapping[str, Any]) -> int:
    """About what one row's values take on their way through the layers of nn/, with these training options."""
    width, units, pairs = options["embedding_dim"], options["hidden_units"], fields * (fields - 1) // 2
    products = {
        "inner": fields**2 + pairs,
        "factorized": 2 * width * options["rank"] * units[0],
        "outer": width**2,
        "kernel": pairs * (4 * width + 1),
        "pin": pairs * (6 * width + 36),
        "none": 0,
    }
    floats: int = 4 * fields * width + sum(products[name] for name in options["product"].split("+")) + 3 * sum(units)
    return 4 * floats


def rows_at_once(bytes_a_row: int, most: int) -> int:
    """For scoring: `most`, or fewer where they are wide."""
    return max(min(most, _SCORING_BYTES // bytes_a_row), 1)
