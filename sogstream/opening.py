"""The ways in: `open`, `open_many` and `validate`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import SupportsIndex

from sogstream.chunks import loading, merging
from sogstream.chunks.finding import Document, find_document
from sogstream.chunks.view import View
from sogstream.destinations.folders import MARKER
from sogstream.errors import FormatError, NotFoundError, OptionError, SogError
from sogstream.limits import Limits
from sogstream.scene import Scene
from sogstream.sog.findings import Finding, Findings
from sogstream.sog.streamed import ENVIRONMENT, is_index
from sogstream.sources.files import Place
from sogstream.sources.locate import Source, StorageOptions, locate, locate_many
from sogstream.text import brief
from sogstream.threads import gather

CHUNKS = 65_536


def open(
    source: Source,
    *,
    lod: int | str = 0,
    chunks: int = CHUNKS,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> Scene:
    """Open a scene, reading only its metadata.

    Args:
        source: A path, an fsspec URL or bytes: a bundle, a folder, its JSON, a streamed scene,
            or a store that sogstream wrote.
        lod: The level of a streamed scene (a negative one counts from the coarsest), or
            `"environment"`.
        chunks: The most splats in a block.
        storage_options: For the fsspec filesystem: credentials, headers and so on.
        limits: To accept more, or less, than `Limits()` does.
    """
    limits = limits or Limits()
    return Scene(open_view(locate(source, storage_options, limits), lod, chunks, limits))


def open_many(
    sources: Source | Iterable[Source],
    *,
    lod: int | str = 0,
    chunks: int = CHUNKS,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> Scene:
    """Open a list of scenes, or a glob's in sorted order, as one with the field `scene_id`.

    Fewer bands and missing blind fields are zeros. `info.extras` lists the scenes' extras.
    The other arguments are those of `open`.
    """
    checked = limits or Limits()
    places = locate_many(sources, storage_options, checked)
    checked.check("parts", len(places), places[0].name, "scenes")
    remote = any(place.remote for place in places)
    views = gather(lambda place: open_view(place, lod, chunks, checked), places, remote=remote)
    name = views[0].name + (f" and {len(views) - 1:,} more" if len(views) > 1 else "")
    numbered = [merging.numbered(view, index) for index, view in enumerate(views)]
    return Scene(merging.concatenate(numbered, name))


def validate(
    source: Source,
    *,
    deep: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> list[Finding]:
    """Everything that is wrong with a scene (errors) or odd about it (notes), at every level.

    It reads the JSON and the images' headers. With `deep` it also decodes every image, or
    checks every chunk of a store.
    """
    from sogstream.analysis import validation

    limits, findings = limits or Limits(), Findings(go_on=True)
    with findings.check():
        document = _find(locate(source, storage_options, limits), limits)
        if _is_store(document):
            view = _view(document, 0, CHUNKS, limits)
            if deep:
                validation.check_chunks(view, findings)
        elif is_index(document.content):
            validation.check_streamed(document, limits, findings, deep=deep)
        else:
            validation.check_single(document, limits, findings, deep=deep)
    return list(dict.fromkeys(findings.found))


def open_view(place: Place, lod: int | str, chunks: int, limits: Limits) -> View:
    if not isinstance(chunks, SupportsIndex) or operator.index(chunks) < 1:
        raise OptionError(f"chunks is {chunks!r}; expected 1 or more splats in a block")
    if isinstance(lod, str) and lod != ENVIRONMENT:
        raise OptionError(f"lod is {brief(lod)}; expected a level's number or {ENVIRONMENT!r}")
    level = lod if isinstance(lod, str) else operator.index(lod)
    return replace(_view(_find(place, limits), level, int(chunks), limits), name=place.name)


def _view(document: Document, lod: int | str, chunks: int, limits: Limits) -> View:
    if not _is_store(document) and is_index(document.content):
        return loading.streamed_view(document, lod, limits, chunks)
    if lod not in (0, -1):
        raise OptionError(f"{document.place.name} has no level {lod}: it is not a streamed scene")
    if _is_store(document):
        from sogstream.store.reading import store_view

        return store_view(document, limits, chunks)
    return loading.single_view(document, limits, chunks)


def _is_store(document: Document) -> bool:
    return "zarr_format" in document.content


def _find(place: Place, limits: Limits) -> Document:
    try:
        return find_document(place, limits)
    except NotFoundError:
        if _is_unfinished(place):
            raise FormatError(
                f"{place.name} is an unfinished store; run its conversion again to finish it"
            ) from None
        raise


def _is_unfinished(place: Place) -> bool:
    with suppress(SogError):
        return bytes(place.child(MARKER).read_range(0, 1).data) == b"{"
    return False
