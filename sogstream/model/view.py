"""The inside of a Scene: a list of pieces, what is known of them as a whole, and choosing rows."""

from __future__ import annotations

import math
import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import SupportsIndex

import numpy as np

from sogstream.errors import FieldError, OptionError
from sogstream.fingerprints import fingerprint
from sogstream.io.location import Location
from sogstream.io.origins import Origin
from sogstream.model.arrays import Array, narrowed
from sogstream.model.decoders import Decoder
from sogstream.model.fields import COEFFICIENTS, MOST_BANDS, SPLAT_ID, Field, Schema
from sogstream.model.info import Info
from sogstream.model.parts import MakeDecoder, Piece
from sogstream.model.places import Place
from sogstream.model.rows import Selection, as_array, cut, packed, unpacked
from sogstream.text import brief

CHUNK_ROWS = 65_536  # the default of `chunks`
_MOST_BLOCK_ROWS, _MOST_BLOCK_BYTES = 2**20, 2**26
_FEWEST_BLOCKS = 16
_FLOATS_WITHOUT_HARMONICS = 14
_FULL_ENOUGH = 0.75  # a run of small pieces ends once it has this share of the wanted size

# Consecutive pieces that one task takes, each with the row of the scene at which it starts.
Run = list[tuple[int, Piece]]


def rows_of(run: Run) -> range:
    """The rows of the scene that a run covers."""
    (start, _), (last_start, last) = run[0], run[-1]
    return range(start, last_start + len(last.rows))


@dataclass(frozen=True, eq=False, repr=False)
class View:
    name: str
    pieces: tuple[Piece, ...]
    info: Info  # its bounds may be unknown
    schema: Schema
    sources: tuple[str, ...]  # the names of the scenes, by scene_id
    origins: tuple[Origin, ...] = ()  # the source's files, which no writer may replace
    chunks: int | None = None  # the most splats in a block, if the user has said
    level: int | str | None = None  # of a streamed scene
    has_sky: bool = False  # the streamed scene has an environment
    opacity_above_one: bool = False  # the source says that some opacity exceeds 1
    unordered: bool = False  # the rows came from a format that has no spatial order

    def __len__(self) -> int:
        return self.info.count

    def __dask_tokenize__(self) -> str:
        return fingerprint(self.token, self.fields)

    @cached_property
    def starts(self) -> list[int]:
        """Where each piece starts, and where the last one ends."""
        return [0, *accumulate(len(piece.rows) for piece in self.pieces)]

    @cached_property
    def locations(self) -> list[Location]:
        """The location of each part that is in a file."""
        return [piece.part.location for piece in self.pieces if piece.part.location]

    @property
    def remote(self) -> bool:
        """Whether any part is across a network."""
        return any(location.remote for location in self.locations)

    @property
    def in_process(self) -> bool:
        """Whether a part is out of reach of other processes."""
        return any(location.in_process for location in self.locations)

    @cached_property
    def assigned(self) -> frozenset[str]:
        """The fields that come from a user's arrays."""
        edits = (item for piece in self.pieces for item in piece.part.edits.items())
        return frozenset(name for name, edit in edits if edit.is_assigned)

    @cached_property
    def has_graphs(self) -> bool:
        """Whether a user's dask array computes any field."""
        return any(edit.has_graph for piece in self.pieces for edit in piece.part.edits.values())

    @cached_property
    def token(self) -> str:
        """Names the scene's values and blocks in dask keys."""
        pieces = [(piece.part.token, piece.choice) for piece in self.pieces]
        return fingerprint(pieces, self.block_rows, self.info.sh_bands)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the contents that is the same in every run, for resuming and skipping."""
        pieces = [(piece.part.fingerprint, piece.choice) for piece in self.pieces]
        return fingerprint(pieces, self.info, self.fields, self.chunk_rows)

    @property
    def selected_bands(self) -> int:
        """The bands of harmonics that a result of `fields` has."""
        return self.info.sh_bands if "shN" in self.fields else 0

    def with_place(self, place: Place) -> View:
        return replace(self, info=replace(self.info, **place._asdict()))

    # Fields

    @property
    def fields(self) -> tuple[str, ...]:
        return self.schema.selected

    def field(self, name: str) -> Field:
        offered = self.schema.offered
        if not isinstance(name, str) or name not in offered:
            near = get_close_matches(str(name), offered, n=1)
            raise FieldError(
                f"{self.name} has no field {brief(name)}; "
                + (f"did you mean {near[0]!r}? It" if near else "it")
                + f" has {', '.join(offered)}{self.schema.advice}"
            )
        return offered[name]

    def names(self, fields: str | Iterable[str] | None) -> tuple[str, ...]:
        """Check a caller's choice of fields, and return their names. None means `fields`."""
        chosen = self.fields if fields is None else [fields] if isinstance(fields, str) else fields
        return tuple(dict.fromkeys(self.field(name).name for name in chosen))

    def decoders(self, names: Iterable[str]) -> dict[str, MakeDecoder]:
        return {
            name: _numbers
            if name == SPLAT_ID and name not in self.schema.held
            else partial(Piece.decoder, field=self.field(name))
            for name in names
        }

    def row_bytes(self, names: Iterable[str]) -> int:
        fields = map(self.field, names)
        return sum(math.prod(field.shape) * np.dtype(field.dtype).itemsize for field in fields)

    def select(self, fields: str | Iterable[str] | None, sh_bands: int | None) -> View:
        if isinstance(sh_bands, str):
            raise TypeError(f"several fields go in one list: select([{fields!r}, {sh_bands!r}])")
        view = self if sh_bands is None else self._with_bands(sh_bands)
        names = tuple(name for name in view.names(fields) if name != "shN" or view.info.sh_bands)
        if not names:
            raise OptionError(f"{self.name}: the selection leaves no field; name at least one")
        return replace(view, schema=replace(view.schema, selected=names))

    def _with_bands(self, sh_bands: int) -> View:
        if not 0 <= operator.index(sh_bands) <= MOST_BANDS:
            raise OptionError(f"sh_bands is {sh_bands}; expected 0 to {MOST_BANDS}")
        bands, schema = int(sh_bands), self.schema
        # If a store left out its harmonics, zeros must not stand in for them.
        if "shN" in schema.held or not bands:
            schema = schema.with_bands(bands)
        return replace(
            self,
            pieces=tuple(piece._replace(bands=min(piece.bands, bands)) for piece in self.pieces),
            info=replace(self.info, sh_bands=bands),
            schema=schema,
        )

    # Rows

    def with_pieces(self, pieces: Iterable[Piece]) -> View:
        kept = tuple(piece for piece in pieces if len(piece.rows))
        count = sum(len(piece.rows) for piece in kept)
        return replace(self, pieces=kept, info=replace(self.info, count=count))

    def boxes(self) -> Array:
        """For each piece, a box that holds its centres: (pieces, 2, 3), NaN where none is known."""
        boxes = [piece.part.bounds for piece in self.pieces]
        return np.reshape(np.array(boxes, np.float64), (-1, 2, 3))

    def with_chunks(self, chunks: int | None) -> View:
        """Check and set a caller's `chunks`. None keeps the present ones."""
        if chunks is None:
            return self
        if not isinstance(chunks, SupportsIndex) or operator.index(chunks) < 1:
            raise OptionError(f"chunks is {chunks!r}; expected 1 or more splats in a block")
        return replace(self, chunks=operator.index(chunks))

    @property
    def chunk_rows(self) -> int:
        """The most splats in a block of `iter_chunks`, a row group, or a chunk of a store."""
        return self.chunks or CHUNK_ROWS

    @cached_property
    def block_rows(self) -> int:
        """The most splats in a block of a dask array. Small tasks would swamp a cluster."""
        row_bytes = 4 * (_FLOATS_WITHOUT_HARMONICS + 3 * COEFFICIENTS[self.info.sh_bands])
        most = min(_MOST_BLOCK_ROWS, _MOST_BLOCK_BYTES // row_bytes)
        return self.chunks or min(max(CHUNK_ROWS, len(self) // _FEWEST_BLOCKS), most)

    @cached_property
    def block_sizes(self) -> tuple[int, ...]:
        stops = self.stops(self.block_rows)
        return tuple(stop - start for start, stop in pairwise([0, *stops])) or (0,)

    def stops(self, size: int) -> list[int]:
        """Return where each block ends, if blocks have at most `size` rows of one piece."""
        ends = ([*range(start + size, stop, size), stop] for start, stop in pairwise(self.starts))
        return [end for of_piece in ends for end in of_piece]

    def runs(self, stops: Sequence[int]) -> Iterator[Run]:
        """Yield the rows in runs that end at `stops`. The last stop must be the scene's end."""
        run: Run = []
        for piece, (start, end) in zip(self.pieces, pairwise(self.starts), strict=True):
            inner = stops[bisect_right(stops, start) : bisect_right(stops, end)]
            cuts = list(inner) if end in inner[-1:] else [*inner, end]
            chosen = cut(piece.rows, [stop - start for stop in cuts])
            for number, (first, rows) in enumerate(zip([start, *cuts], chosen, strict=False)):
                run.append((first, piece._replace(rows=rows)))
                if number < len(inner):
                    yield run
                    run = []

    def runs_of_about(self, size: int) -> Iterator[Run]:
        """Yield runs of about `size` rows: large pieces are cut evenly, and small ones joined."""
        stops, cost = [], 0
        for piece, (start, end) in zip(self.pieces, pairwise(self.starts), strict=True):
            count = round((end - start) / size)
            if count > 1:
                if cost:  # the small pieces before this piece end their run here
                    stops.append(start)
                stops += [start + (end - start) * (step + 1) // count for step in range(count)]
                cost = 0
                continue
            cost += piece.part.count  # buffers cost the same however few rows are chosen
            if cost >= _FULL_ENOUGH * size or end == len(self):
                stops.append(end)
                cost = 0
        return self.runs(stops)


def _numbers(piece: Piece) -> Decoder:
    return piece.numbers


# Choosing rows by their place: by a slice, by numbers, or by a mask that is known


def sliced(view: View, rows: slice) -> View:
    wanted = range(len(view))[rows]
    forward = wanted if wanted.step > 0 else wanted[::-1]
    pieces = []
    while forward:
        index = bisect_right(view.starts, forward[0]) - 1
        piece, start, stop = view.pieces[index], view.starts[index], view.starts[index + 1]
        step = min(forward.step, stop - start)
        taken = unpacked(piece.rows)[forward[0] - start : forward[-1] + 1 - start : step]
        pieces.append(piece._replace(rows=packed(taken if wanted.step > 0 else taken[::-1])))
        forward = forward[len(range(forward[0], stop, forward.step)) :]
    return view.with_pieces(pieces if wanted.step > 0 else reversed(pieces))


def at_rows(view: View, rows: Array) -> View:
    """Keep these rows of the scene, which are distinct and ascending."""
    owners = np.searchsorted(view.starts, rows, "right") - 1
    indices, firsts = np.unique(owners, return_index=True)
    kept = []
    for index, chosen in zip(indices.tolist(), np.split(rows, firsts[1:]), strict=False):
        in_part = narrowed(unpacked(view.pieces[index].rows), chosen - view.starts[index])
        kept.append((index, packed(in_part)))
    return narrowed_to(view, kept)


def by_piece(view: View, found: Iterable[tuple[int, Selection]]) -> dict[int, Selection]:
    """Join rows by the index of their piece. `found` is each block's start and rows, in order."""
    lists: dict[int, list[Selection]] = {}
    for start, rows in found:
        lists.setdefault(bisect_right(view.starts, start) - 1, []).append(rows)
    return {
        index: first if not more else _joined([first, *more])
        for index, (first, *more) in lists.items()
    }


def narrowed_to(view: View, rows: Iterable[tuple[int, Selection]]) -> View:
    return view.with_pieces(view.pieces[index]._replace(rows=kept) for index, kept in rows)


def _joined(selections: list[Selection]) -> Selection:
    return packed(np.concatenate([as_array(unpacked(rows)) for rows in selections]))


def kept_by_mask(rows: Selection, mask: Array) -> Selection:
    return rows if mask.all() else packed(narrowed(unpacked(rows), np.flatnonzero(mask)))
