"""Several scenes, or the parts of one, end to end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sogstream.chunks.view import View
from sogstream.errors import FormatError
from sogstream.sog.fields import SCENE_ID
from sogstream.sog.info import Info
from sogstream.sog.tables import as_box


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
    scalars = _scalars(views)
    listed = dict.fromkeys(field for view in views for field in view.fields)
    fields = [field for field in listed if field in offered and field not in scalars]
    if not fields and not set(scalars) - {SCENE_ID}:
        raise FormatError(f"{name}: the scenes have no field in common")
    return View(
        name=name,
        origins=tuple(origin for view in views for origin in view.origins),
        pieces=tuple(piece for view in views for piece in view.pieces),
        info=info,
        fields=(*fields, *scalars),
        held=offered.intersection(field for view in views for field in view.held),
        scalars=scalars,
        chunks=first.chunks,
        opacity_above_one=any(view.opacity_above_one for view in views),
    )


def numbered(view: View, scene_id: int) -> View:
    pieces = tuple(piece._replace(scene_id=scene_id) for piece in view.pieces)
    return replace(view, pieces=pieces, scalars={**view.scalars, SCENE_ID: "uint32"})


def _scalars(views: Sequence[View]) -> dict[str, str]:
    scalars: dict[str, str] = {}
    for view in views:
        for name, dtype in view.scalars.items():
            if scalars.setdefault(name, dtype) != dtype:
                raise FormatError(
                    f"{view.name}: the blind field {name} is {dtype}, but {scalars[name]} in "
                    "an earlier part; one name needs one type"
                )
    return dict(sorted(scalars.items(), key=lambda item: item[0] == SCENE_ID))
