"""Where each scene of a batch goes."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import cache
from urllib.parse import unquote

from sogstream.errors import OptionError
from sogstream.formats.containers import BUNDLE_SUFFIXES, JSON_SUFFIXES
from sogstream.formats.finding import DOCUMENT_NAMES
from sogstream.formats.listing import Found
from sogstream.io.filesystem import Unreachable
from sogstream.io.location import Location, is_same_or_parent

_SOURCE_SUFFIXES = (*BUNDLE_SUFFIXES, ".zarr", ".lcc2")


def paired(scenes: Sequence[Found], folder: Location, to: str) -> list[tuple[Found, str, bool]]:
    """The scenes to convert, each with its result's path, and whether that is beside it."""
    if folder.is_local and any(folder.child(name).exists() for name in DOCUMENT_NAMES):
        raise OptionError(f"{folder.name} is a scene or a store; a batch needs a folder of its own")
    home = folder.address
    found = [
        (scene, address, _stem(scene))
        for scene, address in zip(scenes, _addresses(scenes), strict=True)
        if not _is_below(home, scene, address)
    ]
    # A batch into its sources' own folder also finds its earlier results, and their stores.
    for suffix in to, "zarr":
        results = {one for _, own, stem in found if (one := f"{home}/{stem}.{suffix}") != own}
        found = [
            (scene, own, stem)
            for scene, own, stem in found
            if own not in results or (suffix != to and scene.path is None)
        ]
    _check_are_apart([(scene, f"{stem}.{to}") for scene, _, stem in found])
    return [
        (scene, f"{stem}.{to}", _is_beside(f"{home}/{stem}", own)) for scene, own, stem in found
    ]


def _is_beside(result: str, source: str) -> bool:
    source = posixpath.dirname(source) if source.lower().endswith(".json") else source
    return posixpath.dirname(result) == posixpath.dirname(source)


def _addresses(scenes: Sequence[Found]) -> Iterator[str]:
    """Many scenes share a folder, and finding its address may ask the disk."""
    address_of = cache(lambda filesystem, path: Location(filesystem, path).address)
    for location, _, _ in scenes:
        yield f"{address_of(location.filesystem, location.parent.path)}/{location.base_name}"


def _is_below(home: str, scene: Found, address: str) -> bool:
    """Whether it is in the folder of the results, where that lies inside the root."""
    root = address.removesuffix(f"/{scene.path}")
    return (
        scene.path is not None
        and is_same_or_parent(home, address)
        and not is_same_or_parent(home, root)
    )


def _check_are_apart(pairs: Sequence[tuple[Found, str]]) -> None:
    taken: dict[str, Found] = {}
    for scene, path in pairs:
        if isinstance(scene.entry.filesystem, Unreachable):
            continue
        if (other := taken.setdefault(path.lower(), scene)) is not scene:  # some disks ignore case
            advice = "rename one" if scene.path else "keep their folders with -r (recursive=True)"
            raise OptionError(
                f"{other.location.name} and {scene.location.name} have one name, and would both be "
                f"written to {path}; {advice}, or convert them to different folders"
            )


def _stem(scene: Found) -> str:
    path = scene.path
    if path is None:
        name = scene.location.name.partition("::")[0].replace("\\", "/")
        path = posixpath.normpath(name if scene.location.filesystem.listable else unquote(name))
        path = posixpath.dirname(path) if path.lower().endswith(JSON_SUFFIXES) else path
        path = posixpath.basename(path)
    path = "/".join(filter(None, path.split("/")))  # an object's key may have `//` in it
    stem, suffix = posixpath.splitext(path)
    return stem if suffix.lower() in _SOURCE_SUFFIXES else path
