"""The palette of higher harmonics: a centroid image, and labels that point into it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from sogstream.formats.sog.tables import HARMONICS, Tables
from sogstream.model.arrays import STEP, Array, Rows, copy_channels, pick, take
from sogstream.model.buffers import Buffer, DerivedBuffer
from sogstream.model.decoders import Buffers, Decoder, Tally
from sogstream.model.fields import COEFFICIENTS


def centroid_codes(texels: Array, tables: Tables) -> Array:
    """The centroid image as (entries, K, 3) bytes."""
    coefficients = COEFFICIENTS[tables.sh_bands]
    entries = min(tables.palette_count, len(texels) // coefficients)
    return texels[: entries * coefficients].reshape(entries, coefficients, 3)


def palette_values(codes: Array, tables: Tables) -> Array:
    """Return the entries as floats, and two more: for labels past the image, and past the count."""
    codebook = tables.by_byte[HARMONICS]
    values = np.empty((len(codes) + 2, *codes.shape[1:]), np.float32)
    for start in range(0, len(codes), 2048):  # `take` widens its indices to 8 bytes each
        step = np.ascontiguousarray(codes[start : start + 2048])
        codebook.take(step, out=values[start : start + len(step)], mode="wrap")
    values[-2], values[-1] = codebook[0], 0
    return values


def labels(texels: Array, tables: Tables) -> Array:
    """Return the label in each contiguous texel. A packed store's texels have 2 or 3 bytes."""
    if texels.shape[1] == 2:
        return texels.view("<u2")[:, 0].astype(np.uint32)
    if texels.shape[1] == 3:
        texels = copy_channels(texels, np.zeros((len(texels), 4), np.uint8))
    return np.asarray(texels.view("<u4")[:, 0] & (0xFFFFFF if tables.version >= 3 else 0xFFFF))


def palette_rows(texels: Array, tables: Tables, entries: int) -> Array:
    """For each texel, its row of `palette_values`."""
    rows = labels(texels, tables)
    if rows.max(initial=0) < entries:
        return rows
    return np.where(rows < tables.palette_count, np.minimum(rows, entries), entries + 1)


# A function of a palette's entries, and the token that names it.
Step: TypeAlias = tuple[Callable[[Array], Array], str]


class Harmonics(Decoder):
    """Whole palette entries, by label. A function of the harmonics is applied to the entries."""

    def __init__(
        self,
        labels: Buffer,
        centroids: Buffer,
        tables: Tables,
        steps: tuple[Step, ...] = (),
        *,
        planar: bool = False,
    ) -> None:
        """`planar` entries are (3, K), as PLY has them."""
        label = "-".join(["planar-palette" if planar else "palette", *(name for _, name in steps)])
        make = partial(_entries, tables, steps, planar)
        entries = DerivedBuffer((label, *centroids.key[1:]), 4 * centroids.nbytes, centroids, make)
        self.needs = (entries, labels)
        self._labels, self._entries = labels.key, entries.key
        self._tables, self._steps = tables, steps
        coefficients = COEFFICIENTS[tables.sh_bands]
        self.shape = (3, coefficients) if planar else (coefficients, 3)

    def mapped(self, function: Callable[[Array], Array], token: str) -> Decoder:
        return Harmonics(*self._images(), self._tables, (*self._steps, (function, token)))

    def transposed(self) -> Decoder:
        return Harmonics(*self._images(), self._tables, self._steps, planar=True)

    def for_tally(self) -> Decoder:
        return self if self._steps else _HarmonicCounts(*self._images(), self._tables)

    def _images(self) -> tuple[Buffer, Buffer]:
        entries, labels = self.needs
        assert isinstance(entries, DerivedBuffer)
        return labels, entries.source

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        values = buffers[self._entries]
        entries = palette_rows(pick(buffers[self._labels], rows), self._tables, len(values) - 2)
        step = STEP if out.flags.c_contiguous else STEP // 8  # these rows are wide
        for start in range(0, len(out), step):
            take(values, entries[start : start + step], out[start : start + step])


def _entries(tables: Tables, steps: tuple[Step, ...], planar: bool, codes: Array) -> Array:
    if planar and not steps:  # bytes are quicker to transpose than floats
        return palette_values(codes.swapaxes(1, 2), tables)
    values = palette_values(codes, tables)
    for function, _ in steps:
        values = function(values)
    return np.ascontiguousarray(values.swapaxes(1, 2) if planar else values, np.float32)


class _HarmonicCounts(Harmonics):
    """For `tally` only: counts the centroids' codes, and never makes the palette's floats."""

    def __init__(self, labels: Buffer, centroids: Buffer, tables: Tables) -> None:
        super().__init__(labels, centroids, tables)
        self.needs, self._entries = (centroids, labels), centroids.key

    def tally(self, buffers: Buffers, rows: Rows) -> Iterator[Tally]:
        codes = buffers[self._entries]
        entries = palette_rows(pick(buffers[self._labels], rows), self._tables, len(codes))
        uses = np.bincount(entries, minlength=len(codes) + 2)
        weights = uses[:-2].astype(np.float64)
        values = np.append(self._tables.by_byte[HARMONICS], np.float32(0))
        for column in codes.reshape(len(codes), -1).T:
            counts = np.bincount(column, weights, minlength=257).astype(np.int64)
            counts[[0, -1]] += uses[-2:]
            yield values, counts
