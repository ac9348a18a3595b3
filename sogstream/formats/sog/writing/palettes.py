"""A palette as SOG holds it: from the parts' own, from repeated floats, or from clusters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sogstream.formats.sog import palette
from sogstream.formats.sog.tables import HARMONICS, Tables
from sogstream.formats.sog.writing.codebooks import CODES, Histogram, fit_codebook, nearest_codes
from sogstream.formats.sog.writing.columns import ByteCodes, choose_codebook
from sogstream.model.arrays import Array
from sogstream.model.fields import COEFFICIENTS
from sogstream.ops.clustering.harmonics import Clusters
from sogstream.ops.clustering.repeats import Distinct, distinct

MOST_ENTRIES = {2: 65_536, 3: 262_144}  # by version
_HISTOGRAM_ENTRIES = 2**14  # at a time


@dataclass(frozen=True, eq=False)
class Palette:
    """The harmonics of some rows. A label one past the last entry stands for zeros."""

    entries: Array  # (count, K, 3) bytes
    codebook: Array
    labels: Array  # uint32

    @property
    def size(self) -> int:
        """How many entries the labels need room for."""
        return max(len(self.entries), int(self.labels.max()) + 1)

    def reordered(self, order: Array | None = None) -> Palette:
        """With entries in the order of their first use, in which labels compress best."""
        labels, count = self.labels if order is None else self.labels.take(order), len(self.entries)
        firsts = np.full(count + 1, len(labels), np.uint32)
        np.minimum.at(firsts, labels, np.arange(len(labels), dtype=np.uint32))
        by_use = np.argsort(firsts[:-1], kind="stable")
        renumbered = np.append(np.argsort(by_use), count).astype(np.uint32)
        return Palette(self.entries.take(by_use, axis=0), self.codebook, renumbered[labels])


def used_palette(texels: Array, centroids: Array, tables: Tables, bands: int) -> Palette:
    """The entries that these label texels use, cut to at most so many bands."""
    rows = palette.palette_rows(texels, tables, len(centroids))
    used = np.bincount(rows, minlength=len(centroids) + 2)[:-1] > 0
    entries = centroids[used[:-1], : COEFFICIENTS[bands]]
    if used[-1]:  # labels whose rows are past the image, which read as code 0
        entries = np.concatenate([entries, np.zeros((1, *entries.shape[1:]), np.uint8)])
    renumbered = np.append(np.cumsum(used) - 1, len(entries)).astype(np.uint32)
    return Palette(entries, tables.by_byte[HARMONICS], renumbered.take(rows))


def no_palette(count: int) -> Palette:
    """An empty palette, for rows that have no harmonics."""
    entries = np.zeros((0, 0, 3), np.uint8)
    return Palette(entries, np.zeros(256, np.float32), np.zeros(count, np.uint32))


def join(palettes: Sequence[Palette], bands: int) -> Palette:
    """One palette for the rows of all these, in order. Missing coefficients are exact zeros."""
    width = COEFFICIENTS[bands]
    filled = [part for part in palettes if len(part.entries)]
    uses = [np.bincount(part.labels, minlength=len(part.entries) + 1) for part in filled]
    summaries = [
        _codes(part).summary(np.repeat(n[:-1], part.entries.shape[1]))
        for part, n in zip(filled, uses, strict=True)
    ]
    has_zero_rows = len(filled) < len(palettes) or any(n[-1] for n in uses)
    is_padded = any(part.entries.shape[1] < width for part in filled)
    codebook = np.zeros(256, np.float32)
    if filled:
        # A lone part keeps its labels past the count: a zero might displace a codebook value.
        with_zero = is_padded or (has_zero_rows and len(palettes) > 1)
        codebook = choose_codebook(summaries, with_zero=with_zero)

    starts = np.cumsum([0, *(len(part.entries) for part in palettes)])
    count, zero = starts[-1], nearest_codes(codebook, np.zeros(1, np.float32))[0]
    add_zeros = has_zero_rows and codebook[zero].view(np.uint32) == 0
    entries, labels = np.full((count + add_zeros, width, 3), zero, np.uint8), []
    for part, start in zip(palettes, starts, strict=False):
        size, kept, _ = part.entries.shape
        recoded = _codes(part).encode(codebook).reshape(part.entries.shape)
        entries[start : start + size, :kept] = recoded
        labels.append(np.append(start + np.arange(size), count).astype(np.uint32).take(part.labels))
    joined = Palette(entries, codebook, np.concatenate(labels))
    return _without_repeats(joined) if len(palettes) > 1 else joined


def of_repeats(found: Distinct, *, exactly: bool) -> Palette | None:
    """An entry for each distinct row. With `exactly`, only if a codebook can hold their values."""
    entries, labels = found
    is_zero = ~entries.reshape(len(entries), -1).view(np.uint32).any(axis=1)
    if is_zero.all():
        return join([no_palette(len(labels))], COEFFICIENTS.index(entries.shape[1]))
    histogram = _histogram(entries[~is_zero])
    if exactly and len(histogram.values) > CODES:
        return None
    # A row of zeros must not push out one of 256 values: a label past the count stands for it.
    with_zero = len(histogram.values) != CODES and not entries.all()
    codebook = fit_codebook(histogram, with_zero=with_zero)
    if is_zero.any() and codebook.all():
        entries = entries[~is_zero]
        labels = np.where(is_zero, len(entries), (~is_zero).cumsum() - 1).astype(np.uint32)[labels]
    return Palette(nearest_codes(codebook, entries), codebook, labels)


def of_clusters(clusters: Clusters) -> Palette:
    """Entries are rounded to steps that vanish beside the clustering's own error.

    Fewer values make a smaller image, which is worth more the larger that image's share is.
    """
    entries, labels, error = clusters
    step = 1.2 * error * math.sqrt(len(entries) / len(labels))
    if step > 1e-9:
        entries = np.rint(entries / step) * step + 0  # adding zero turns -0 into 0
    codebook = fit_codebook(_histogram(entries), with_zero=not entries.all())
    return _without_repeats(Palette(nearest_codes(codebook, entries), codebook, labels)).reordered()


def _histogram(entries: Array) -> Histogram:
    starts = range(0, len(entries), _HISTOGRAM_ENTRIES)
    return Histogram.merged([Histogram.of(entries[at : at + _HISTOGRAM_ENTRIES]) for at in starts])


def _codes(one: Palette) -> ByteCodes:
    return ByteCodes("shN", one.entries.reshape(-1, 3), np.tile(one.codebook, (3, 1)))


def _without_repeats(whole: Palette) -> Palette:
    """Selections of one scene bring the same entries, and rounding can make entries equal."""
    entries, renumbered = distinct(whole.entries)
    return Palette(entries, whole.codebook, renumbered.take(whole.labels))
