"""What a conversion does to a scene between opening and writing it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sogstream.api import opening
from sogstream.api.scene import Scene
from sogstream.engine.progress import Progress, share, unreported
from sogstream.errors import OptionError
from sogstream.io.locating import StorageOptions
from sogstream.limits import Limits
from sogstream.model.places import Place
from sogstream.model.view import View
from sogstream.ops.filtering import corner, parse_where
from sogstream.ops.placing import checked_point
from sogstream.ops.projections import projected_system
from sogstream.ops.transforming import Transform, motion_of, transformed
from sogstream.text import brief


class Edited(NamedTuple):
    view: View
    sky: View | None
    progress: Progress  # the share that is left for writing


class Steps:
    """The options are checked once, for any number of scenes."""

    OPTIONS = (
        *("crop", "where", "fields", "sh_bands", "remove_floaters"),
        *("mirror", "rotate", "scale", "translate", "up", "origin", "crs"),
        *("upright", "straighten", "georeference", "align", "recentre"),
        *("apply", "tag", "drop_invalid", "simplify"),
    )

    def __init__(self, options: Mapping[str, Any]) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        fields, box, tests = given.get("fields"), given.get("crop"), given.get("where", ())
        self.fields = fields if isinstance(fields, str | None) else tuple(fields)
        self.sh_bands: int | None = given.get("sh_bands")
        self._box = None if box is None else [corner(point).tolist() for point in box]
        self._where = [tests] if isinstance(tests, str) else list(tests)
        self._comparisons = parse_where(self._where)
        self._removes_floaters = bool(given.get("remove_floaters"))
        self._motion = {
            "rotation": given.get("rotate"),
            "scale": given.get("scale", 1),
            "translation": given.get("translate", (0, 0, 0)),
            "mirror": given.get("mirror"),
        }
        self._transform = Transform.of(**self._motion)
        self.declared = _checked_place(given)
        # The steps whose move depends on the scene, as the names of methods with their arguments.
        self._placings: list[tuple[str, list[Any]]] = [
            (name, []) for name in ("upright", "straighten") if given.get(name)
        ]
        if "georeference" in given:
            self._placings.append(("georeference", checked_point(given["georeference"])))
        self._align = given.get("align")
        self.others: list[View] = []  # the scene to align with, once it is open
        if self._align is not None:
            self._placings.append(("align", []))
        if (origin := given.get("recentre", False)) is not False:
            self._placings.append(
                ("recentre", [] if origin is True else [Place.checked("z", origin, None).origin])
            )
        self.apply: Callable[[Scene], Scene] | None = given.get("apply")
        if not (self.apply is None or callable(self.apply)):
            raise OptionError(f"apply is {brief(self.apply)}; expected a function of a Scene")
        self._tag = given.get("tag")
        if not isinstance(self._tag, str | int | float | None):
            raise OptionError(f"tag is {brief(self._tag)}; expected text, such as 'v3'")
        self._drops_invalid = bool(given.get("drop_invalid"))
        self._simplify: float | None = given.get("simplify")
        if self._simplify is not None:
            from sogstream.ops.simplifying.scenes import check_target

            check_target(self._simplify)

    def open_other(self, storage_options: StorageOptions, limits: Limits) -> None:
        """Open the scene that `align` names, once for all sources."""
        if (other := self._align) is not None:
            if not isinstance(other, Scene):
                other = opening.open(other, storage_options=storage_options, limits=limits)
            self._align, self.others = None, [other._view]

    @property
    def only_filter(self) -> bool:
        """Whether each row is kept or dropped by its own values, and stays as it is."""
        changes = self._removes_floaters, self._transform.changed_fields, self.apply, self._simplify
        return not (any(changes) or self._placings)

    def identity(self) -> object:
        """For fingerprints. Nothing tells whether a function has changed, unless a tag does."""
        tag = os.urandom(16) if self.apply and self._tag is None else self._tag
        applied = (tag, self.fields, self.sh_bands) if self.apply else None
        filters = self._box, self._comparisons, self._removes_floaters, self._drops_invalid
        placings = [*self._placings, *(other.fingerprint for other in self.others)]
        return filters, self._transform, self.declared, placings, applied, self._simplify

    def select(self, view: View) -> View:
        """This comes first, so that a wrong name fails at once. But `apply` sees every field."""
        return view if self.apply else view.select(self.fields, self.sh_bands)

    def run(self, view: View, progress: Progress = unreported, sky: View | None = None) -> Edited:
        ends = np.cumsum([self._removes_floaters, self._simplify is not None, 1])
        cleaned, simplified, _ = (ends / ends[-1]).tolist()
        scene = Scene(view) if self._box is None else Scene(view).crop(*self._box)
        scene = scene.where(self._where)
        if self._removes_floaters:
            scene = scene.remove_floaters(progress=share(progress, 0, cleaned))
        scene = scene.transform(**self._motion).with_info(**self.declared)
        for method, arguments in self._placings:
            is_align = method == "align"
            scene = (
                _aligned(scene, *self.others) if is_align else getattr(scene, method)(*arguments)
            )
        if sky:  # it moves with its scene, but is not cropped, filtered or simplified
            sky = self._valid(
                Scene(transformed(sky, motion_of(scene._view)).with_place(scene._view.info.place))
            )._view
        if self.apply:
            before, scene = scene, _applied(self.apply, scene).select(self.fields, self.sh_bands)
            if sky and _moves(scene._view) - _moves(before._view):
                raise OptionError(
                    f"{view.name} has a sky, which would stay behind when apply moves the "
                    "centres; move both with rotate=, scale= and translate=, or convert the Scene "
                    "that `open` gives, which has no sky"
                )
        scene = self._valid(scene)
        if self._simplify is not None:
            scene = scene.simplify(self._simplify, progress=share(progress, cleaned, simplified))
        return Edited(scene._view, sky, share(progress, simplified, 1))

    def _valid(self, scene: Scene) -> Scene:
        return scene.drop_invalid() if self._drops_invalid else scene


def _checked_place(given: Mapping[str, Any]) -> dict[str, Any]:
    """What is declared, as far as it can be checked without the scene."""
    place = Place.checked(given.get("up", "z"), given.get("origin"), None)
    crs = projected_system(given["crs"]).to_string() if "crs" in given else None
    return {
        name: value for name, value in place._replace(crs=crs)._asdict().items() if name in given
    }


def _aligned(scene: Scene, other: View) -> Scene:
    """A scene without a place is fitted to the other's coordinates, and takes its place."""
    is_placed = scene._view.info.origin is not None
    target = other if is_placed else other.with_place(Place(other.info.up))
    view = scene.transform(scene.align(Scene(target)).matrix)._view
    view = replace(view, origins=(*view.origins, *other.origins))  # no writer may replace either
    return Scene(view if is_placed else view.with_place(other.info.place))


def _moves(view: View) -> set[str]:
    """Return a name for each edit of the scene's centres."""
    return {repr(piece.part.edits["means"]) for piece in view.pieces if "means" in piece.part.edits}


def _applied(function: Callable[[Scene], Scene], scene: Scene) -> Scene:
    result = function(scene)
    if not isinstance(result, Scene):
        raise OptionError(f"apply returned {type(result).__name__}; expected a Scene")
    # The source stays protected, even if the function built its result from other arrays.
    origins = tuple(dict.fromkeys([*scene._view.origins, *result._view.origins]))
    return Scene(replace(result._view, origins=origins))
