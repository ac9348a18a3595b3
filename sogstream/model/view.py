"""The inside of a Scene: a list of pieces, and what is known of them as a whole."""

from __future__ import annotations

import math
import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise, product

import numpy as np

from sogstream.engine.cache import HeldBuffers
from sogstream.errors import FieldError, OptionError
from sogstream.fingerprints import fingerprint
from sogstream.formats.sog.codes import CodedPart
from sogstream.formats.sog.decoders import check_is_readable
from sogstream.io.origins import Origin
from sogstream.model.arrays import Array
from sogstream.model.buffers import Use
from sogstream.model.decoders import Decoder
from sogstream.model.derived import FORMULAS, operands
from sogstream.model.fields import COEFFICIENTS, MOST_BANDS, SPLAT_ID, Field, known_field, own_field
from sogstream.model.info import Info
from sogstream.model.pieces import MakeDecoder, Piece
from sogstream.model.rows import cut
from sogstream.text import brief

CHUNKS = 65_536
_MOST_BLOCK_ROWS, _MOST_BLOCK_BYTES = 2**20, 2**26
_FEWEST_BLOCKS = 16

# Consecutive pieces that one task takes, each with the row of the scene at which it starts.
Run = list[tuple[int, Piece]]


@dataclass(frozen=True, eq=False, repr=False)
class View:
    name: str
    pieces: tuple[Piece, ...]
    info: Info
    fields: tuple[str, ...]
    present: frozenset[str]  # those of SOG's stored and derived fields that the pieces hold
    own: dict[str, Field]  # the other fields: blind, assigned, and scene_id
    sources: tuple[str, ...]  # by scene_id
    origins: tuple[Origin, ...] = ()  # the source's files, which no writer may replace
    chunks: int | None = None  # the most splats in a block, if the user has said
    level: int | str | None = None  # of a streamed scene
    opacity_above_one: bool = False  # some opacity is said to exceed 1
    assigned: frozenset[str] = frozenset()  # the fields that come from a user's arrays
    has_graphs: bool = False  # some of those are dask arrays
    in_batch: bool = False
    advice: str = ""  # for one who asks for a field that is not there
    held_buffers: HeldBuffers | None = None

    def __len__(self) -> int:
        return self.info.count

    def __dask_tokenize__(self) -> str:
        return fingerprint(self.token, self.fields)

    @cached_property
    def starts(self) -> list[int]:
        """Where each piece starts, and where the last one ends."""
        return [0, *accumulate(len(piece.rows) for piece in self.pieces)]

    @property
    def remote(self) -> bool:
        return any(piece.part.remote for piece in self.pieces)

    @property
    def in_process(self) -> bool:
        return any(piece.part.in_process for piece in self.pieces)

    @property
    def streams_from_cluster(self) -> bool:
        """Whether a cluster, if there is one, computes even the blocks that the caller gets."""
        return self.has_graphs or self.in_batch

    @cached_property
    def token(self) -> str:
        """For dask keys."""
        pieces = [(piece.part.token, piece.choice) for piece in self.pieces]
        return fingerprint(pieces, self.block_rows, self.info.sh_bands)

    @cached_property
    def fingerprint(self) -> str:
        """Of the contents, the same in every run."""
        pieces = [(piece.part.fingerprint, piece.choice) for piece in self.pieces]
        return fingerprint(pieces, self.info, self.fields, self.chunk_rows)

    # Fields

    @cached_property
    def offered(self) -> tuple[str, ...]:
        """Every field that can be asked for."""
        derived = [name for name, (_, needs) in FORMULAS.items() if self.present.issuperset(needs)]
        empty = [] if self.info.sh_bands else ["shN"]
        names = [*self.fields, *sorted(self.present), *self.own, *derived, SPLAT_ID, *empty]
        return tuple(dict.fromkeys(names))

    def field(self, name: str) -> Field:
        if name not in self.offered:
            from difflib import get_close_matches

            near = get_close_matches(str(name), self.offered, n=1)
            raise FieldError(
                f"{self.name} has no field {brief(name)}; "
                + (f"did you mean {near[0]!r}? " if near else "")
                + f"It has {', '.join(self.offered)}{self.advice}"
            )
        if name in self.own:
            return self.own[name]
        return (
            own_field(name, "int64") if name == SPLAT_ID else known_field(name, self.info.sh_bands)
        )

    def names(self, fields: str | Iterable[str] | None) -> tuple[str, ...]:
        """A caller's choice of fields, checked."""
        chosen = self.fields if fields is None else [fields] if isinstance(fields, str) else fields
        return tuple(dict.fromkeys(self.field(name).name for name in chosen))

    def decoders(self, names: Iterable[str]) -> dict[str, MakeDecoder]:
        return {
            name: _numbers
            if name == SPLAT_ID and name not in self.own
            else partial(_decoder, self.field(name))
            for name in names
        }

    def check_codebooks(self) -> None:
        """Refuse to copy the codes of a field that could never be read."""
        names = {stored for name in self.fields for stored in operands(name)}
        for piece, name in product(self.pieces, names):
            if isinstance(part := piece.part, CodedPart) and piece.has_codes(name):
                check_is_readable(name, part.tables, part.name)

    def row_bytes(self, names: Iterable[str]) -> int:
        fields = map(self.field, names)
        return sum(math.prod(one.shape) * np.dtype(one.dtype).itemsize for one in fields)

    def select(self, fields: str | Iterable[str] | None, sh_bands: int | None) -> View:
        if isinstance(sh_bands, str):
            raise TypeError(f"several fields go in one list: select([{fields!r}, {sh_bands!r}])")
        view = self if sh_bands is None else self._with_bands(sh_bands)
        names = tuple(name for name in view.names(fields) if name != "shN" or view.info.sh_bands)
        if not names:
            raise OptionError(f"{self.name}: the selection leaves no field; name at least one")
        return replace(view, fields=names)

    def _with_bands(self, sh_bands: int) -> View:
        if not 0 <= operator.index(sh_bands) <= MOST_BANDS:
            raise OptionError(f"sh_bands is {sh_bands}; expected 0 to {MOST_BANDS}")
        fields, present, bands = list(self.fields), self.present, int(sh_bands)
        if bands and not self.info.sh_bands:
            present |= {"shN"}
            if "sh0" in fields:
                fields.insert(fields.index("sh0") + 1, "shN")
        return replace(
            self,
            pieces=tuple(piece._replace(bands=min(piece.bands, bands)) for piece in self.pieces),
            info=replace(self.info, sh_bands=bands),
            fields=tuple(fields),
            present=present,
        )

    # Rows

    def with_pieces(self, pieces: Iterable[Piece]) -> View:
        kept = tuple(piece for piece in pieces if len(piece.rows))
        count = sum(len(piece.rows) for piece in kept)
        return replace(self, pieces=kept, info=replace(self.info, count=count))

    def boxes(self) -> Array:
        """For each piece, a box that holds its centres: (pieces, 2, 3), NaN where none is known."""
        unknown = np.full((2, 3), np.nan)
        boxes = [unknown if "means" in one.overlays else one.part.bounds for one in self.pieces]
        return np.reshape(np.array(boxes, np.float64), (-1, 2, 3))

    @property
    def chunk_rows(self) -> int:
        """The most splats in a block of `iter_chunks`, a row group, or a chunk of a store."""
        return self.chunks or CHUNKS

    @cached_property
    def block_rows(self) -> int:
        """The most splats in a block of a dask array. Small tasks would swamp a cluster."""
        row_bytes = 56 + 12 * COEFFICIENTS[self.info.sh_bands]
        most = min(_MOST_BLOCK_ROWS, _MOST_BLOCK_BYTES // row_bytes)
        return self.chunks or min(max(CHUNKS, len(self) // _FEWEST_BLOCKS), most)

    @cached_property
    def block_sizes(self) -> tuple[int, ...]:
        stops = self.stops(self.block_rows)
        return tuple(stop - start for start, stop in pairwise([0, *stops])) or (0,)

    def stops(self, size: int) -> list[int]:
        """Where blocks of at most `size` rows end, if none spans two pieces."""
        ends = ([*range(start + size, stop, size), stop] for start, stop in pairwise(self.starts))
        return [end for of_piece in ends for end in of_piece]

    def runs(self, stops: Sequence[int]) -> Iterator[Run]:
        """The rows in runs that end at these rows of the scene, of which the last is its end."""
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
        """Large pieces are cut evenly, and small ones are put together."""
        stops, cost = [], 0
        for piece, (start, end) in zip(self.pieces, pairwise(self.starts), strict=True):
            count = round((end - start) / size)
            if count > 1:
                stops += [start] * bool(cost)
                stops += [start + (end - start) * (step + 1) // count for step in range(count)]
                cost = 0
            # A part's buffers cost the same however few of its rows are chosen.
            elif (cost := cost + piece.part.count) >= 0.75 * size or end == len(self):
                stops.append(end)
                cost = 0
        return self.runs(stops)


def _decoder(field: Field, piece: Piece, use: Use) -> Decoder:
    return piece.decoder(field, use)


def _numbers(piece: Piece, use: Use) -> Decoder:
    return piece.numbers
