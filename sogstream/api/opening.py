"""The ways in: `open`, `open_many`, `from_arrays`, `find` and `validate`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from sogstream.api.scene import Scene
from sogstream.errors import OptionError
from sogstream.formats.findings import Finding, Findings
from sogstream.formats.listing import Found, Search, expand, scenes_under
from sogstream.formats.opening import open_location, validate_location
from sogstream.formats.sog.index import ENVIRONMENT
from sogstream.formats.table import with_formats
from sogstream.io.background import gather
from sogstream.io.locating import Source, StorageOptions, as_list, locate
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.joining import collection
from sogstream.model.view import View
from sogstream.ops.measuring import with_all_sources
from sogstream.ops.placing import on_one_origin
from sogstream.text import brief

Sources: TypeAlias = "Source | Scene | Iterable[Source | Scene]"


@with_formats
def open(
    source: Source,
    format: str | None = None,
    *,
    lod: int | str = 0,
    chunks: int | None = None,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> Scene:
    """Open a scene of Gaussian splats, reading only its metadata.

    Args:
        source: A path, an fsspec URL, bytes, or a binary file object, which is read whole. SOG may
            be a bundle, a folder, its `meta.json`, or a streamed scene (`lod-meta.json` or LCC2).
        format: One of {read}. The first bytes tell which, so only `.splat` and `.gltf` need this
            or their suffix.
        lod: The level of a streamed scene: 0 is the finest, -1 the coarsest, and
            `"environment"` the sky.
        chunks: The most splats in a block of rows. It never changes a value. By default it is
            65,536, but the dask arrays of a large scene have blocks of up to a million.
        storage_options: Credentials, headers and other options of the fsspec filesystem.
        limits: A `Limits`, to accept more or less than the defaults.

    Returns:
        A `Scene`, which fetches and decodes values only when they are needed.

    Raises:
        SourceError: The source does not exist (`NotFoundError`), refuses these credentials
            (`AccessError`) or cannot be read.
        FormatError: The source is damaged, or is not a scene.
        LimitError: The scene is past `limits`.
        OptionError: There is no level `lod`, or `chunks` is below 1.

    Example:
        >>> scene = sogstream.open("assets/demo.sog")
        >>> scene.fields
        ('means', 'quats', 'log_scales', 'opacities', 'sh0', 'shN')
        >>> len(sogstream.open("assets/fixtures/streamed", lod=-1))
        404
    """
    limits = limits or Limits()
    return Scene(
        open_view(locate(source, storage_options, limits), lod, chunks, limits, format=format)
    )


def open_many(
    sources: Sources,
    *,
    lod: int | str | None = None,
    chunks: int | None = None,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> Scene:
    """Join scenes into one, in which the field `scene_id` tells where each splat came from.

    Bands of harmonics and custom fields that a scene lacks are zeros. Of stores that hold only
    some fields, those that all can give are kept. `Scene.sources` leads from an id to its scene,
    and `info.extras` lists the scenes' extras. A source that `open_many` made keeps an id for each
    of its scenes, and later sources get the next ids. Scenes that have places are moved onto the
    first one's origin.

    Args:
        sources: A list of Scenes and of what `open` takes, or a glob, which is sorted.
        lod: The level of each streamed scene, as in `open`. A Scene must be that level already.
        chunks: The most splats in a block of rows, as in `open`.
        storage_options: Credentials, headers and other options of the fsspec filesystem.
        limits: A `Limits`, to accept more or less than the defaults.

    Returns:
        A `Scene` with the rows of each source in turn.

    Raises:
        FormatError: The scenes have different models, no field in common, one field with
            different types, or places that cannot be reconciled.
        SogError: A source does not open, or a glob matches nothing, or parts of several levels
            of one streamed scene.

    Example:
        >>> many = sogstream.open_many("assets/fixtures/v2-*.sog")
        >>> second = many[many.scene_id == 1]
        >>> many.sources[1]
        '...v2-sh2.sog'
    """
    checked = limits or Limits()
    scenes = expand(as_sources(sources), storage_options, checked)
    checked.check("parts", len(scenes), "open_many", "scenes")

    def view_of(found: Found) -> View:
        if found.view is not None:
            return with_all_sources(open_found(found, lod, chunks, checked))
        return open_view(found.entry, lod or 0, chunks, checked)

    views = gather(view_of, scenes, at=[found.entry for found in scenes])
    return Scene(collection(on_one_origin(views)).with_chunks(views[0].chunks))


def from_arrays(
    arrays: Mapping[str, Any], *, model: str | None = None, chunks: int | None = None
) -> Scene:
    """Make a scene of your own arrays, to select, draw or write like any other.

    Use the names and meanings that `Scene` lists. Other readers often mean `log_scales` by
    `scales`, and give logits for `opacities`, which you must turn into `1 / (1 + exp(-logits))`.
    The rules of `Scene.assign` hold, but the columns of one table may be in any order of rows.

    An xarray Dataset that came from sogstream keeps its model, extras and derived fields, and its
    coordinates along `splat` become fields. Reading a derived field is an error if it no longer
    follows from the stored ones.

    Args:
        arrays: NumPy or dask arrays by field, each with a row for each splat: a dict, an xarray
            Dataset, or any other mapping.
        model: `default`, `antialiased` or `2dgs`. If not given, the Dataset's, or `default`.
        chunks: The most splats in a block of rows, as in `open`.

    Returns:
        A `Scene` of these fields.

    Raises:
        OptionError: There is no array, the model is unknown, or `Scene.assign` would refuse one
            of the arrays.

    Example:
        >>> import numpy as np
        >>> cloud = sogstream.from_arrays({"means": np.eye(3), "opacities": np.ones(3)})
        >>> cloud.info.bounds
        ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
    """
    from sogstream.model.from_arrays import view_of_arrays

    return Scene(view_of_arrays(arrays, model).with_chunks(chunks))


@with_formats
def find(
    root: Source,
    *,
    formats: str | Iterable[str] | None = None,
    storage_options: StorageOptions = None,
) -> list[str]:
    """List every scene under a folder or a bucket's prefix.

    It makes one recursive listing, and reads only the indexes of streamed scenes, whose parts it
    leaves out. Hidden names and unfinished stores are not scenes.

    Args:
        root: A path or an fsspec URL. Plain HTTP cannot be listed.
        formats: Some of {read}; by default `sog` and `zarr`. `ply` is both kinds.
        storage_options: Credentials and other options of the fsspec filesystem.

    Returns:
        The sorted names of the scenes, which `open` takes.

    Raises:
        SourceError: The root, or a folder under it, cannot be searched.
        OptionError: A format is unknown.

    Example:
        >>> sogstream.find("assets/fixtures")[:2]
        ['...2dgs.sog', '...antialiased.sog']
    """
    scenes = scenes_under(locate(root, storage_options, Limits()), Search(formats), Limits())
    return sorted(found.location.url for found in scenes)


def validate(
    source: Source,
    *,
    deep: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> list[Finding]:
    """Report everything that is wrong with a scene, or odd about it, at every level of detail.

    It reads a SOG scene's JSON and its images' headers. Of a store it reports missing chunks, where
    it can list them. It raises no `SogError`: a source that cannot be read is a finding too.

    Args:
        source: What `open` takes.
        deep: Also decode every image, or check every chunk and box of a store.
        storage_options: Credentials, headers and other options of the fsspec filesystem.
        limits: A `Limits`, to accept more or less than the defaults.

    Returns:
        A `Finding` for each error and note. A sound scene has no error.

    Example:
        >>> sogstream.validate("assets/demo.sog", deep=True)
        []
    """
    limits, findings = limits or Limits(), Findings(go_on=True)
    with findings.check():
        validate_location(locate(source, storage_options, limits), limits, findings, deep)
    return list(dict.fromkeys(findings.found))


def as_sources(sources: Sources) -> list[Source | View]:
    listed: list[Any] = [sources] if isinstance(sources, Scene) else as_list(sources)  # type: ignore[arg-type]
    return [source._view if isinstance(source, Scene) else source for source in listed]


def open_found(found: Found, lod: int | str | None, chunks: int | None, limits: Limits) -> View:
    if (view := found.view) is None:
        return open_view(found.entry, lod or 0, chunks, limits, found.location.name)
    own = {None, 0, -1} if view.level is None else {None, view.level}
    if isinstance(view.level, int) and view.info.lod_counts:
        own.add(view.level - len(view.info.lod_counts))
    if lod not in own:
        raise OptionError(f"{view.name} is a Scene, which is one level; pass lod to open instead")
    return view.with_chunks(chunks)


def open_view(
    location: Location,
    lod: int | str,
    chunks: int | None,
    limits: Limits,
    name: str | None = None,
    format: str | None = None,
) -> View:
    if isinstance(lod, str) and lod != ENVIRONMENT:
        raise OptionError(f"lod is {brief(lod)}; expected a level's number or {ENVIRONMENT!r}")
    level = lod if isinstance(lod, str) else operator.index(lod)
    return open_location(location, level, limits, name, format).with_chunks(chunks)
