"""Which examples a job validates on, if it is given no file for that."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_MIN_HELD_OUT = 2
_MAX_HELD_OUT = 500  # More would cost the model more than it adds to the choice of an epoch.


def held_out(examples: int) -> NDArray[np.bool_]:
    """Marks a tenth. It is drawn from all over, since files are often sorted by label or by source."""
    count = min(examples // 10, _MAX_HELD_OUT)
    is_held = np.zeros(examples, bool)
    if count >= _MIN_HELD_OUT:
        # RandomState's stream is frozen, so a run resumes on the same split under any numpy.
        is_held[np.random.RandomState(0).permutation(examples)[:count]] = True
    return is_held
