"""From whatever the user named (a bundle, a folder, a JSON file) to the scene's JSON."""

import posixpath
from contextlib import suppress
from typing import Any, NamedTuple

from sogstream.digests import digest
from sogstream.errors import AccessError, FormatError, LimitError, NotFoundError, SogError
from sogstream.limits import Limits, remedy
from sogstream.sog import containers
from sogstream.sog.containers import BUNDLE_SUFFIXES, JSON_SUFFIXES, LCC2_SUFFIX
from sogstream.sog.documents import PAGE_BYTES, is_json, is_web_page, look_alike, parse_json
from sogstream.sources.archive import END_RECORD, TAIL_BYTES, Archive, ZipPlace
from sogstream.sources.files import Fetched, FolderError, Opened, Place, TooLargeError, base_name
from sogstream.text import brief
from sogstream.threads import gather

DOCUMENT_NAMES = ("lod-meta.json", "meta.json", "zarr.json")  # the first that is there wins
_MOST_NESTED_ZIPS = 4


class Document(NamedTuple):
    place: Place
    opened: Opened
    content: dict[str, Any]


class WebPageError(FormatError):
    """Servers answer so for a folder, and some for any file that they lack."""


def find_document(place: Place, limits: Limits, nesting: int = 0) -> Document:
    name = base_name(place).lower()
    if isinstance(place, ZipPlace) and place.archive is not None:
        return _in_archive(place.archive, limits, nesting)
    if name.endswith(".zarr"):
        with suppress(NotFoundError, AccessError, WebPageError):
            return _read(place.child("zarr.json"), limits)
    try:
        return (
            _read(place, limits) if name.endswith(JSON_SUFFIXES) else _sniff(place, limits, nesting)
        )
    except (NotFoundError, AccessError, WebPageError) as error:
        if not isinstance(error, FolderError) and name.endswith(JSON_SUFFIXES + BUNDLE_SUFFIXES):
            raise
        failure = error
    return _in_folder(place, limits, failure)


def _sniff(place: Place, limits: Limits, nesting: int) -> Document:
    """The tail comes first: it is all that opening most bundles takes."""
    file = place.as_file()
    tail = file.read_range(-TAIL_BYTES, None)
    whole = len(tail.data) == tail.version.size
    head = bytes(tail.data) if whole else b"PK"
    if not whole and END_RECORD not in bytes(tail.data):
        head = bytes(file.read_range(0, 4096).data)
    if head.startswith(b"PK"):
        return _in_archive(Archive(file, limits, tail), limits, nesting)
    if is_json(head):
        return _parse(place, tail, limits) if whole else _read(place, limits)
    if not whole and is_web_page(head):
        head = bytes(file.read_range(0, PAGE_BYTES).data)
    raise _wrong_kind(place, head)


def _read(place: Place, limits: Limits) -> Document:
    limit = "meta_bytes" if base_name(place) == "meta.json" else "index_bytes"
    try:
        return _parse(place, place.read(getattr(limits, limit)), limits)
    except TooLargeError as error:
        raise LimitError(f"{error}; {remedy(limit)}") from None
    except MemoryError:
        raise LimitError(f"{place.name}: out of memory for the JSON") from None


def _parse(place: Place, fetched: Fetched, limits: Limits) -> Document:
    data = bytes(fetched.data)
    if not is_json(data):
        raise _wrong_kind(place, data[:4096])
    if (
        len(data) > limits.meta_bytes
        and b'"lodLevels"' not in data
        and b'"totalLevels"' not in data
        and b'"zarr_format"' not in data
    ):
        limits.check("meta_bytes", len(data), place.name, "bytes of JSON")
    return Document(place, Opened(digest(data), fetched.version), parse_json(data, place.name))


def _wrong_kind(place: Place, head: bytes) -> FormatError:
    if head.startswith(b"PK"):
        return FormatError(f"{place.name}: expected JSON, but it is a ZIP file; name it .sog")
    kind, error = look_alike(head), WebPageError if is_web_page(head) else FormatError
    return error(f"{place.name}: expected a SOG bundle (a ZIP) or its JSON, but it is {kind}")


def _in_folder(folder: Place, limits: Limits, as_file: SogError) -> Document:
    def attempt(name: str) -> Document | SogError:
        try:
            return _read(folder.child(name), limits)
        except SogError as error:
            return error

    # Asked side by side if that saves round trips, and otherwise only as far as needed.
    answers = (
        gather(attempt, DOCUMENT_NAMES, remote=True)
        if folder.remote
        else map(attempt, DOCUMENT_NAMES)
    )
    failures = [as_file]
    for answer in answers:
        if isinstance(answer, Document):
            return answer
        # A bucket that may not be listed answers 403 for a file that is not there.
        hidden = folder.remote and isinstance(answer, AccessError | WebPageError)
        if not hidden and not isinstance(answer, NotFoundError):
            raise answer
        failures.append(answer)
    if isinstance(as_file, FolderError):
        if found := _among_files(folder, limits):
            return found
        failures[0] = NotFoundError(
            f"{folder.name} holds no {' or '.join(DOCUMENT_NAMES)}; "
            "for a folder of many scenes, use a glob such as FOLDER/*.sog"
        )
    denied = [failure for failure in failures if isinstance(failure, AccessError)]
    raise (denied or failures)[0]


def _among_files(folder: Place, limits: Limits) -> Document | None:
    """The folder's only scene JSON, of any name; or if it has none, its only bundle."""
    pattern = folder.child("*")
    files = {base_name(file): file for file in pattern.matches() if file is not pattern}
    candidates, bundles = containers.json_files([*files]), containers.bundles([*files])
    if len(candidates) == 1 and not bundles:
        with suppress(NotFoundError, AccessError, WebPageError):
            return _read(files[candidates[0]], limits)  # so that its own fault is reported
    documents = []
    for name in candidates:
        if name.lower().endswith(LCC2_SUFFIX):  # the bundles beside a broken index are only parts
            documents.append(_read(files[name], limits))
            continue
        with suppress(FormatError, LimitError, NotFoundError):
            documents.append(_read(files[name], limits))
    scenes = [document for document in documents if containers.is_scene(document.content)]
    if len(scenes) == 1:
        return scenes[0]
    return find_document(files[bundles[0]], limits) if not scenes and len(bundles) == 1 else None


def _in_archive(archive: Archive, limits: Limits, nesting: int) -> Document:
    name, paths = archive.file.name, list(archive)
    if nesting >= _MOST_NESTED_ZIPS:
        raise LimitError(f"{name}: ZIP files nested past the limit of {_MOST_NESTED_ZIPS}")
    roots = [path for path in paths if posixpath.basename(path) == "zarr.json"]
    candidates = (
        [path for path in paths if posixpath.basename(path) == "lod-meta.json"],
        [path for path in paths if path.lower().endswith(LCC2_SUFFIX)],
        [path for path in paths if posixpath.basename(path) == "meta.json"],
        sorted(roots, key=lambda path: path.count("/"))[:1],
        [path for path in paths if path.lower().endswith(BUNDLE_SUFFIXES)],
        [path for path in paths if path.lower().endswith(".json")],
    )
    found = next(filter(None, candidates), None)
    if found is None:
        raise FormatError(f"{name}: meta.json is missing from the ZIP, which holds {brief(paths)}")
    if len(found) > 1:
        raise FormatError(
            f"{name} holds {len(found)} scenes, {brief(found)}; expected one. "
            f"Choose one with zip://{found[0]}::{name}"
        )
    return find_document(ZipPlace(archive, found[0]), limits, nesting + 1)
