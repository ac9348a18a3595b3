"""The decoders of the higher harmonics."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import islice

import numpy as np

from sogstream.sog import palette
from sogstream.sog.copying import STEP, Rows, pick, take
from sogstream.sog.decoders import Constant, Decoder, Images, Tally
from sogstream.sog.tables import COEFFICIENTS, HARMONICS, Array, Tables


class Harmonics(Decoder):
    """Whole palette entries, by label. `planar` ones are (3, K), as PLY has them."""

    def __init__(
        self, labels: Hashable, entries: Hashable, tables: Tables, *, planar: bool = False
    ) -> None:
        self._labels, self._entries, self._tables = labels, entries, tables
        self.shape = (COEFFICIENTS[tables.sh_bands], 3)[:: -1 if planar else 1]

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        values = images[self._entries]
        entries = palette.palette_rows(
            pick(images[self._labels], rows), self._tables, len(values) - 2
        )
        step = STEP if out.flags.c_contiguous else STEP // 8  # these rows are wide
        for start in range(0, len(out), step):
            take(values, entries[start : start + step], out[start : start + step])


class HarmonicCounts(Harmonics):
    """Only tallies. Its entries are the centroids' codes, which it counts, and not floats."""

    def tally(self, images: Images, rows: Rows) -> Iterator[Tally]:
        codes = images[self._entries]
        entries = palette.palette_rows(pick(images[self._labels], rows), self._tables, len(codes))
        uses = np.bincount(entries, minlength=len(codes) + 2)
        weights = uses[:-2].astype(np.float64)
        values = np.append(self._tables.by_byte[HARMONICS], np.float32(0))
        for column in codes.reshape(len(codes), -1).T:
            counts = np.bincount(column, weights, minlength=257).astype(np.int64)
            counts[[0, -1]] += uses[-2:]
            yield values, counts


class Rebanded(Decoder):
    """The first `kept` coefficients of some harmonics, padded with zeros to `width`."""

    def __init__(self, harmonics: Decoder, kept: int, width: int, *, planar: bool) -> None:
        self._harmonics, self._kept, self._planar = harmonics, kept, planar
        self.shape = (3, width) if planar else (width, 3)

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        values = self._harmonics.evaluate(images, rows)
        if self._planar:
            out, values = out.swapaxes(1, 2), values.swapaxes(1, 2)
        out[:, : self._kept] = values[:, : self._kept]
        out[:, self._kept :] = 0

    def tally(self, images: Images, rows: Rows) -> Iterator[Tally]:
        yield from islice(self._harmonics.tally(images, rows), 3 * self._kept)
        yield from Constant(0, (self.shape[0] - self._kept, 3), self.dtype).tally(images, rows)
