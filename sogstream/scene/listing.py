"""Which scenes are under a folder, or match a glob. Names tell it, and no scene is opened."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sogstream.errors import NotFoundError, OptionError, SogError
from sogstream.io.background import gather
from sogstream.io.locating import Source, StorageOptions, as_list, locate, locate_many
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.scene.finding import read_document
from sogstream.sog.containers import LCC2_SUFFIX, SOG_SUFFIXES
from sogstream.sog.fields import is_known
from sogstream.sog.findings import Findings
from sogstream.sog.streamed import parse_index

_INDEX = "lod-meta.json"
_IMAGES = (".webp", ".png", ".jpg", ".jpeg", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".qoi")
_UNLISTED = ("__MACOSX", "sogstream-unfinished")


class Found(NamedTuple):
    location: Location  # a bundle or a folder, as users name it
    entry: Location  # the file to open, which spares looking for it
    path: str | None  # from the root, if it was found under one


def expand(
    sources: Source | Iterable[Source],
    storage_options: StorageOptions,
    limits: Limits,
    *,
    recursive: bool = False,
    lenient: bool = False,
) -> list[Found]:
    """The scenes that these names, globs or, if `recursive`, folders stand for."""
    found = []
    for source in as_list(sources):
        matches = locate_many([source], storage_options, limits, lenient=lenient and not recursive)
        if recursive:
            found += [scene for root in matches for scene in scenes_under(root)]
        else:
            _check_is_one_level(matches, limits)
            found += [Found(match, match, None) for match in matches]
    if not found:
        root = locate(as_list(sources)[0], storage_options, limits)
        raise NotFoundError(f"{root.name} holds no scene")
    return found


def scenes_under(root: Location) -> list[Found]:
    if not root.listable:
        raise OptionError(f"{root.name} cannot be listed; name its scenes one by one")
    if not (files := root.files()):
        with suppress(SogError):
            if root.exists():
                return [Found(root, root, None)]
        if not root.reading(lambda fs: fs.exists(root.path)):
            raise NotFoundError(f"{root.name}: no such folder, or nothing under this prefix")
    return [
        Found(root.child(path) if path else root, root.child(entry), path or None)
        for path, entry in sorted(_scenes(files))
    ]


def _scenes(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each scene's path, and that of the file which opens it."""
    files: dict[str, list[str]] = {"": []}
    folders: dict[str, list[str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        missing = folder
        while missing not in files:
            files[missing] = []
            parent = posixpath.dirname(missing)
            folders.setdefault(parent, []).append(missing)
            missing = parent
        files[folder].append(name)
    pending = [""]
    while pending:
        folder = pending.pop()
        names = [name for name in files[folder] if not name.startswith(".")]
        inner = [
            path
            for path in folders.get(folder, ())
            if not posixpath.basename(path).startswith((".", *_UNLISTED))
        ]
        indexes = [name for name in names if name.lower().endswith(LCC2_SUFFIX)]
        if _INDEX in names or len(indexes) == 1:  # all below it are its parts
            yield folder, posixpath.join(folder, _INDEX if _INDEX in names else indexes[0])
        elif indexes:
            yield from _files(folder, indexes)
        elif "zarr.json" in names and any(map(_is_array_of_a_store, inner)):
            yield folder, posixpath.join(folder, "zarr.json")
        else:
            bundles = [name for name in names if name.lower().endswith(SOG_SUFFIXES)]
            yield from _files(folder, bundles)
            # Other programs write a meta.json too. One that stands alone is a broken scene.
            near = [names, *(files[path] for path in inner if "meta.json" not in files[path])]
            images = sum(name.lower().endswith(_IMAGES) for listed in near for name in listed)
            if "meta.json" in names and (images >= 5 or not (bundles or inner)):
                yield folder, posixpath.join(folder, "meta.json")
            pending += inner


def _files(folder: str, names: list[str]) -> list[tuple[str, str]]:
    """Scenes that are named by the very file which opens them."""
    return [(path := posixpath.join(folder, name), path) for name in names]


def _is_array_of_a_store(path: str) -> bool:
    name = posixpath.basename(path)
    return is_known(name) or name in ("sog-tables", "scene_id", "splat_id")


def _check_is_one_level(matches: Sequence[Location], limits: Limits) -> None:
    """Levels are alternatives, so a glob that takes parts of several would count splats twice."""
    if len(matches) < 2:
        return
    shared: Counter[str] = Counter()
    for match in matches:
        parent = match.parent
        shared.update({parent.path, parent.parent.path, parent.parent.parent.path})
    folders = [Location(matches[0].via, path) for path, count in shared.items() if count > 1]
    paths = {match.path.removesuffix("/meta.json") for match in matches}

    def levels_matched(folder: Location) -> tuple[str, int]:
        with suppress(SogError):
            is_lcc2 = folder.base_name != "data" and any("/data/3dgs/" in path for path in paths)
            names = folder.files(recursive=False) if is_lcc2 else ()
            name = next((name for name in names if name.lower().endswith(LCC2_SUFFIX)), _INDEX)
            document = read_document(folder.child(name), limits)
            index = parse_index(document.content, document.location.name, limits, Findings())
            return index.name, (document.location.path in paths) + sum(
                any(
                    folder.child(part).path.removesuffix("/meta.json") in paths for part, _ in parts
                )
                for parts in map(index.parts_of, index.readable_levels)
            )
        return "", 0

    for name, levels in gather(levels_matched, folders, remote=matches[0].remote):
        if levels > 1:
            raise OptionError(
                f"the glob matches parts of several levels of one streamed scene, {name}; levels "
                "are alternatives, so open that index, or use -r (recursive=True) for a batch"
            )
