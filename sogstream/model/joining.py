"""Several scenes, or the parts of one, end to end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from sogstream.errors import FormatError
from sogstream.model.boxes import as_box
from sogstream.model.decoders import Constant, Decoder, Formula
from sogstream.model.fields import SCENE_ID, Field, Schema, custom_field, is_known, known_field
from sogstream.model.info import Info
from sogstream.model.parts import Edit, Hidden, Part, Piece, RowNumbers
from sogstream.model.rows import Selection
from sogstream.model.view import View

T = TypeVar("T")


def concatenate(views: Sequence[View], name: str) -> View:
    """Join scenes. Missing bands and custom fields become zeros, and the extras become a list."""
    first = views[0]
    for view in views:
        if view.info.model != first.info.model:
            raise FormatError(
                f"{view.name} has the model {view.info.model}, but {first.name} has "
                f"{first.info.model}; splats of different models cannot be one scene"
            )
        if (view.info.origin, (view.info.crs or "").upper()) != (
            first.info.origin,
            (first.info.crs or "").upper(),
        ):
            raise FormatError(f"{view.name} has another origin or system than {first.name}")
    corners = np.array([view.info.bounds for view in views])
    info = Info(
        count=sum(map(len, views)),
        version=max(filter(None, (view.info.version for view in views)), default=None),
        model=first.info.model,
        sh_bands=max(view.info.sh_bands for view in views),
        bounds=as_box([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)]),
        generator=_if_all_agree(view.info.generator for view in views),
        format=_if_all_agree(view.info.format for view in views),
        extras=[view.info.extras for view in views],
        comments=tuple(dict.fromkeys(text for view in views for text in view.info.comments)),
        up=_if_all_agree(view.info.up for view in views),
        origin=first.info.origin,
        crs=first.info.crs,
    )
    schema = _joined_schema(views, name, info.sh_bands)
    pieces = []
    start = 0
    for view in views:
        # A later join must not bring back a field that this one leaves out.
        left_out = {field: Hidden() for field in view.schema.custom if field not in schema.held}
        for piece in view.pieces:
            numbered = piece._replace(numbers=RowNumbers(start, piece.rows))
            pieces.append(numbered.edited(left_out) if left_out else numbered)
            start += len(piece.rows)
    return View(
        name=name,
        pieces=tuple(pieces),
        info=info,
        schema=schema,
        sources=tuple(source for view in views for source in view.sources),
        origins=tuple(origin for view in views for origin in view.origins),
        opacity_above_one=any(view.opacity_above_one for view in views),
        unordered=any(view.unordered for view in views),
    )


def collection(views: Sequence[View]) -> View:
    """Join scenes and give each a `scene_id`. Scenes of an earlier collection keep separate ids."""
    numbered: list[View] = []
    extras: list[object] = []
    for view in views:
        numbered.append(_numbered(view, len(extras)))
        given, count = view.info.extras, len(view.sources)
        is_listed = SCENE_ID in view.schema.held and isinstance(given, list) and len(given) == count
        extras += given if is_listed else [given] * count
    name = views[0].name + (f" and {len(views) - 1:,} more" if len(views) > 1 else "")
    whole = concatenate(numbered, name)
    return replace(whole, info=replace(whole.info, extras=extras))


def sources_apply(sources: Sequence[str], fields: Container[str]) -> bool:
    """Whether a saved scene's source names can be used: several names need `scene_id`."""
    return len(sources) == 1 or (bool(sources) and SCENE_ID in fields)


def sources_to_record(sources: Sequence[str]) -> tuple[str, ...]:
    """Shorten each local path to its shortest distinct ending, because results get shared."""
    steps = {}
    for name in set(sources):
        chain, link, path = name.rpartition("::")  # the last link may be an archive on the disk
        if "://" not in path:
            steps[name] = chain + link, path.replace("\\", "/").split("/")
    short: dict[str, str] = {}
    for depth in range(1, max((len(names) for _, names in steps.values()), default=0) + 1):
        ends = {
            # Most scenes' JSON files have the same name, so their folder's name is kept too.
            name: chain + "/".join(names[-(depth + 1 if names[-1].endswith(".json") else depth) :])
            for name, (chain, names) in steps.items()
            if name not in short
        }
        uses = Counter([*ends.values(), *short.values()])
        short.update({name: end for name, end in ends.items() if uses[end] == 1})
    return tuple(short.get(name, name) for name in sources)


@dataclass(frozen=True)
class _SceneIds(Edit):
    first: int
    earlier: Edit | None  # gives the ids that the part had, to which `first` is added

    @property
    def builds_on(self) -> Edit | None:
        return self.earlier

    @property
    def is_assigned(self) -> bool:
        return False  # `sources` was given a name for each assigned id before the join

    def decoder(self, original: Part, rows: Selection) -> Decoder:
        ids = self.earlier.decoder(original, rows) if self.earlier else None
        if ids is None:
            return Constant(self.first, (), "uint32")
        return Formula(partial(np.add, np.uint32(self.first)), (ids,), (), "uint32")


def _numbered(view: View, first: int) -> View:
    def numbered(piece: Piece) -> Piece:
        earlier = piece.part.edit_of(SCENE_ID) if SCENE_ID in view.schema.held else None
        if isinstance(earlier, _SceneIds):  # joining in a loop must not nest the edits
            return piece.edited({SCENE_ID: replace(earlier, first=earlier.first + first)})
        return piece.edited({SCENE_ID: _SceneIds(first, earlier)})

    schema = view.schema.with_field(custom_field(SCENE_ID, "uint32"))
    return replace(view.with_pieces(map(numbered, view.pieces)), schema=schema)


def _if_all_agree(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _joined_schema(views: Sequence[View], name: str, sh_bands: int) -> Schema:
    """Keep the usual fields that every scene offers, and the custom fields of any scene."""
    offered = set(views[0].schema.offered).intersection(*(view.schema.offered for view in views))
    listed = dict.fromkeys(field for view in views for field in view.fields)
    custom = _custom_fields(views, listed)
    selected = (*(field for field in listed if field in offered and field not in custom), *custom)
    if not set(selected) - {SCENE_ID}:
        raise FormatError(f"{name}: the scenes have no field in common")
    held = dict.fromkeys(field for view in views for field in view.schema.held)
    usual = {
        field: known_field(field, sh_bands)
        for field in held
        if is_known(field) and field in offered
    }
    return Schema({**usual, **custom}, selected)


def _custom_fields(views: Sequence[View], listed: Container[str]) -> dict[str, Field]:
    custom: dict[str, Field] = {}
    for view in views:
        for name, field in view.schema.custom.items():
            if name in listed and (earlier := custom.setdefault(name, field)) != field:
                raise FormatError(
                    f"{view.name}: the field {name} is {field.dtype}{list(field.shape) or ''}, but "
                    f"{earlier.dtype}{list(earlier.shape) or ''} in an earlier part; "
                    "one name needs one type"
                )
    owners: dict[str, str] = {}
    for name, field in custom.items():
        for taken in field.all_names:
            if (other := owners.setdefault(taken.lower(), name)) != name:
                raise FormatError(
                    f"the fields {other} and {name} both need the name {taken}; rename one"
                )
    return dict(sorted(custom.items(), key=lambda item: item[0] == SCENE_ID))
