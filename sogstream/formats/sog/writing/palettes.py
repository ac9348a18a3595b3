"""One palette from those of the parts: unused entries go, and nothing is clustered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sogstream.formats.sog import palette
from sogstream.formats.sog.tables import HARMONICS, Tables
from sogstream.formats.sog.writing.codebooks import nearest_codes
from sogstream.formats.sog.writing.columns import ByteCodes, choose_codebook
from sogstream.model.arrays import Array
from sogstream.model.fields import COEFFICIENTS

MOST_ENTRIES = {2: 65_536, 3: 262_144}  # by version


@dataclass(frozen=True, eq=False)
class Palette:
    """The harmonics of some rows. A label one past the last entry stands for zeros."""

    entries: Array  # (count, K, 3) bytes
    codebook: Array
    labels: Array  # uint32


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
    """For rows that have no harmonics."""
    entries = np.zeros((0, 0, 3), np.uint8)
    return Palette(entries, np.zeros(256, np.float32), np.zeros(count, np.uint32))


def join(palettes: Sequence[Palette], bands: int) -> Palette:
    """One palette for the rows of all, in order. Missing coefficients are exact zeros."""
    width = COEFFICIENTS[bands]
    filled = [one for one in palettes if len(one.entries)]
    uses = [np.bincount(one.labels, minlength=len(one.entries) + 1) for one in filled]
    summaries = [
        _codes(one).summary(np.repeat(n[:-1], one.entries.shape[1]))
        for one, n in zip(filled, uses, strict=True)
    ]
    has_zero_rows = len(filled) < len(palettes) or any(n[-1] for n in uses)
    is_padded = any(one.entries.shape[1] < width for one in filled)
    codebook = np.zeros(256, np.float32)
    if filled:
        # One part's labels past the count stay so, since a zero might push out one of its values.
        with_zero = is_padded or (has_zero_rows and len(palettes) > 1)
        codebook = choose_codebook(summaries, with_zero=with_zero)

    starts = np.cumsum([0, *(len(one.entries) for one in palettes)])
    count, zero = starts[-1], nearest_codes(codebook, np.zeros(1, np.float32))[0]
    add_zeros = has_zero_rows and codebook[zero].view(np.uint32) == 0
    entries, labels = np.full((count + add_zeros, width, 3), zero, np.uint8), []
    for one, start in zip(palettes, starts, strict=False):
        size, kept, _ = one.entries.shape
        recoded = _codes(one).encode(codebook).reshape(one.entries.shape)
        entries[start : start + size, :kept] = recoded
        labels.append(np.append(start + np.arange(size), count).astype(np.uint32).take(one.labels))
    joined = Palette(entries, codebook, np.concatenate(labels))
    return _without_repeats(joined) if len(palettes) > 1 else joined


def _codes(one: Palette) -> ByteCodes:
    return ByteCodes("shN", one.entries.reshape(-1, 3), np.tile(one.codebook, (3, 1)))


def _without_repeats(joined: Palette) -> Palette:
    """Selections of one scene bring the same entries."""
    rows = joined.entries.reshape(len(joined.entries), -1)
    whole_rows = rows.view(f"V{rows.shape[1]}")[:, 0]
    _, firsts, places = np.unique(whole_rows, return_index=True, return_inverse=True)
    kept = np.sort(firsts)
    renumbered = np.searchsorted(kept, firsts).astype(np.uint32).take(places)
    return Palette(joined.entries[kept], joined.codebook, renumbered.take(joined.labels))
