"""Which scenes are under a folder, or match a glob. Names tell it, and only indexes are read.

A `meta.json` marks a scene unless its folder has bundles or subfolders but no scene's images, and a
`zarr.json` does so beside a store's arrays. A broken index names no parts. `__MACOSX` and
`lost+found` are passed over, and a folder that several paths lead to is searched once. These cannot
be searched: a folder that may not be read, a broken link, a link to a folder above the root, and a
link to a folder on a server such as SFTP.
"""

from __future__ import annotations

import os
import posixpath
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sogstream.errors import NotFoundError, OptionError, SogError, SourceError
from sogstream.formats.containers import LCC2_SUFFIX, SOG_SUFFIXES
from sogstream.formats.findings import Findings
from sogstream.formats.scene_files import UNLISTED, read_document
from sogstream.formats.sog.index import Index, parse_index
from sogstream.formats.table import FORMATS, READ, SINGLE_FILE_SUFFIXES, ending_of
from sogstream.io.background import gather
from sogstream.io.filesystem import Adapter, Unreachable
from sogstream.io.locating import Source, StorageOptions, as_list, locate_many
from sogstream.io.location import Location
from sogstream.io.origins import Origin, origin_of
from sogstream.limits import Limits
from sogstream.model.fields import is_known
from sogstream.model.view import View
from sogstream.spelling import FORMATS_TO_FIND, RECURSIVE
from sogstream.text import brief

_INDEX = "lod-meta.json"
_SINGLE_FILES = (*SOG_SUFFIXES, *SINGLE_FILE_SUFFIXES)
_IMAGES = (".webp", ".png", ".jpg", ".jpeg", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".qoi")


class Found(NamedTuple):
    location: Location  # a bundle or a folder, as users name it
    entry: Location  # the file to open, which spares looking for it
    path: str | None  # from the root, if it was found under one
    view: View | None = None  # of a Scene that the caller has opened already

    @classmethod
    def of(cls, view: View) -> Found:
        named = Location(Unreachable(view.name, SourceError(f"{view.name} is open already")), "")
        return cls(named, named, None, view)

    @property
    def in_process(self) -> bool:
        return self.entry.in_process if self.view is None else self.view.in_process

    @property
    def remote(self) -> bool:
        return self.entry.remote if self.view is None else self.view.remote

    @property
    def origins(self) -> tuple[Origin, ...]:
        return (origin_of(self.entry),) if self.view is None else self.view.origins


class Search:
    """What a search of folders looks for. It counts the splat files of other formats."""

    def __init__(self, formats: str | Iterable[str] | None = None) -> None:
        if formats is None:
            formats = ["sog", "zarr"]
        names = [formats] if isinstance(formats, str) else formats
        self._names = {str(name).lower() for name in names}
        if not self._names or not self._names <= set(READ):
            raise OptionError(
                f"the formats to look for are {brief(sorted(self._names))}; "
                f"expected some of {', '.join(READ)}"
            )
        if "ply" in self._names:
            self._names.add("compressed-ply")
        self.passed_over: Counter[str] = Counter()

    @classmethod
    def of(cls, recursive: bool, formats: str | Iterable[str] | None) -> Search | None:
        """Names and globs are taken as they are, so without `recursive` there is no search."""
        if formats is not None and not recursive:
            raise OptionError(FORMATS_TO_FIND + " says what a search looks for; add " + RECURSIVE)
        return cls(formats) if recursive else None

    def advice(self) -> str:
        """Say what was passed over, if anything was."""
        if not (count := self.passed_over.total()):
            return ""
        names = ", ".join(sorted({name.removeprefix("compressed-") for name in self.passed_over}))
        files = "file" if count == 1 else "files"
        return (
            f"passed over {count:,} other splat {files} ({names}); choose with " + FORMATS_TO_FIND
        )

    def takes(self, entry: str) -> bool:
        ending = ".zarr" if posixpath.basename(entry) == "zarr.json" else ending_of(entry)
        name = next(format.name for format in FORMATS if ending in format.reads)
        if name not in self._names:
            self.passed_over[name] += 1
        return name in self._names


def expand(
    sources: Source | Iterable[Source | View],
    storage_options: StorageOptions,
    limits: Limits,
    *,
    search: Search | None = None,
    lenient: bool = False,
) -> list[Found]:
    """The scenes that these names, globs or, with a `search`, folders stand for."""
    found = []
    for source in as_list(sources):  # type: ignore[arg-type]
        if isinstance(source, View):
            found.append(Found.of(source))
            continue
        matches = locate_many([source], storage_options, limits, lenient=lenient and not search)
        if search:
            for root in matches:
                found += scenes_under(root, search, limits, lenient=lenient)
        else:
            _check_is_one_level(matches, limits)
            found += [Found(match, match, None) for match in matches]
    return found


def scenes_under(
    root: Location, search: Search, limits: Limits, *, lenient: bool = False
) -> list[Found]:
    """With `lenient`, a folder that cannot be searched counts as a scene that fails to open."""
    if not root.filesystem.listable:
        raise OptionError(f"{root.name} cannot be listed; name its scenes one by one")
    tree = _tree_of_keys(root.files()) if root.filesystem.is_object_store else _walk(root)
    if not (tree.files or tree.folders):
        with suppress(SogError):
            if root.exists():
                return [Found(root, root, None)]
        if not root.reading(lambda fs: fs.exists(root.path)):
            raise NotFoundError(f"{root.name}: no such folder, or nothing under this prefix")
    found, candidates = [], list(_candidates(tree))
    for path, entry, error in _without_parts(root, candidates, limits):
        if not (error or search.takes(entry)):
            continue
        location = root.child(path) if path else root
        if error and not lenient:
            raise error
        file = Location(Unreachable(location.name, error), "") if error else root.child(entry)
        found.append(Found(location, file, path or None))
    return sorted(found, key=lambda scene: scene.path or "")


# From a listing to a tree of names


@dataclass
class _Folder:
    files: list[str] = field(default_factory=list)
    folders: dict[str, _Folder] = field(default_factory=dict)
    error: SogError | None = None  # why the folder could not be searched

    @property
    def is_store(self) -> bool:
        return "zarr.json" in self.files and any(map(_is_array_of_a_store, self.folders))


def _tree_of_keys(keys: Iterable[str]) -> _Folder:
    """An object store has only keys, whose folders may even have empty names."""
    root = _Folder()
    for key in keys:
        *parents, name = key.split("/")
        folder = root
        for parent in parents:
            if parent.startswith(UNLISTED):
                break
            folder = folder.folders.get(parent) or folder.folders.setdefault(parent, _Folder())
        else:
            if not name.startswith("."):
                folder.files.append(name)
    return root


def _walk(root: Location) -> _Folder:
    """Links are followed last and no folder is entered twice, so each scene is found once."""
    tree, seen = _Folder(), set[str]()
    pending = deque([(root, tree, False)])
    while pending:
        location, folder, is_link = pending.pop()
        real = os.path.realpath(location.path) if root.is_local else location.path
        if real in seen:
            continue
        seen.add(real)
        try:
            if is_link:
                _check_may_follow(location, root)
            links = _list_into(folder, location)
        except SogError as error:
            if isinstance(error, NotFoundError) and not is_link:
                continue  # it was removed a moment ago
            if folder is tree:
                raise
            folder.error = error
            continue
        for name, inner in () if folder.is_store else folder.folders.items():
            add = pending.appendleft if name in links else pending.append
            add((location.child(name), inner, name in links))
    return tree


def _list_into(folder: _Folder, location: Location) -> set[str]:
    """Fill in the folder's names, and return those of its subfolders that are links."""
    links = set()
    listed = location.reading(lambda fs: fs.ls(location.path, detail=True), fresh=True)
    for details in sorted(listed, key=lambda details: details["name"]):
        path, kind = details["name"].strip("/"), details["type"]
        name = path.rpartition("/")[2]
        if path == location.path.strip("/") or name.startswith(UNLISTED) or name == "lost+found":
            continue
        if kind not in ("file", "directory") or details.get("islink"):
            kind = _kind_behind_link(location.child(name))
            links.add(name)
        if kind == "directory":
            folder.folders[name] = _Folder()
        else:
            folder.files.append(name)
    return links


def _kind_behind_link(link: Location) -> str:
    """A broken link may stand for a folder of scenes, unless its name has a file's suffix."""
    with suppress(SogError):
        return str(link.reading(lambda fs: fs.info(link.path))["type"])
    return "file" if posixpath.splitext(link.path)[1][1:2].isalpha() else "directory"


def _check_may_follow(link: Location, root: Location) -> None:
    advice = "to search it, name it as a source"
    if not root.is_local:  # a server does not tell where a link leads, so a loop would never end
        raise SourceError(f"{link.name} is a link, and only local links are followed; {advice}")
    if Path(root.path).resolve().is_relative_to(os.path.realpath(link.path)):
        raise SourceError(f"{link.name} is a link to a folder above {root.name}; {advice}")


# From a tree of names to scenes


class _Candidate(NamedTuple):
    path: str  # from the root
    entry: str  # the path of the file to open
    error: SogError | None = None


def _candidates(tree: _Folder) -> Iterator[_Candidate]:
    """Yield every file or folder that has the name of a scene."""
    pending = [("", tree)]
    while pending:
        prefix, folder = pending.pop()
        path = prefix[:-1]
        if folder.error:
            yield _Candidate(path, path, folder.error)
        elif folder.is_store:
            yield _Candidate(path, f"{prefix}zarr.json")
        else:
            singles = [name for name in folder.files if name.lower().endswith(_SINGLE_FILES)]
            if "tileset.json" in folder.files:  # its tiles overlap, and are no scenes
                singles = [name for name in singles if not name.endswith(".glb")]
            documents = [name for name in folder.files if _is_index(name)]
            # Other programs write a meta.json too, but a lone meta.json is a broken scene.
            is_alone = not (singles or documents or folder.folders)
            if "meta.json" in folder.files and (is_alone or _has_images(folder)):
                documents.append("meta.json")
            for name in (*singles, *documents):
                opens_the_folder = name == _INDEX or documents == [name]
                yield _Candidate(path if opens_the_folder else prefix + name, prefix + name)
            pending += [(f"{prefix}{name}/", inner) for name, inner in folder.folders.items()]


def _without_parts(root: Location, found: list[_Candidate], limits: Limits) -> list[_Candidate]:
    """The parts of a streamed scene are the files that its index names."""

    def parts_of(entry: str) -> list[str]:
        with suppress(SogError):  # a broken index hides nothing, and fails when it is opened
            folder = entry.removesuffix(posixpath.basename(entry))
            return [folder + path for path in _read_index(root.child(entry), limits).files]
        return []

    indexes = [candidate.entry for candidate in found if _is_index(candidate.entry)]
    parts = {part for named in gather(parts_of, indexes, at=root) for part in named}
    parts |= {part.removesuffix("/meta.json") for part in parts}
    return [
        candidate
        for candidate in found
        if _is_index(candidate.entry) or not {candidate.path, candidate.entry} & parts
    ]


def _is_index(path: str) -> bool:
    return posixpath.basename(path) == _INDEX or path.lower().endswith(LCC2_SUFFIX)


def _read_index(file: Location, limits: Limits) -> Index:
    document = read_document(file, limits)
    return parse_index(document.content, file.name, limits, Findings(go_on=True))


def _has_images(folder: _Folder) -> bool:
    """Whether the folder, or a subfolder such as `images`, has more pictures than a thumbnail."""
    near = [folder, *(inner for inner in folder.folders.values() if "meta.json" not in inner.files)]
    names = [name.lower() for inner in near for name in inner.files]
    return "means_l.webp" in names or sum(name.endswith(_IMAGES) for name in names) >= 5


def _is_array_of_a_store(name: str) -> bool:
    return is_known(name) or name in ("sog-tables", "scene_id", "splat_id")


# Globs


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

    def is_matched(file: Location) -> bool:
        return file.path.removesuffix("/meta.json") in paths

    def levels_matched(folder: Location) -> tuple[str, int]:
        with suppress(SogError):
            names = folder.files(recursive=False) if folder.path in lcc2_folders else ()
            name = next((name for name in names if name.lower().endswith(LCC2_SUFFIX)), _INDEX)
            index = _read_index(folder.child(name), limits)
            levels = sum(
                any(is_matched(folder.child(part)) for part, _ in index.parts_of(level))
                for level in index.readable_levels
            )
            return index.name, levels + is_matched(folder.child(name))
        return "", 0

    for name, levels in gather(levels_matched, folders, at=matches[0]):
        if levels > 1:
            raise OptionError(
                f"the glob matches parts of several levels of one streamed scene, {name}; levels "
                "are alternatives, so open that index, or use " + RECURSIVE + " for a batch"
            )
