"""The ways in: `open`, `open_many`, `from_arrays`, `find` and `validate`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, SupportsIndex, TypeAlias

from sogstream.api.scene import Scene
from sogstream.errors import OptionError
from sogstream.formats.findings import Finding, Findings
from sogstream.formats.listing import Found, Search, expand, scenes_under
from sogstream.formats.opening import open_location, validate_location
from sogstream.formats.sog.index import ENVIRONMENT
from sogstream.io.background import gather
from sogstream.io.locating import Source, StorageOptions, as_list, locate
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.joining import collection
from sogstream.model.view import View
from sogstream.ops.measuring import with_all_sources
from sogstream.text import brief

Sources: TypeAlias = "Source | Scene | Iterable[Source | Scene]"


def open(
    source: Source,
    *,
    lod: int | str = 0,
    chunks: int | None = None,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> Scene:
    """Open a scene, reading only its metadata.

    Args:
        source: A path, an fsspec URL or bytes: a bundle, a folder, its JSON, a streamed scene,
            or a store that sogstream wrote.
        lod: The level of a streamed scene (a negative one counts from the coarsest), or
            `"environment"`.
        chunks: The most splats in a block. By default that is 65,536, but the dask arrays of
            a large scene have blocks of up to a million.
        storage_options: For the fsspec filesystem: credentials, headers and so on.
        limits: To accept more, or less, than `Limits()` does.
    """
    limits = limits or Limits()
    return Scene(open_view(locate(source, storage_options, limits), lod, chunks, limits))


def open_many(
    sources: Sources,
    *,
    lod: int | str = 0,
    chunks: int | None = None,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> Scene:
    """Join a list of sources and Scenes, or a glob's in sorted order, with the field `scene_id`.

    Fewer bands and missing blind fields are zeros. `info.extras` lists the scenes' extras, and
    `sources` their names. The other arguments are those of `open`.
    """
    checked = limits or Limits()
    scenes = expand(as_sources(sources), storage_options, checked)
    checked.check("parts", len(scenes), "open_many", "scenes")

    def view_of(found: Found) -> View:
        if found.view is not None:
            return with_all_sources(found.view)
        return open_view(found.entry, lod, chunks, checked)

    views = gather(view_of, scenes, at=[found.entry for found in scenes])
    return Scene(replace(collection(views), chunks=_checked(chunks) or views[0].chunks))


def from_arrays(
    arrays: Mapping[str, Any], *, model: str | None = None, chunks: int | None = None
) -> Scene:
    """A Scene of NumPy or dask arrays by field: a dict, an xarray Dataset, or any other mapping.

    `model` is `default`, unless a Dataset that came from sogstream says otherwise.
    """
    from sogstream.model.from_arrays import view_of_arrays

    return Scene(view_of_arrays(arrays, model, _checked(chunks)))


def find(
    root: Source,
    *,
    formats: str | Iterable[str] | None = None,
    storage_options: StorageOptions = None,
) -> list[str]:
    """The sorted names of every scene under a folder or a prefix. It reads only indexes."""
    scenes = scenes_under(locate(root, storage_options, Limits()), Search(formats), Limits())
    return sorted(found.location.url for found in scenes)


def validate(
    source: Source,
    *,
    deep: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> list[Finding]:
    """Everything that is wrong with a scene (errors) or odd about it (notes), at every level.

    It reads the JSON and the images' headers, or lists a store's chunks. With `deep` it also
    decodes every image, or checks every chunk and box of a store.
    """
    limits, findings = limits or Limits(), Findings(go_on=True)
    with findings.check():
        validate_location(locate(source, storage_options, limits), limits, findings, deep)
    return list(dict.fromkeys(findings.found))


def as_sources(sources: Sources) -> list[Source | View]:
    listed: list[Any] = [sources] if isinstance(sources, Scene) else as_list(sources)  # type: ignore[arg-type]
    return [source._view if isinstance(source, Scene) else source for source in listed]


def open_found(found: Found, lod: int | str, chunks: int | None, limits: Limits) -> View:
    if (view := found.view) is None:
        return open_view(found.entry, lod, chunks, limits, found.location.name)
    if lod not in (0, -1, view.level):
        raise OptionError(f"{view.name} is a Scene, which is one level; pass lod to open instead")
    return replace(view, chunks=_checked(chunks) or view.chunks)


def open_view(
    location: Location, lod: int | str, chunks: int | None, limits: Limits, name: str | None = None
) -> View:
    chunks = _checked(chunks)
    if isinstance(lod, str) and lod != ENVIRONMENT:
        raise OptionError(f"lod is {brief(lod)}; expected a level's number or {ENVIRONMENT!r}")
    level = lod if isinstance(lod, str) else operator.index(lod)
    return replace(open_location(location, level, limits, name), chunks=chunks)


def _checked(chunks: int | None) -> int | None:
    if chunks is None:
        return None
    if not isinstance(chunks, SupportsIndex) or operator.index(chunks) < 1:
        raise OptionError(f"chunks is {chunks!r}; expected 1 or more splats in a block")
    return operator.index(chunks)
