"""From whatever the user named (a file, a folder, a ZIP) to the file that opens the scene."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sogstream.errors import AccessError, FormatError, LimitError, NotFoundError, SogError
from sogstream.formats import containers
from sogstream.formats.containers import BUNDLE_SUFFIXES, JSON_SUFFIXES, LCC2_SUFFIX, SOG_SUFFIXES
from sogstream.formats.documents import PAGE_BYTES, is_json, is_web_page, look_alike, parse_json
from sogstream.formats.table import HEAD_BYTES, SINGLE_FILE_SUFFIXES, SceneFile, format_of_file
from sogstream.io.background import gather
from sogstream.io.changes import Snapshot
from sogstream.io.filesystem import BytesFile, Fetched, FolderError, TooLargeError
from sogstream.io.location import Location
from sogstream.io.publishing import SCRATCH
from sogstream.io.zip_files import END_RECORD, TAIL_BYTES, ZipFiles, zip_root
from sogstream.limits import Limits, remedy
from sogstream.spelling import FORMATS_TO_FIND, RECURSIVE
from sogstream.text import brief

DOCUMENT_NAMES = ("lod-meta.json", "meta.json", "zarr.json")  # the first that is there wins
UNLISTED = (".", "__MACOSX", SCRATCH)  # how the names of hidden files and folders start
_INDEX_KEYS = (b'"lodLevels"', b'"totalLevels"', b'"zarr_format"')
_FILE_SUFFIXES = (*JSON_SUFFIXES, *BUNDLE_SUFFIXES, *SINGLE_FILE_SUFFIXES)
_MOST_NESTED_ZIPS = 4
_FOR_MANY = (
    "for a folder of many scenes, use a glob such as FOLDER/*.sog or FOLDER/*.ply, or "
    + RECURSIVE
    + ", with "
    + FORMATS_TO_FIND
    + " for PLY, SPZ, .splat and glTF files"
)


class WebPageError(FormatError):
    """A server sent HTML, as servers do for a folder, and some for any file that they lack."""


def find_scene_file(
    location: Location, limits: Limits, nesting: int = 0, stated: str | None = None
) -> SceneFile:
    """`stated` is the caller's word for a format of one file, and counts as its suffix would."""
    name = location.base_name.lower()
    if isinstance(location.filesystem, ZipFiles) and not location.path:
        return _in_archive(location, limits, nesting)
    if name.endswith(".zarr"):
        with suppress(NotFoundError, AccessError, WebPageError):
            return read_document(location.child("zarr.json"), limits)
    try:
        if name.endswith(JSON_SUFFIXES):
            return read_document(location, limits)
        # The suffix goes first, since a format without a header may start as a ZIP or JSON does.
        if (stated or name.endswith(SINGLE_FILE_SUFFIXES)) and (
            found := _if_recognised(location, location.head(HEAD_BYTES), stated)
        ):
            return found
        return _sniff(location, limits, nesting)
    except (NotFoundError, AccessError, WebPageError) as error:
        if not isinstance(error, FolderError) and name.endswith(_FILE_SUFFIXES):
            raise
        if isinstance(location.filesystem, BytesFile):
            raise
        failure = error
    return _in_folder(location, limits, failure)


def read_document(file: Location, limits: Limits) -> SceneFile:
    limit = "meta_bytes" if file.base_name == "meta.json" else "index_bytes"
    try:
        return _parse(file, file.read(getattr(limits, limit)), limits)
    except TooLargeError as error:
        raise LimitError(f"{error}; " + remedy(limit)) from None
    except MemoryError:
        raise LimitError(f"{file.name}: out of memory for the JSON") from None


def _sniff(file: Location, limits: Limits, nesting: int) -> SceneFile:
    """Tell a file's kind by its bytes. The tail comes first, since it alone opens most bundles."""
    tail = file.tail(TAIL_BYTES)
    whole = len(tail.data) == tail.size
    head = bytes(tail.data) if whole else b"PK"
    if not whole and END_RECORD not in bytes(tail.data):
        head = bytes(file.read_range(0, HEAD_BYTES))
    if head.startswith(b"PK"):
        return _in_archive(zip_root(file, limits, tail), limits, nesting)
    if is_json(head):
        return _parse(file, tail, limits) if whole else read_document(file, limits)
    if found := _if_recognised(file, tail._replace(data=head[:HEAD_BYTES])):
        return found
    if not whole and is_web_page(head):
        head = bytes(file.read_range(0, PAGE_BYTES))
    raise _wrong_kind(file, head)


def _if_recognised(
    location: Location, head: Fetched, stated: str | None = None
) -> SceneFile | None:
    file = SceneFile(
        location, Snapshot.of(location, head), {}, head, is_document=False, stated=stated
    )
    return file if format_of_file(file) else None


def _parse(file: Location, fetched: Fetched, limits: Limits) -> SceneFile:
    data = bytes(fetched.data)
    if not is_json(data):
        raise _wrong_kind(file, data[:PAGE_BYTES])
    if len(data) > limits.meta_bytes and not any(key in data for key in _INDEX_KEYS):
        limits.check("meta_bytes", len(data), file.name, "bytes of JSON")
    content = parse_json(data, file.name)
    if fetched.url and (redirected := getattr(file.filesystem, "redirected", None)):
        file = _where_its_files_are(file, redirected(fetched.url), content, "?" in fetched.url)
    head = fetched._replace(data=data[:HEAD_BYTES])
    return SceneFile(file, Snapshot.of(file, fetched), content, head, is_document=True)


def _where_its_files_are(
    file: Location, final: Location, content: dict[str, Any], is_signed: bool
) -> Location:
    """A request for `file` was redirected to `final`. Return the URL that the images are beside.

    A short link leads to the scene's real folder. But a server may also redirect only the JSON,
    and keep the images at the URL that was asked for.
    """
    if final.name == file.name or not final.base_name.lower().endswith(JSON_SUFFIXES):
        return file
    if not file.base_name.lower().endswith(JSON_SUFFIXES):
        return final
    if is_signed and final.base_name == file.base_name:  # the signature covers only the JSON
        return file
    if (path := containers.first_file(content)) is None:
        return final if final.base_name == file.base_name else file
    try:
        return final if final.parent.child(path).exists() else file
    except AccessError:
        if is_signed:
            return file
        raise


def _wrong_kind(file: Location, head: bytes) -> FormatError:
    if head.startswith(b"PK"):
        return FormatError(f"{file.name}: expected JSON, but it is a ZIP file; name it .sog")
    kind = look_alike(head, file.base_name)
    error = WebPageError if is_web_page(head) else FormatError
    hint = "; .splat needs its suffix or its format" if kind.startswith("something") else ""
    return error(
        f"{file.name}: expected a SOG bundle or its JSON, PLY, SPZ or GLB, but it is {kind}{hint}"
    )


def _in_folder(folder: Location, limits: Limits, as_file: SogError) -> SceneFile:
    """`as_file` is the error that opening the location as a file gave."""

    def attempt(name: str) -> SceneFile | SogError:
        try:
            return read_document(folder.child(name), limits)
        except SogError as error:
            return error

    # A server is asked for all the names at once, and a disk only until a name is found.
    names = DOCUMENT_NAMES
    failures = [as_file]
    for answer in gather(attempt, names, at=folder) if folder.remote else map(attempt, names):
        if isinstance(answer, SceneFile):
            # Other programs write a meta.json too.
            is_foreign = answer.location.base_name == "meta.json" and "means" not in answer.content
            if is_foreign and folder.filesystem.listable:
                return _among_files(folder, limits) or answer
            return answer
        # A bucket that may not be listed answers 403 for a file that is not there.
        hidden = folder.remote and isinstance(answer, AccessError | WebPageError)
        if not hidden and not isinstance(answer, NotFoundError):
            raise answer
        failures.append(answer)
    if isinstance(as_file, FolderError):
        if folder.filesystem.listable and (found := _among_files(folder, limits)):
            return found
        failures[0] = NotFoundError(
            f"{folder.name} holds no {' or '.join(DOCUMENT_NAMES)}; " + _FOR_MANY
        )
    denied = [failure for failure in failures if isinstance(failure, AccessError)]
    raise (denied or failures)[0]


def _among_files(folder: Location, limits: Limits) -> SceneFile | None:
    """Return the folder's only scene: a JSON file of any name, or else a bundle."""
    names = sorted(folder.files(recursive=False))
    candidates, bundles = containers.json_files(names), containers.bundles(names)
    documents = {}
    for name in candidates:
        # Broken JSON is an error if it is the folder's only candidate, or if it is an index,
        # whose parts the bundles beside it are. Other broken JSON is passed over.
        must_parse = name.lower().endswith(LCC2_SUFFIX) or (len(candidates) == 1 and not bundles)
        faults = (WebPageError,) if must_parse else (FormatError, LimitError)
        with suppress(NotFoundError, *faults):
            documents[name] = read_document(folder.child(name), limits)
    scenes = {
        name: document
        for name, document in documents.items()
        if containers.is_scene(document.content)
    }
    found = list(scenes) or bundles
    if len(scenes) == 1 and containers.is_index(scenes[found[0]].content):
        return scenes[found[0]]
    if not found and len(candidates) == 1:  # the reader will say why this JSON is no scene
        found = list(documents)
    if not found:
        return None
    # A scene's JSON wins over the bundles beside it, as a meta.json does, but not over subfolders.
    others = [path for path in _scene_files(folder.files()) if "/" in path]
    if len(everything := sorted({*found, *others})) > 1:
        raise NotFoundError(
            f"{folder.name} holds several scenes, {brief(everything)}; " + _FOR_MANY
        )
    return documents.get(found[0]) or find_scene_file(folder.child(found[0]), limits)


def _scene_files(paths: Iterable[str]) -> list[str]:
    """The paths that are, by their names, bundles or the JSON of scenes."""
    return [
        path
        for path in paths
        if posixpath.basename(path) in DOCUMENT_NAMES
        or path.lower().endswith((*SOG_SUFFIXES, LCC2_SUFFIX))
        if not any(name.startswith(UNLISTED) for name in path.split("/"))
    ]


def _in_archive(root: Location, limits: Limits, nesting: int) -> SceneFile:
    name, paths = root.name, list(root.files())
    if nesting >= _MOST_NESTED_ZIPS:
        raise LimitError(f"{name}: ZIP files nested past the limit of {_MOST_NESTED_ZIPS}")
    stores = [path for path in paths if posixpath.basename(path) == "zarr.json"]
    splat_files = [path for path in paths if path.lower().endswith(SINGLE_FILE_SUFFIXES)]
    has_images = any(path.lower().endswith(".webp") for path in paths)
    candidates = (  # the first kind of file that the ZIP holds wins
        [path for path in paths if posixpath.basename(path) == "lod-meta.json"],
        [path for path in paths if path.lower().endswith(LCC2_SUFFIX)],
        [path for path in paths if posixpath.basename(path) == "meta.json"],
        sorted(stores, key=lambda path: path.count("/"))[:1],
        [path for path in paths if path.lower().endswith(BUNDLE_SUFFIXES)],
        [] if has_images else splat_files,  # a JSON file beside these holds cameras or settings
        [path for path in paths if path.lower().endswith(".json")],
        splat_files,
    )
    found = next(filter(None, candidates), None)
    if found is None:
        raise FormatError(f"{name}: meta.json is missing from the ZIP, which holds {brief(paths)}")
    if home := posixpath.dirname(found[0]):  # a scene owns only what is below its own folder
        others = (path for path in _scene_files(paths) if not path.startswith(f"{home}/"))
        found = list(dict.fromkeys([*found, *others]))
    if len(found) > 1:
        raise FormatError(
            f"{name} holds {len(found)} scenes, {brief(found)}; expected one. "
            f"Choose one with zip://{found[0]}::{name}"
        )
    return find_scene_file(root.child(found[0]), limits, nesting + 1)
