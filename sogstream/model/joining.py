"""Several scenes, or the parts of one, end to end."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sogstream.errors import FormatError
from sogstream.model.boxes import as_box
from sogstream.model.buffers import Use
from sogstream.model.decoders import Constant, Decoder, Formula
from sogstream.model.fields import SCENE_ID, Field, is_known, own_field
from sogstream.model.info import Info
from sogstream.model.pieces import MakeDecoder, Piece, RowNumbers
from sogstream.model.view import View


def concatenate(views: Sequence[View], name: str) -> View:
    """Fewer bands and missing blind fields become zeros. The extras are listed."""
    first = views[0]
    for view in views:
        if view.info.model != first.info.model:
            raise FormatError(
                f"{view.name} has the model {view.info.model}, but {first.name} has "
                f"{first.info.model}; splats of different models cannot be one scene"
            )
    corners = np.array([view.info.bounds for view in views])
    generators = {view.info.generator for view in views}
    info = Info(
        count=sum(map(len, views)),
        version=max(view.info.version for view in views),
        model=first.info.model,
        sh_bands=max(view.info.sh_bands for view in views),
        bounds=as_box([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)]),
        generator=generators.pop() if len(generators) == 1 else None,
        lod_counts=None,
        extras=[view.info.extras for view in views],
        comments=tuple(dict.fromkeys(text for view in views for text in view.info.comments)),
    )
    # A store may hold only some fields; what one of the scenes cannot give, the whole cannot.
    offered = frozenset(first.offered).intersection(*(view.offered for view in views))
    listed = dict.fromkeys(field for view in views for field in view.fields)
    own = _own_fields(views, listed)
    fields = [field for field in listed if field in offered and field not in own]
    fields += own
    if not set(fields) - {SCENE_ID}:
        raise FormatError(f"{name}: the scenes have no field in common")
    pieces, start = [], 0
    for piece in (piece for view in views for piece in view.pieces):
        pieces.append(piece._replace(numbers=RowNumbers(start, piece.rows)))
        start += len(piece.rows)
    present = {field for view in views for field in view.present}
    return View(
        name=name,
        pieces=tuple(pieces),
        info=info,
        fields=tuple(fields),
        present=frozenset(filter(is_known, offered & present)),
        own=own,
        sources=tuple(source for view in views for source in view.sources),
        origins=tuple(origin for view in views for origin in view.origins),
        opacity_above_one=any(view.opacity_above_one for view in views),
        assigned=frozenset(field for view in views for field in view.assigned),
        has_graphs=any(view.has_graphs for view in views),
    )


def collection(views: Sequence[View]) -> View:
    """The scenes as one, told apart by `scene_id`. Those of a collection stay apart."""
    numbered: list[View] = []
    extras: list[object] = []
    for view in views:
        numbered.append(_numbered(view, len(extras)))
        own, count = view.info.extras, len(view.sources)
        is_listed = SCENE_ID in view.own and isinstance(own, list) and len(own) == count
        extras += own if is_listed else [own] * count
    name = views[0].name + (f" and {len(views) - 1:,} more" if len(views) > 1 else "")
    whole = concatenate(numbered, name)
    return replace(whole, info=replace(whole.info, extras=extras))


def sources_apply(sources: Sequence[str], fields: Container[str]) -> bool:
    """Whether the names that a scene was saved with still hold. Without ids, it is one scene."""
    return len(sources) == 1 or (bool(sources) and SCENE_ID in fields)


@dataclass(frozen=True)
class _SceneIds:
    first: int
    counts_on: bool  # from ids that the piece has already
    overlay: MakeDecoder | None  # that gives those, if the part does not

    def __call__(self, piece: Piece, use: Use) -> Decoder:
        ids = None
        if self.counts_on:
            overlay = self.overlay
            ids = overlay(piece, use) if overlay else piece.part.decoder(SCENE_ID, piece.rows, use)
        if ids is None or isinstance(ids, Constant):
            return Constant(self.first + (ids.value if ids else 0), (), "uint32")
        return Formula(partial(np.add, np.uint32(self.first)), (ids,), (), "uint32")


def _numbered(view: View, first: int) -> View:
    def numbered(piece: Piece) -> Piece:
        ids = _SceneIds(first, SCENE_ID in view.own, piece.overlays.get(SCENE_ID))
        return piece._replace(overlays={**piece.overlays, SCENE_ID: ids})

    return replace(
        view.with_pieces(map(numbered, view.pieces)),
        fields=tuple(dict.fromkeys([*view.fields, SCENE_ID])),
        own={**view.own, SCENE_ID: own_field(SCENE_ID, "uint32")},
    )


def _own_fields(views: Sequence[View], listed: Container[str]) -> dict[str, Field]:
    own: dict[str, Field] = {}
    for view in views:
        for name, field in view.own.items():
            if name in listed and (earlier := own.setdefault(name, field)) != field:
                raise FormatError(
                    f"{view.name}: the field {name} is {field.dtype}{list(field.shape) or ''}, but "
                    f"{earlier.dtype}{list(earlier.shape) or ''} in an earlier part; "
                    "one name needs one type"
                )
    owners: dict[str, str] = {}
    for name, taken in ((name, taken) for name, field in own.items() for taken in field.all_names):
        if (other := owners.setdefault(taken, name)) != name:
            raise FormatError(
                f"the fields {other} and {name} both need the name {taken}; rename one"
            )
    return dict(sorted(own.items(), key=lambda item: item[0] == SCENE_ID))
