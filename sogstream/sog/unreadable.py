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
    section = _empty_section(field, tables)
    return Unreadable(empty_codebook(name, section), decoder.shape) if section else decoder


def check_is_readable(field: str, tables: Tables, name: str) -> None:
    """For a writer that copies a field's codes, and so never calls its decoder."""
    if section := _empty_section(field, tables):
        raise FormatError(empty_codebook(name, section))


def _empty_section(field: str, tables: Tables) -> str | None:
    section, rows = _CODEBOOKS.get(field, (None, 0))
    return section if section and np.isnan(tables.by_byte[rows]).all() else None
