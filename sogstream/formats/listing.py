"""Which scenes are under a folder, or match a glob. Names tell it, and no scene is opened."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from sogstream.errors import NotFoundError, OptionError, SogError
from sogstream.formats.containers import LCC2_SUFFIX, SOG_SUFFIXES
from sogstream.formats.finding import read_document
from sogstream.formats.findings import Findings
from sogstream.formats.sog.index import parse_index
from sogstream.io.background import gather
from sogstream.io.filesystem import Adapter
from sogstream.io.locating import Source, StorageOptions, as_list, locate_many
from sogstream.io.location import Location
from sogstream.io.publishing import SCRATCH
from sogstream.limits import Limits
from sogstream.model.fields import is_known

_INDEX = "lod-meta.json"
_IMAGES = (".webp", ".png", ".jpg", ".jpeg", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".qoi")
_PART, _LCC2_PARTS = re.compile(r"\d+_\d+(\.sog)?"), re.compile("data")
_SKY = re.compile(r"(env|environment|sky)(\.sog)?")
_UNLISTED = (".", "__MACOSX", SCRATCH)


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
    return found


def scenes_under(root: Location) -> list[Found]:
    if not root.filesystem.listable:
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


@dataclass
class _Folder:
    files: list[str] = field(default_factory=list)
    folders: dict[str, _Folder] = field(default_factory=dict)


def _tree(paths: Iterable[str]) -> _Folder:
    """Without hidden files and folders. An object's key may have folders with empty names."""
    root = _Folder()
    for path in paths:
        *parents, name = path.split("/")
        folder = root
        for parent in parents:
            if parent.startswith(_UNLISTED):
                break
            folder = folder.folders.get(parent) or folder.folders.setdefault(parent, _Folder())
        else:
            if not name.startswith("."):
                folder.files.append(name)
    return root


def _scenes(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each scene's path, and that of the file which opens it."""
    pending = [("", _tree(paths), False)]
    while pending:
        prefix, folder, is_part = pending.pop()
        path, names = prefix[:-1], folder.files
        if "zarr.json" in names and any(map(_is_array_of_a_store, folder.folders)):
            yield path, f"{prefix}zarr.json"
            continue
        indexes = [name for name in names if name.lower().endswith(LCC2_SUFFIX)]
        indexes = [_INDEX] if _INDEX in names else indexes
        yield from ((path if len(indexes) == 1 else prefix + n, prefix + n) for n in indexes)
        inside = [*names, *folder.folders]
        parts = set(inside if is_part else _parts_among(inside, indexes[0]) if indexes else ())
        bundles = [name for name in names if name.lower().endswith(SOG_SUFFIXES)]
        yield from ((prefix + name, prefix + name) for name in bundles if name not in parts)
        # Other programs write a meta.json too. One that stands alone is a broken scene.
        has_meta = "meta.json" in names and not (is_part or indexes)
        if has_meta and (_has_images(folder) or not (bundles or folder.folders)):
            yield path, f"{prefix}meta.json"
        pending += [(f"{prefix}{n}/", inner, n in parts) for n, inner in folder.folders.items()]


def _parts_among(names: list[str], index: str) -> list[str]:
    """Of the names beside an index: those that writers give to parts, or failing any, all."""
    usual = _PART if index == _INDEX else _LCC2_PARTS
    if not any(map(usual.fullmatch, names)):
        return names
    return [name for name in names if usual.fullmatch(name) or _SKY.fullmatch(name)]


def _has_images(folder: _Folder) -> bool:
    """Whether it has more pictures than a thumbnail, in it or in a folder such as `images`."""
    near = [folder, *(one for one in folder.folders.values() if "meta.json" not in one.files)]
    names = [name.lower() for one in near for name in one.files]
    return "means_l.webp" in names or sum(name.endswith(_IMAGES) for name in names) >= 5


def _is_array_of_a_store(name: str) -> bool:
    return is_known(name) or name in ("sog-tables", "scene_id", "splat_id")


def _check_is_one_level(matches: Sequence[Location], limits: Limits) -> None:
    """Levels are alternatives, so a glob that takes parts of several would count splats twice."""
    if len(matches) < 2:
        return
    shared: Counter[str] = Counter()
    for match in matches:
        shared.update({match.path.rsplit("/", up)[0] for up in (1, 2, 3)} - {match.path})
    # In a ZIP the top folder has no name. On an object store that would be outside the bucket.
    if isinstance(matches[0].filesystem, Adapter):
        shared[""] = len(matches)
    folders = [Location(matches[0].filesystem, path) for path, count in shared.items() if count > 1]
    paths = {match.path.removesuffix("/meta.json") for match in matches}
    # An LCC2 index has no fixed name, so a folder is listed only if its layout suggests one.
    lcc2_folders = {path.rpartition("/data/3dgs/")[0] for path in paths if "/data/3dgs/" in path}

    def levels_matched(folder: Location) -> tuple[str, int]:
        with suppress(SogError):
            names = folder.files(recursive=False) if folder.path in lcc2_folders else ()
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

    for name, levels in gather(levels_matched, folders, at=matches[0]):
        if levels > 1:
            raise OptionError(
                f"the glob matches parts of several levels of one streamed scene, {name}; levels "
                "are alternatives, so open that index, or use -r (recursive=True) for a batch"
            )
