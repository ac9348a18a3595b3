"""A field whose codebook holds no number is an error when it is read. The other fields read."""

import numpy as np

from sogstream.errors import FormatError
from sogstream.sog.copying import Rows
from sogstream.sog.decoders import Decoder, Images
from sogstream.sog.tables import HARMONICS, LOG_SCALES, SH0, Array, Tables, empty_codebook

# Each field's section of the JSON, and its rows of `Tables.by_byte`.
_CODEBOOKS: dict[str, tuple[str, slice | int]] = {
    "log_scales": ("scales", LOG_SCALES),
    "sh0": ("sh0", SH0),
    "shN": ("shN", HARMONICS),
}


class Unreadable(Decoder):
    def __init__(self, message: str, shape: tuple[int, ...]) -> None:
        self._message, self.shape = message, shape

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        raise FormatError(self._message)


def guarded(decoder: Decoder, field: str, tables: Tables, name: str) -> Decoder:
    """This decoder of a stored field of the part called `name`, or one that raises in its place."""
    if field in _CODEBOOKS:
        section, rows = _CODEBOOKS[field]
        if np.isnan(tables.by_byte[rows]).all():
            return Unreadable(empty_codebook(name, section), decoder.shape)
    return decoder
