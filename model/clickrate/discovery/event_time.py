"""Which of several columns of times says when a row happened."""

import numpy as np

from clickrate.kernels.compiling import Array


def likeness_to_event_time(seconds: Array) -> tuple[bool, bool, float]:
    """Beside a sign-up date or a campaign's end, it is the one that the file is sorted by, or that spans least."""
    steps, (early, late) = np.diff(seconds), np.nanquantile(seconds, [0.05, 0.95])
    return bool(late > early), bool(min((steps < 0).mean(), (steps > 0).mean()) < 0.01), float(early - late)
