"""The kernels of the higher harmonics."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from sogstream.sog import palette
from sogstream.sog.copying import STEP, Rows, pick, take
from sogstream.sog.kernels import Arrays, Constant, Kernel, Tally
from sogstream.sog.tables import COEFFICIENTS, HARMONICS, Array, Tables


class Harmonics(Kernel):
    """Whole palette entries, by label. `planar` ones are (3, K), as PLY has them."""

    def __init__(self, tables: Tables, *, planar: bool = False) -> None:
        self._tables = tables
        self.shape = (COEFFICIENTS[tables.sh_bands], 3)[:: -1 if planar else 1]

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        values = arrays["palette"]
        entries = palette.palette_rows(pick(arrays["labels"], rows), self._tables, len(values) - 2)
        step = STEP if out.flags.c_contiguous else STEP // 8  # these rows are wide
        for start in range(0, len(out), step):
            take(values, entries[start : start + step], out[start : start + step])


class HarmonicCounts(Harmonics):
    """Only tallies: it counts the centroids' codes, so its recipe has no palette of floats."""

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        codes = arrays["centroids"]
        entries = palette.palette_rows(pick(arrays["labels"], rows), self._tables, len(codes))
        uses = np.bincount(entries, minlength=len(codes) + 2)
        weights = uses[:-2].astype(np.float64)
        values = np.append(self._tables.by_byte[HARMONICS], np.float32(0))
        for column in codes.reshape(len(codes), -1).T:
            counts = np.bincount(column, weights, minlength=257).astype(np.int64)
            counts[[0, -1]] += uses[-2:]
            yield values, counts


class Rebanded(Kernel):
    """The first `kept` coefficients of some harmonics, padded with zeros to `width`."""

    def __init__(self, harmonics: Kernel, kept: int, width: int, *, planar: bool) -> None:
        self._harmonics, self._kept, self._planar = harmonics, kept, planar
        self.shape = (3, width) if planar else (width, 3)

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        values = self._harmonics.evaluate(arrays, rows)
        if self._planar:
            out, values = out.swapaxes(1, 2), values.swapaxes(1, 2)
        out[:, : self._kept] = values[:, : self._kept]
        out[:, self._kept :] = 0

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        yield from islice(self._harmonics.tally(arrays, rows), 3 * self._kept)
        yield from Constant(0, (self.shape[0] - self._kept, 3), self.dtype).tally(arrays, rows)


class Entries(Kernel):
    """A whole palette as one row: its first coefficients, padded with zeros to `shape`."""

    dtype = "uint8"

    def __init__(self, kept: int, shape: tuple[int, ...]) -> None:
        self._kept, self.shape = kept, shape

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        codes = arrays["centroids"]
        out[...] = 0
        out[:, : len(codes), : self._kept] = codes[:, : self._kept]
