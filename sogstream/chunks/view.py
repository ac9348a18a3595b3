"""A scene on the inside: a list of parts, each with a selection of its rows."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from sogstream.chunks.parts import Part, Recipe
from sogstream.digests import digest
from sogstream.errors import FieldError, OptionError
from sogstream.sog import harmonics, kernels
from sogstream.sog.copying import Rows
from sogstream.sog.derived import FORMULAS
from sogstream.sog.fields import (
    SCENE_ID,
    SHN_FORMS,
    SHN_PLANAR,
    Field,
    known_field,
    scalar_field,
)
from sogstream.sog.info import Info
from sogstream.sog.tables import COEFFICIENTS, MOST_BANDS
from sogstream.text import brief


class Piece(NamedTuple):
    part: Part
    rows: Rows  # never empty
    scene_id: int | None = None

    @property
    def selection(self) -> str:
        """A name for the rows."""
        rows = self.rows
        return digest(self.scene_id, rows if isinstance(rows, range) else rows.tobytes())

    @property
    def contents(self) -> str:
        return digest(self.part.identity, self.selection)


@dataclass(frozen=True, eq=False)
class Blocks:
    """One piece's blocks: where each starts in the scene, and its rows of the part."""

    start: int
    rows: Rows
    size: int

    def __len__(self) -> int:
        return -(-len(self.rows) // self.size)

    def __iter__(self) -> Iterator[tuple[int, Rows]]:
        for offset in range(0, len(self.rows), self.size):
            yield self.start + offset, self.rows[offset : offset + self.size]


@dataclass(frozen=True, eq=False, repr=False)
class View:
    name: str
    origins: tuple[str, ...]  # the addresses of the JSON files, which no writer may replace
    pieces: tuple[Piece, ...]
    info: Info
    fields: tuple[str, ...]
    held: frozenset[str]  # the stored and derived fields that the parts hold themselves
    scalars: dict[str, str]  # the dtypes of the blind fields and of scene_id
    chunks: int
    opacity_above_one: bool = False  # some opacity is said to exceed 1
    level: int | str | None = None  # of a streamed scene
    narrowed: bool = False  # rows have been chosen
    kept_bands: int = MOST_BANDS  # bands once cut stay cut

    def __len__(self) -> int:
        return self.info.count

    @cached_property
    def starts(self) -> list[int]:
        """Where each piece starts, and where the last one ends."""
        return [0, *accumulate(len(piece.rows) for piece in self.pieces)]

    @property
    def remote(self) -> bool:
        return any(piece.part.remote for piece in self.pieces)

    @cached_property
    def token(self) -> str:
        pieces = [(piece.part.token, piece.selection) for piece in self.pieces]
        return digest(pieces, self.chunks, self.info.sh_bands, self.kept_bands)

    def __dask_tokenize__(self) -> str:
        return digest(self.token, self.fields, self.scalars)

    def job(self, *options: object) -> str:
        """A name for writing this scene with these options, the same in every run."""
        pieces = [piece.contents for piece in self.pieces]
        return digest(pieces, self.info, self.fields, self.chunks, self.kept_bands, options)

    @cached_property
    def offered(self) -> tuple[str, ...]:
        """Every field that can be asked for."""
        derived = [name for name, (_, needs) in FORMULAS.items() if self.held.issuperset(needs)]
        empty = [] if self.info.sh_bands else ["shN"]
        return tuple(
            dict.fromkeys([*self.fields, *sorted(self.held), *self.scalars, *derived, *empty])
        )

    def field(self, name: str) -> Field:
        if name not in self.offered:
            from difflib import get_close_matches

            near = get_close_matches(str(name), self.offered, n=1)
            raise FieldError(
                f"{self.name} has no field {brief(name)}; "
                + (f"did you mean {near[0]!r}? " if near else "")
                + f"It has {', '.join(self.offered)}"
            )
        if name in self.scalars:
            return scalar_field(name, self.scalars[name])
        return known_field(name, self.info.sh_bands)

    def names(self, fields: str | Iterable[str] | None) -> tuple[str, ...]:
        """A caller's choice of fields, checked."""
        chosen = self.fields if fields is None else [fields] if isinstance(fields, str) else fields
        return tuple(dict.fromkeys(self.field(name).name for name in chosen))

    def recipe(self, piece: Piece, name: str) -> Recipe:
        """How to make a field of one piece, with zeros for what its part lacks."""
        if name in SHN_FORMS:
            return self._harmonics(piece.part, name)
        if name == SCENE_ID and piece.scene_id is not None:
            return Recipe(kernels.Constant(piece.scene_id, (), "uint32"), {})
        return piece.part.recipe(name) or Recipe(kernels.Constant(0, (), self.scalars[name]), {})

    def bands_of(self, part: Part) -> int:
        return min(part.sh_bands, self.kept_bands, self.info.sh_bands)

    def _harmonics(self, part: Part, form: str) -> Recipe:
        width, bands, planar = (
            COEFFICIENTS[self.info.sh_bands],
            self.bands_of(part),
            form == SHN_PLANAR,
        )
        recipe = part.stored(form) if bands else None
        if recipe is None:
            return Recipe(kernels.Constant(0, (3, width) if planar else (width, 3), "float32"), {})
        if bands == part.sh_bands == self.info.sh_bands:
            return recipe
        kernel = harmonics.Rebanded(recipe.kernel, COEFFICIENTS[bands], width, planar=planar)
        return Recipe(kernel, recipe.inputs)

    def blocks(self, index: int, size: int | None = None) -> Blocks:
        return Blocks(self.starts[index], self.pieces[index].rows, size or self.chunks)

    @cached_property
    def block_sizes(self) -> tuple[int, ...]:
        sizes = (len(rows) for index in range(len(self.pieces)) for _, rows in self.blocks(index))
        return tuple(sizes) or (0,)

    def with_pieces(self, pieces: Iterable[Piece]) -> View:
        kept = tuple(piece for piece in pieces if len(piece.rows))
        count = sum(len(piece.rows) for piece in kept)
        return replace(self, pieces=kept, narrowed=True, info=replace(self.info, count=count))

    def select(self, fields: str | Iterable[str] | None, sh_bands: int | None) -> View:
        view = self if sh_bands is None else self._with_bands(sh_bands)
        names = tuple(name for name in view.names(fields) if name != "shN" or view.info.sh_bands)
        if not names:
            raise OptionError(f"{self.name}: the selection leaves no field; name at least one")
        return replace(view, fields=names)

    def _with_bands(self, sh_bands: int) -> View:
        if not 0 <= operator.index(sh_bands) <= MOST_BANDS:
            raise OptionError(f"sh_bands is {sh_bands}; expected 0 to {MOST_BANDS}")
        fields, held = list(self.fields), self.held
        if sh_bands and not self.info.sh_bands:
            held |= {"shN"}
            if "sh0" in fields:
                fields.insert(fields.index("sh0") + 1, "shN")
        return replace(
            self,
            info=replace(self.info, sh_bands=int(sh_bands)),
            fields=tuple(fields),
            held=held,
            kept_bands=min(self.kept_bands, int(sh_bands)),
        )
