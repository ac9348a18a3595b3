"""From values to bytes: what the writers of compressed PLY, SPZ, .splat and GLB share."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.progress import Progress
from sogstream.engine.streaming import stream
from sogstream.formats.viewers import checked_values
from sogstream.model.arrays import Array
from sogstream.model.parts import MakeDecoder
from sogstream.model.view import View
from sogstream.ops.invalid import counting_invalid

T = TypeVar("T")

_ROWS = 16_384  # at a time, so that their harmonics stay in the processor's cache


def packed_blocks(
    view: View,
    pack: Callable[[dict[str, Array]], T],
    progress: Progress,
    decoders: Mapping[str, MakeDecoder] | None = None,
) -> Iterator[tuple[slice, T]]:
    """Yield each block's rows and `pack` of its checked values, in order."""
    decoders, task = decoders or view.decoders(view.fields), partial(_packed, pack)
    row_bytes = view.row_bytes(view.fields) // 4
    with counting_invalid(view):
        for rows, packed in stream(
            view, decoders, task, rows=_ROWS, row_bytes=row_bytes, on_cluster=True
        ):
            yield rows, packed
            progress(rows.stop / len(view))


def _packed(pack: Callable[[dict[str, Array]], T], block: Block) -> tuple[slice, T]:
    values = checked_values(block)
    with np.errstate(over="ignore"):  # a huge value is clamped, as any other that is too large
        return slice(block.start, block.stop), pack(values)


def as_bytes(values: Array, factor: float | Array, offset: float = 0.5) -> Array:
    """Scale, shift, clamp and round down. `values` is overwritten."""
    values *= factor
    values += offset
    return np.asarray(values.clip(0, 255, out=values).astype(np.uint8))


def unit_quats(quats: Array) -> tuple[Array, Array]:
    """Return (4, n) unit quaternions whose largest component is positive, and its places."""
    places = abs(quats).argmax(axis=1)
    columns = np.divide(quats.T, quats.take(places + np.arange(0, quats.size, 4)), order="C")
    columns /= np.sqrt((columns * columns).sum(axis=0))
    return columns, places


def three_smallest(quats: Array, code: Callable[[Array], Array]) -> Array:
    """A word for each rotation: the largest component's place, and ten bits for each other one."""
    columns, places = unit_quats(quats)
    words = places.astype("<u4")
    for place in range(3):
        words <<= 10
        words |= code(np.where(places > place, columns[place], columns[place + 1])).astype("<u4")
    return words
