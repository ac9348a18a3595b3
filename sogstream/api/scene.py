"""The Scene. It is a thin front: each method imports what it needs, and only then."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, Any, overload

from sogstream.api.outputs import Output
from sogstream.engine.progress import Progress, reporting
from sogstream.errors import FieldError
from sogstream.extras import require
from sogstream.formats.table import Request
from sogstream.io.locating import Destination, StorageOptions, StoreDestination, locate_destination
from sogstream.model import selecting
from sogstream.model.arrays import Array
from sogstream.model.info import Info, with_metadata
from sogstream.model.view import View
from sogstream.ops.filtering import cropped, masked
from sogstream.ops.measuring import info_of
from sogstream.text import printable

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr
    from PIL.Image import Image

    from sogstream.formats.sog.inventory import ImageInfo

Fields = str | Iterable[str] | None


class _FieldAttributeError(FieldError, AttributeError):
    """So that `hasattr` and `inspect` work on a scene that lacks a field."""


class _FieldArray:
    """A field as an attribute."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, scene: Scene | None, owner: type) -> da.Array:
        if scene is None:
            return self  # type: ignore[return-value]
        try:
            return scene[self._name]
        except FieldError as error:
            raise _FieldAttributeError(str(error)) from None


class Scene:
    """Gaussian splats, read lazily. Get one from `sogstream.open`, `open_many` or `from_arrays`.

    A Scene never changes, and it pickles. Selections return a new one.
    """

    means = _FieldArray("(N, 3): the centres.")
    quats = _FieldArray("(N, 4): the rotations, `w x y z`.")
    log_scales = _FieldArray("(N, 3): the logarithms of the standard deviations.")
    opacities = _FieldArray("(N,): linear; above 1 only in SOG version 3.")
    sh0 = _FieldArray("(N, 3): the harmonic coefficients of the base colour.")
    shN = _FieldArray("(N, K, 3): the higher harmonics; K is 0 without bands.")
    scales = _FieldArray("(N, 3): `exp(log_scales)`.")
    opacity_logits = _FieldArray("(N,): the logits of the opacities, always finite.")
    colors = _FieldArray("(N, 3): the base colours, 0 to 1.")
    covariances = _FieldArray("(N, 3, 3): `R diag(scales)^2 R^T`.")
    scene_id = _FieldArray("(N,): after `open_many`, the position of each splat's scene.")
    splat_id = _FieldArray("(N,): each splat's row in the scene as it was opened.")

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the stored fields, or of those that `select` chose."""
        return self._view.fields

    @cached_property
    def info(self) -> Info:
        """The metadata. Where the bounds are not known, asking for them takes a pass."""
        return info_of(self._view)

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the scenes that this one was made of, by `scene_id`."""
        return self._view.sources

    @property
    def lod(self) -> int | str | None:
        """The level of a streamed scene that this is; None for any other scene."""
        return self._view.level

    def __iter__(self) -> Iterator[str]:
        """The names in `fields`."""
        return iter(self.fields)

    def __contains__(self, name: object) -> bool:
        """Whether `scene[name]` is a field, stored or derived."""
        return name in self._view.schema.offered

    @overload
    def __getitem__(self, key: str) -> da.Array: ...
    @overload
    def __getitem__(self, key: slice | Array | da.Array | Sequence[bool]) -> Scene: ...
    def __getitem__(self, key: Any) -> Any:
        """A field by name, as a dask array; or the rows of a slice or a mask, as a Scene."""
        if isinstance(key, str):
            from sogstream.engine.dask_arrays import field_array

            return field_array(self._view, key)
        if isinstance(key, slice):
            return Scene(selecting.sliced(self._view, key))
        from sogstream.model.user_arrays import user_array

        mask = user_array("the mask", key)
        if mask.ndim == 0 or mask.dtype.kind in "OU":
            raise TypeError(
                "index a Scene by a field's name, a slice or a mask; "
                "one row is [i:i+1], and several fields are select([...])"
            )
        return Scene(masked(self._view, mask))

    def crop(self, lo: Sequence[float], hi: Sequence[float]) -> Scene:
        """The splats whose centres have `lo <= x <= hi`, in the file's own frame.

        PlayCanvas viewers and splat-transform's `--filter-box` show `(-x, -y, z)`.
        """
        return Scene(cropped(self._view, lo, hi))

    def select(self, fields: Fields = None, sh_bands: int | None = None) -> Scene:
        """Choose the fields, derived ones too, and cut the bands or pad them with zeros."""
        return Scene(self._view.select(fields, sh_bands))

    def assign(self, /, **arrays: Any) -> Scene:
        """Add or replace fields, lazily, by NumPy or dask arrays with a row for each splat."""
        from sogstream.model.assigning import assigned

        return Scene(assigned(self._view, arrays))

    def tiles(self, size: float | Sequence[float]) -> dict[tuple[int, int, int], Scene]:
        """The occupied cells `floor(means / size)`. Each splat is in exactly one.

        `size` is one number or three, and `inf` leaves an axis uncut.
        """
        from sogstream.ops.tiling import tiles

        return {cell: Scene(view) for cell, view in tiles(self._view, size).items()}

    def knn_distances(self, k: int = 8) -> da.Array:
        """Each centre's mean distance to its `k` nearest others: exact, lazy and float32."""
        from sogstream.ops.neighbours.graph import knn_distances

        return knn_distances(self._view, k)

    def floaters(self) -> da.Array:
        """A boolean dask array: splats far from their neighbours, for the scene and their size."""
        from sogstream.ops.floaters import floaters

        return floaters(self._view)

    def transform(
        self, rotation: Any = None, scale: float = 1, translation: Sequence[float] = (0, 0, 0)
    ) -> Scene:
        """Apply `scale * rotation @ x + translation` to centres, rotations, sizes and harmonics."""
        from sogstream.ops.transforming import Transform, transformed

        return Scene(transformed(self._view, Transform.of(rotation, scale, translation)))

    def with_info(
        self,
        *,
        extras: Any = ...,
        comments: str | Iterable[str] | EllipsisType | None = ...,
        model: str | EllipsisType = ...,
    ) -> Scene:
        """Return a Scene with this metadata. What is not given stays."""
        given = {"extras": extras, "comments": comments, "model": model}
        changes = {name: value for name, value in given.items() if value is not ...}
        return Scene(replace(self._view, info=with_metadata(self._view.info, changes)))

    def simplify(self, target: float, *, progress: Progress | None = None) -> Scene:
        """Merge neighbours until about `target` splats are left, or that fraction if below 1."""
        from sogstream.ops.simplifying import simplified

        with reporting(progress) as report:
            return Scene(simplified(self._view, target, progress=report))

    def read(self, fields: Fields = None, rows: Any = None) -> dict[str, Array]:
        """Decode fields (by default `self.fields`) into NumPy arrays, on all cores."""
        from sogstream.engine.reading import read, read_rows

        view, names = self._view, self._view.names(fields)
        return read(view, names) if rows is None else read_rows(view, names, rows)

    def iter_chunks(self, fields: Fields = None) -> Iterator[dict[str, Array]]:
        """What `read` gives, block by block, in order and in bounded memory."""
        from sogstream.engine.reading import iterate

        return iterate(self._view, self._view.names(fields))

    def to_zarr(
        self,
        store: StoreDestination,
        *,
        packed: bool = False,
        compress: bool = False,
        spatial: bool = False,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: Progress | None = None,
    ) -> None:
        """Write a Zarr store to a path, an fsspec URL or a Zarr store object, on any dask cluster.

        `packed` keeps SOG's codes instead of floats, and `compress` applies zstd. `spatial` orders
        the rows so that small boxes cost small reads. If a call is interrupted, the same call
        finishes the store. `progress` is told the fraction done.
        """
        output = Output("zarr", {"packed": packed, "compress": compress, "spatial": spatial})
        self._write(output, store, overwrite, storage_options, progress)

    def to_ply(
        self,
        path: Destination,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: Progress | None = None,
    ) -> None:
        """Write a PLY file in the trainer's layout. It appears whole or not at all."""
        self._write(Output("ply", {}), path, overwrite, storage_options, progress)

    def to_parquet(
        self,
        path: Destination,
        *,
        compress: bool = False,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: Progress | None = None,
    ) -> None:
        """Write a Parquet file with a row group for each block. It appears whole or not at all."""
        output = Output("parquet", {"compress": compress})
        self._write(output, path, overwrite, storage_options, progress)

    def to_sog(
        self,
        path: Destination,
        *,
        version: int | None = None,
        palette: int | None = None,
        reorder: bool | None = None,
        levels: int | None = None,
        drop_invalid: bool = False,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: Progress | None = None,
    ) -> None:
        """Write a bundle if `path` ends in `.sog`, else a folder. It appears whole or not at all.

        Rows keep their order, and their codes wherever they can. `version` is 2 or 3: by default
        the scene's, at least 2, and 3 where only that can hold it.
        """
        from sogstream.ops.invalid import without_invalid

        target = locate_destination(path, storage_options)
        options = {"sog_version": version, "palette": palette, "reorder": reorder, "levels": levels}
        output = Output("streamed" if target.base_name == "lod-meta.json" else "sog", options)
        scene = Scene(without_invalid(self._view)) if drop_invalid else self
        scene._write(output, target, overwrite, None, progress)

    def _write(
        self,
        output: Output,
        destination: StoreDestination,
        overwrite: bool,
        storage_options: StorageOptions,
        progress: Progress | None,
    ) -> None:
        with reporting(progress) as report:
            location = locate_destination(destination, storage_options)
            request = Request(overwrite, report, output.fingerprint(self._view))
            output.write(self._view, location, request)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The table's columns as an Arrow stream, so DuckDB, Polars and pyarrow take a Scene."""
        require("parquet")
        from sogstream.interop.arrow import reader

        return reader(self._view).__arrow_c_stream__(requested_schema)

    def to_xarray(self) -> xr.Dataset:
        """The fields as a lazy Dataset with labelled dimensions."""
        require("xarray")
        from sogstream.interop.dataset import dask_dataset

        return dask_dataset(self._view)

    def to_dataframe(self) -> dd.DataFrame:
        """The fields as a lazy table. Choosing columns fetches only their images."""
        require("dataframe")
        from sogstream.interop.dataframe import to_dataframe

        return to_dataframe(self._view)

    def stats(self, *, progress: Progress | None = None) -> dict[str, Any]:
        """`{"count", "columns": {column: {min, max, mean, std, median, histogram, ...}}}`.

        `std` is the population's, and `histogram` counts 16 equal bins from `min` to `max`.
        Where a column says `approximate`, its median and histogram are from rounded values.
        NaN and infinities are left out, and counted as `not_finite`.
        """
        from sogstream.ops.stats import stats

        with reporting(progress) as report:
            return stats(self._view, report)

    def preview(
        self,
        view: str = "front",
        size: int = 512,
        up: str = "-y",
        *,
        progress: Progress | None = None,
    ) -> Image:
        """An upright picture of the whole scene, `size` pixels along its longer side."""
        from sogstream.ops.drawing.preview import preview

        with reporting(progress) as report:
            return preview(self._view, view, size, report, up)

    def render(
        self,
        eye: Sequence[float],
        target: Sequence[float],
        *,
        up: Sequence[float] = (0, -1, 0),
        fov: float = 60,
        height: float | None = None,
        size: tuple[int, int] = (1280, 720),
        background: str | Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Image:
        """Draw the scene as a viewer does, from a camera at `eye` that looks at `target`."""
        from sogstream.ops.drawing.render import render

        with reporting(progress) as report:
            return render(
                self._view,
                eye,
                target,
                up=up,
                fov=fov,
                height=height,
                size=size,
                background=background,
                progress=report,
            )

    def images(self, most_parts: int | None = None) -> list[ImageInfo]:
        """The size of each SOG image, from its header, in the first `most_parts` parts or all."""
        from sogstream.formats.sog.inventory import images

        return images(self._view, most_parts)

    def _headline(self) -> str:
        info = self._view.info
        level = "" if self.lod is None else f", level {self.lod}"
        version = f"SOG version {info.version}, " if info.version else ""
        return printable(
            f"{self._view.name}: {info.count:,} splats, {version}{info.sh_bands} SH bands{level}"
        )

    def __repr__(self) -> str:
        return f"<sogstream.Scene {self._headline()}; fields {', '.join(self.fields)}>"

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: object) -> str:
            return (
                "<tr>"
                + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells)
                + "</tr>"
            )

        fields = map(self._view.field, self.fields)
        rows = [
            row("td", one.name, (len(self), *one.shape), one.dtype, one.domain) for one in fields
        ]
        return (
            f"<table><caption>{html.escape(self._headline())}</caption>"
            f"{row('th', 'field', 'shape', 'type', 'domain')}{''.join(rows)}</table>"
        )
