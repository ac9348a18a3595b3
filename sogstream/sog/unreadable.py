"""A field whose codebook holds no number is an error when it is read. The other fields read."""

import numpy as np

from sogstream.errors import FormatError
from sogstream.sog.copying import Rows
from sogstream.sog.fields import SHN_FORMS
from sogstream.sog.kernels import Arrays, Kernel
from sogstream.sog.tables import HARMONICS, LOG_SCALES, SH0, Array, Tables, empty_codebook

# Each field's section of the JSON, and its rows of `Tables.by_byte`.
_CODEBOOKS: dict[str, tuple[str, slice | int]] = {
    "log_scales": ("scales", LOG_SCALES),
    "sh0": ("sh0", SH0),
    **dict.fromkeys(SHN_FORMS, ("shN", HARMONICS)),
}


class Unreadable(Kernel):
    def __init__(self, message: str, shape: tuple[int, ...]) -> None:
        self._message, self.shape = message, shape

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        raise FormatError(self._message)


def guarded(kernel: Kernel, field: str, tables: Tables, name: str) -> Kernel:
    """This kernel of a stored field of the part called `name`, or one that raises in its place."""
    if field in _CODEBOOKS:
        section, rows = _CODEBOOKS[field]
        if np.isnan(tables.by_byte[rows]).all():
            return Unreadable(empty_codebook(name, section), kernel.shape)
    return kernel
