"""One field of some rows, as codes with their table or as floats, and how it is written.

Writing a field takes three steps. Each run of rows gives a small summary. The summaries together
give the output's table. Then each run becomes texels of that table.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sogstream.formats.sog import tables
from sogstream.formats.sog.decoders import (
    FIRST_TAG,
    exponential_map,
    smallest_three_codes,
    smallest_three_table,
)
from sogstream.formats.sog.tables import Tables
from sogstream.formats.sog.writing.codebooks import (
    Histogram,
    fit_codebook,
    fit_scale_codebook,
    nearest_codes,
)
from sogstream.model.arrays import Array
from sogstream.ops.invalid import require_finite

# The images that hold each field's codes. The harmonics are a palette instead.
ROLES = {
    "means": ("means_low", "means_high"),
    "quats": ("quats",),
    "log_scales": ("scales",),
    "opacities": ("sh0",),
    "sh0": ("sh0",),
}


@dataclass(frozen=True, eq=False)
class Summary:
    histograms: list[Histogram]  # of the values; for centres, of each axis's two ends
    table: Array | None  # the codes' own table, if the output could use it as it is


class Column(Protocol):
    def encode(self, target: Any, /) -> Array:
        """The codes for a codebook, a position range or, of rotations, a version."""


def values_at(runs: Sequence[Any], rows: Array) -> Array:
    """The floats of some ascending rows, from a field's runs. Rotations cannot be asked for."""
    found, start = [], 0
    for run in runs:
        is_coded = isinstance(run, ByteCodes | CentreCodes)
        held = run.codes if is_coded else run.values
        first, stop = rows.searchsorted([start, start + len(held)])
        some = held[rows[first:stop] - start]
        found.append(np.take_along_axis(run.table.T, some, axis=0) if is_coded else some)
        start += len(held)
    return np.concatenate(found)


def of_texels(field: str, part: Tables, *texels: Array) -> ByteCodes | CentreCodes | RotationCodes:
    """From the rows of the field's `ROLES`."""
    match field:
        case "means":
            return CentreCodes(texels[1].astype(np.uint16) << 8 | texels[0], part.position_range)
        case "quats":
            return RotationCodes(texels[0], part.version)
        case "opacities":
            return ByteCodes(field, texels[0][:, 3:].copy(), part.by_byte[tables.OPACITY])
    rows = tables.SH0 if field == "sh0" else tables.LOG_SCALES
    return ByteCodes(field, texels[0][:, :3], part.by_byte[rows])


def of_floats(field: str, values: Array, version: int) -> ByteFloats | CentreFloats | RotationCodes:
    match field:
        case "means":
            return CentreFloats(values)
        case "quats":
            return RotationCodes(rotations(values, version), version)
        case "opacities":
            return OpacityFloats(values[:, None])
    return ByteFloats(values)


def shared_table(summaries: Sequence[Summary]) -> Array | None:
    first = summaries[0].table
    if first is None:
        return None
    same = all(
        summary.table is not None and summary.table.tobytes() == first.tobytes()
        for summary in summaries
    )
    return first if same else None


def choose_codebook(summaries: Sequence[Summary], *, with_zero: bool = False) -> Array:
    """The codebook that all runs share, or else one fitted to their values."""
    shared = shared_table(summaries)
    if shared is not None and (not with_zero or (shared.view(np.uint32) == 0).any()):
        return shared
    return fit_codebook(_merged(summaries), with_zero=with_zero)


def choose_scale_codebook(summaries: Sequence[Summary]) -> Array:
    """Where codebooks are joined, their values stay as close as they can."""
    has_codebooks = any(summary.table is not None for summary in summaries)
    return choose_codebook(summaries) if has_codebooks else fit_scale_codebook(_merged(summaries))


def _merged(summaries: Sequence[Summary]) -> Histogram:
    return Histogram.merged([part for summary in summaries for part in summary.histograms])


@dataclass(frozen=True, eq=False)
class ByteCodes:
    """Scales, colours, opacities or palette entries: a byte for each value."""

    field: str
    codes: Array  # (n, channels)
    table: Array  # (channels, 256)

    def summary(self, weights: Array | None = None) -> Summary:
        counts = np.array([np.bincount(codes, weights, 256) for codes in self.codes.T])
        require_finite(self.table[counts > 0], self.field)
        first = self.table[0]
        is_codebook = (
            self.table.tobytes() == first.tobytes() * len(self.table)
            and np.isfinite(first).all()
            and (first[:-1] <= first[1:]).all()
        )
        return Summary([Histogram.of(self.table, counts)], first if is_codebook else None)

    def encode(self, table: Array) -> Array:
        if self.table.tobytes() == table.tobytes() * len(self.table):
            return self.codes
        recoded = nearest_codes(table, self.table)
        channels = [row.take(codes) for row, codes in zip(recoded, self.codes.T, strict=True)]
        return np.stack(channels, axis=1)


@dataclass(frozen=True, eq=False)
class ByteFloats:
    values: Array  # (n, channels)

    def summary(self) -> Summary:
        return Summary([Histogram.of(self.values)], None)

    def encode(self, table: Array) -> Array:
        return nearest_codes(table, self.values)


class OpacityFloats(ByteFloats):
    def summary(self) -> Summary:
        """Their table is fixed, so only their ends matter, and those must be exact."""
        return Summary([Histogram.of(np.array([self.values.min(), self.values.max()]))], None)


@dataclass(frozen=True, eq=False)
class CentreCodes:
    codes: Array  # (n, 3) uint16
    position_range: Array

    @property
    def table(self) -> Array:
        return tables.positions(self.position_range)

    def summary(self) -> Summary:
        axes = zip(self.table, self.codes.T, strict=True)
        ends = [row[[codes.min(), codes.max()]] for row, codes in axes]
        return Summary([Histogram.of(axis) for axis in ends], self.position_range)

    def encode(self, position_range: Array) -> Array:
        if np.array_equal(position_range, self.position_range):
            return self.codes
        recoded = centres(self.table.T, position_range)
        axes = [row.take(codes) for row, codes in zip(recoded.T, self.codes.T, strict=True)]
        return np.stack(axes, axis=1)


@dataclass(frozen=True, eq=False)
class CentreFloats:
    values: Array

    def summary(self) -> Summary:
        axes = self.values.T
        return Summary([Histogram.of(np.array([axis.min(), axis.max()])) for axis in axes], None)

    def encode(self, position_range: Array) -> Array:
        return centres(self.values, position_range)


def choose_position_range(summaries: Sequence[Summary]) -> Array:
    """The range that all runs share, or else the smallest that holds every centre."""
    if (shared := shared_table(summaries)) is not None:
        return shared
    axes = zip(*(summary.histograms for summary in summaries), strict=True)
    ends = [Histogram.merged(axis).values[[0, -1]] for axis in axes]
    return logarithms(np.transpose(ends))


@dataclass(frozen=True, eq=False)
class RotationCodes:
    texels: Array  # (n, 4)
    version: int

    def summary(self) -> Summary:
        return Summary([], None)

    def encode(self, version: int) -> Array:
        if (version >= 3) == (self.version >= 3):
            return self.texels
        quats = np.empty((len(self.texels), 4), np.float32)
        if self.version >= 3:
            exponential_map(self.texels, quats)
        else:
            smallest_three_table().take(smallest_three_codes(self.texels), out=quats)
        return rotations(quats, version)


LAST_POSITION = 65535


def logarithms(positions: Array) -> Array:
    """Positions in the domain where their codes are evenly spaced."""
    wide = positions.astype(np.float64)
    return np.asarray(np.copysign(np.log1p(abs(wide)), wide))


def centres(positions: Array, position_range: Array) -> Array:
    """(n, 3) positions to 16-bit codes."""
    least, greatest = position_range
    span = np.where(greatest == least, 1, greatest - least)
    steps = (logarithms(positions) - least) * (LAST_POSITION / span)
    return np.asarray(np.rint(steps).clip(0, LAST_POSITION), np.uint16)


def rotations(quats: Array, version: int) -> Array:
    """(n, 4) quaternions of any length but zero to texels."""
    unit = quats.T.astype(np.float64, order="C")
    unit /= np.sqrt((unit * unit).sum(axis=0))
    channels = _exponential_map(unit) if version >= 3 else _smallest_three(unit)
    return np.stack(
        [np.rint(channel).clip(0, 255).astype(np.uint8) for channel in channels], axis=1
    )


def _smallest_three(unit: Array) -> list[Array]:
    largest = abs(unit).argmax(axis=0)
    # A quaternion and its negative are one rotation, and the component left out is not negative.
    factor = np.copysign(127.5 * np.sqrt(2), np.take_along_axis(unit, largest[None], axis=0)[0])
    kept = [np.where(largest > place, unit[place], unit[place + 1]) for place in range(3)]
    return [*(component * factor + 127.5 for component in kept), FIRST_TAG + largest]


def _exponential_map(unit: Array) -> list[Array]:
    w, vector = unit[0], unit[1:]
    length = np.sqrt((vector * vector).sum(axis=0))
    factor = np.arctan2(length, abs(w)) * (127 * 2 / np.pi) / np.where(length > 0, length, 1)
    return [*(vector * np.copysign(factor, w) + 128), np.full(len(w), 255)]
