"""One decoder out of several, each of which gives some of the rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sogstream.scene.rows import Selection, as_array, ends, positions, unpacked
from sogstream.sog.copying import Rows, narrowed
from sogstream.sog.decoders import Decoder, Images
from sogstream.sog.tables import Array


class Segment(NamedTuple):
    rows: Selection  # those that it gives
    decoder: Decoder
    inner: Selection  # the same rows, as its decoder counts them


class Joined(Decoder):
    """No segment has a row between two rows of another."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = sorted(segments, key=lambda segment: ends(segment.rows))
        self._firsts = np.array([ends(segment.rows)[0] for segment in self._segments])
        self.shape, self.dtype = segments[0].decoder.shape, segments[0].decoder.dtype

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        for segment, places in self._shares(rows):
            own = rows if places is None else narrowed(rows, places)
            inner = _at(unpacked(segment.inner), positions(segment.rows, own))
            if places is None:
                segment.decoder.fill(out, images, inner)
            else:
                out[places] = segment.decoder.evaluate(images, inner)

    def _shares(self, rows: Rows) -> Iterator[tuple[Segment, Array | None]]:
        """Each segment that has some of the rows, with their places; None if it has them all."""
        extremes = ends(rows) if isinstance(rows, range) else (rows.min(), rows.max())
        first, last = self._firsts.searchsorted(extremes, "right") - 1
        if first == last:
            yield self._segments[first], None
            return
        owners = self._firsts.searchsorted(as_array(rows), "right") - 1
        order = owners.argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            yield self._segments[owners[places[0]]], places


def _at(rows: Rows, places: Rows) -> Rows:
    if isinstance(places, range) and places.step > 0:
        return rows[places.start : places.stop : places.step]
    return narrowed(rows, as_array(places))
