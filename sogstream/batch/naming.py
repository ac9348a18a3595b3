"""Where each scene of a batch goes."""

import os
import posixpath
from collections.abc import Sequence

from sogstream.chunks.finding import DOCUMENT_NAMES
from sogstream.errors import OptionError
from sogstream.redaction import without_secrets
from sogstream.sources.files import Place
from sogstream.sources.locate import FailedPlace, local_path

_SOURCE_SUFFIXES = (".sog", ".ssog", ".zip", ".zarr")


def paired(places: Sequence[Place], folder: str, kind: str) -> tuple[list[Place], list[str]]:
    """The scenes to convert, and where each goes."""
    local = local_path(folder)
    if local and any(os.path.isfile(os.path.join(local, name)) for name in DOCUMENT_NAMES):
        raise OptionError(f"{folder} is a scene or a store; a batch needs a folder of its own")
    # On a rerun, a glob over the destination also matches the results of its other matches.
    home = os.path.realpath(local) if local is not None else without_secrets(folder).rstrip("/")
    results = {
        result
        for place in places
        if (result := f"{home}/{_scene_name(place)}.{kind}") != place.address
    }
    scenes = [place for place in places if place.address not in results]
    return scenes, [posixpath.join(folder, f"{name}.{kind}") for name in _names(scenes)]


def _names(places: Sequence[Place]) -> list[str]:
    names = list(map(_scene_name, places))
    taken: dict[str, Place] = {}
    for name, place in zip(names, places, strict=True):
        if isinstance(place, FailedPlace):
            continue
        if name.lower() in taken:  # some disks ignore case
            raise OptionError(
                f"{taken[name.lower()].name} and {place.name} have one name, {name}, and would "
                "be written to one place; convert them to different folders"
            )
        taken[name.lower()] = place
    return names


def _scene_name(place: Place) -> str:
    path = posixpath.normpath(place.plain_name.replace("\\", "/"))
    if path.lower().endswith(".json"):
        path = posixpath.dirname(path)
    stem, suffix = posixpath.splitext(posixpath.basename(path))
    return stem if suffix.lower() in _SOURCE_SUFFIXES else stem + suffix
