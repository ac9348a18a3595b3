"""Each thread's own memory for the kernels' temporaries.

A cluster's workers hand freed memory straight back to the system, so allocating these anew for
every block would cost more than the arithmetic.
"""

import math
import threading

import numpy as np
from numpy.typing import DTypeLike

from sogstream.format.tables import Array

STEP = 65_536  # rows at a time: more would leave the cache, fewer would fight for the GIL

_held = threading.local()


def scratch(purpose: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that is good until this thread next asks for one of that purpose."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if len(getattr(_held, purpose, ())) < size or not size:
        setattr(_held, purpose, np.empty(size, np.uint8))
    return np.ndarray(shape, dtype, getattr(_held, purpose))
