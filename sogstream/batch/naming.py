"""Naming a batch's results, and leaving out the found scenes that are its earlier results."""

import logging
import posixpath
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from sogstream.errors import OptionError
from sogstream.formats.containers import JSON_SUFFIXES
from sogstream.formats.listing import Found
from sogstream.formats.scene_files import DOCUMENT_NAMES
from sogstream.formats.table import ending_of
from sogstream.io.filesystem import Unreachable
from sogstream.io.location import Location, is_same_or_parent
from sogstream.spelling import RECURSIVE
from sogstream.text import printable

_log = logging.getLogger("sogstream")


class Pair(NamedTuple):
    scene: Found
    result: str  # the path in the batch's folder
    is_in_place: bool  # the result is beside the scene's files; assumed for an open Scene


class _Named(NamedTuple):
    scene: Found
    address: str
    stem: str  # the result's path, without a suffix
    result: str  # the result's address, without a suffix


def paired(
    scenes: Sequence[Found], folder: Location, ending: str
) -> tuple[list[Pair], list[Found]]:
    """Return the scenes to convert with their results, and the scenes that no result may replace.

    A search also finds the batch's earlier results, which are not converted again. An earlier
    result may be replaced only if a search found it in the results' folder, or beside its source.
    """
    if folder.is_local and any(folder.child(name).exists() for name in DOCUMENT_NAMES):
        raise OptionError(f"{folder.name} is a scene or a store; a batch needs a folder of its own")
    home = folder.address
    # An ending such as /meta.json names a file inside the result, and so is no suffix.
    to = "" if ending.startswith("/") else ending
    sources = found = [
        named for named in _named(scenes, folder) if not _is_in_results_folder(home, named)
    ]
    for suffix in to, ".zarr":  # a search also finds the stores of an earlier batch
        results = _results(sources, suffix)
        sources = [
            named
            for named in sources
            if named.address not in results or (suffix != to and named.scene.path is None)
        ]
    pairs = [
        Pair(scene, stem + to, scene.view is not None or _is_beside(result, address))
        for scene, address, stem, result in sources
    ]
    _check_results_differ(pairs)
    converted = {pair.scene for pair in pairs}
    for scene in scenes:
        if scene not in converted:
            _log.info("passed over %s: it is among the results", printable(scene.location.name))
    in_place = {named.result + to for named in sources if _is_beside(named.result, named.address)}
    return pairs, [
        scene
        for scene, address, _, _ in found
        if scene in converted or scene.path is None or address not in in_place
    ]


def _results(sources: Sequence[_Named], suffix: str) -> set[str]:
    """The addresses of these scenes' results. No scene counts as its own result."""
    results = ((named.result + suffix, named.address) for named in sources)
    return {result for result, address in results if result != address}


def _is_beside(result: str, source: str) -> bool:
    source = posixpath.dirname(source) if source.lower().endswith(".json") else source
    return posixpath.dirname(result) == posixpath.dirname(source)


def _named(scenes: Sequence[Found], folder: Location) -> Iterator[_Named]:
    # Many scenes share a folder, and finding a folder's address may ask the disk.
    folder_address = cache(lambda filesystem, path: Location(filesystem, path).address)

    def address(location: Location) -> str:
        return f"{folder_address(location.filesystem, location.parent.path)}/{location.base_name}"

    for scene in scenes:
        stem = _stem(scene)
        yield _Named(scene, address(scene.location), stem, address(folder.child(stem)))


def _is_in_results_folder(home: str, named: _Named) -> bool:
    """Whether a search found the scene in the results' folder, which lies inside the root."""
    scene, address = named.scene, named.address
    root = address.removesuffix(f"/{scene.path}")
    return (
        scene.path is not None
        and is_same_or_parent(home, address)
        and not is_same_or_parent(home, root)
    )


def _check_results_differ(pairs: Sequence[Pair]) -> None:
    taken: dict[str, Found] = {}
    for scene, path, _ in pairs:
        if scene.view is None and isinstance(scene.entry.filesystem, Unreachable):
            continue
        if (other := taken.setdefault(path.lower(), scene)) is not scene:  # some disks ignore case
            advice: str = "keep their folders with " + RECURSIVE
            if scene.view is not None:
                advice = "convert each Scene by itself"
            elif scene.path or scene.location.parent.name == other.location.parent.name:
                advice = "rename one"
            raise OptionError(
                f"{other.location.name} and {scene.location.name} have one name, and would both be "
                f"written to {path}; " + advice + ", or convert them to different folders"
            )


def _stem(scene: Found) -> str:
    path = scene.path
    if path is None:
        name = scene.location.name.partition("::")[0].replace("\\", "/")
        path = posixpath.normpath(name if scene.location.filesystem.listable else unquote(name))
        path = posixpath.dirname(path) if path.lower().endswith(JSON_SUFFIXES) else path
        path = posixpath.basename(path)
    path = "/".join(filter(None, path.split("/")))  # an object's key may have `//` in it
    ending = ".zip" if path.lower().endswith(".zip") else ending_of(path)
    stem = path[: -len(ending)] if ending and ending.startswith(".") else path
    return stem.strip("<>") if scene.view is not None else stem  # arrays have no file's name
