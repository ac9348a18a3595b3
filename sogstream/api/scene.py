"""The Scene. It is a thin front: each method imports what it needs, and only then."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, Any, overload

from sogstream.api.outputs import Output
from sogstream.engine.progress import Progress, Reporting
from sogstream.errors import FieldError, OptionError
from sogstream.extras import require
from sogstream.formats.table import Request, with_formats
from sogstream.io.locating import Destination, StorageOptions, StoreDestination
from sogstream.model.arrays import Array
from sogstream.model.info import Info, with_metadata
from sogstream.model.view import View, sliced
from sogstream.ops.filtering import cropped, filtered, masked, parse_where
from sogstream.ops.measuring import info_of
from sogstream.text import printable

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr
    from PIL.Image import Image

    from sogstream.formats.sog.inventory import ImageInfo
    from sogstream.ops.aligning import Alignment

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
    """A table of Gaussian splats, read lazily. Get one from `open`, `open_many` or `from_arrays`.

    A splat is a coloured, translucent ellipsoid, and a field is a value that each splat has.
    `scene.means` or `scene["means"]` is a dask array, whose `compute()` gives a NumPy array. Fields
    are float32 unless noted, in the frame of a trainer's PLY file. These are stored:

    ==============  =========  =============================================  ================
    Field           Shape      Meaning                                        Table columns
    ==============  =========  =============================================  ================
    means           N, 3       The centre                                     x y z
    quats           N, 4       The rotation, a quaternion `w x y z`           quat_w ...
    log_scales      N, 3       Logarithms of the standard deviations          log_scale_x ...
    opacities       N          Linear; above 1 only in SOG version 3          opacity
    sh0             N, 3       The base colour, as harmonics of band 0        sh0_r ...
    shN             N, K, 3    Spherical harmonics: how the colour changes    shN_0_r ...
                               with the direction of view
    scene_id        N          uint32: the splat's scene in `open_many`       scene_id
    ==============  =========  =============================================  ================

    These are derived when asked for:

    ==============  =========  =============================================  ================
    Field           Shape      Meaning                                        Table columns
    ==============  =========  =============================================  ================
    scales          N, 3       `exp(log_scales)`                              scale_x ...
    opacity_logits  N          The logit of the opacity                       opacity_logit
    colors          N, 3       The base colour, 0 to 1                        color_r ...
    covariances     N, 3, 3    `R diag(scales)^2 R^T`                         cov_xx ...
    splat_id        N          int64: the row in the scene as it was opened   splat_id
    ==============  =========  =============================================  ================

    `means quats scales opacities colors` are what gsplat's rasterizer takes. A file's custom values
    are fields too: a PLY's other columns, and SOG 3's "blind" fields, which are uint32 or float32.
    A custom name that clashes or is not plain gets the prefix `blind_`. A PLY's `normals` can be
    asked for, but are not in `fields`.

    A Scene never changes, and it pickles. Selections and edits return a new Scene, which may be
    empty. A large scene is kept in parts, and parts with no selected row are not read. In a
    notebook, a Scene shows a table of its fields, with nothing fetched.

    Any call that reads values may raise `SourceError`, `FormatError` or `LimitError`, and on a dask
    cluster `ClusterError`. In the methods' examples, `scene` is the one that is opened here.

    Example:
        >>> scene = sogstream.open("assets/demo.sog")
        >>> scene.means.shape == (len(scene), 3)
        True
        >>> scene.means.max(axis=0).compute().shape  # decodes only the centres
        (3,)
    """

    means = _FieldArray("The centres, of shape (N, 3).")
    quats = _FieldArray("The rotations, of shape (N, 4), as `w x y z`.")
    log_scales = _FieldArray("The logarithms of the standard deviations, of shape (N, 3).")
    opacities = _FieldArray("The linear opacities, of shape (N,).")
    sh0 = _FieldArray("The harmonic coefficients of the base colour, of shape (N, 3).")
    shN = _FieldArray(
        "The higher harmonics, of shape (N, K, 3). K is 3, 8, 15 or 24 for 1 to 4 bands. "
        "Without bands K is 0, and `shN` is not in `fields`."
    )
    scales = _FieldArray("The standard deviations along each splat's own axes, of shape (N, 3).")
    opacity_logits = _FieldArray(
        "The logits of the opacities, of shape (N,). The opacities are first clipped to "
        "between 1e-6 and 1 - 1e-6, so the logits are finite."
    )
    colors = _FieldArray("`0.5 + 0.28209479177387814 * sh0`, clipped to 0 to 1, of shape (N, 3).")
    covariances = _FieldArray("The covariance matrices, of shape (N, 3, 3).")
    scene_id = _FieldArray("After `open_many`, the position of each splat's scene in `sources`.")
    splat_id = _FieldArray(
        "Each splat's row in the scene as it was opened. It survives selections. "
        "A file's own field of this name wins."
    )

    def __init__(self, view: View) -> None:
        self._view = view

    # What the scene holds

    def __len__(self) -> int:
        """The number of splats."""
        return len(self._view)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the stored fields, or of those that `select` chose.

        Readers and writers take these by default, and iterating over a Scene gives them.
        `name in scene` is true of derived fields too.

        Example:
            >>> "colors" in scene.fields, "colors" in scene
            (False, True)
        """
        return self._view.fields

    @cached_property
    def info(self) -> Info:
        """The metadata, as an `Info`. It takes a pass over the centres if no bounds are known.

        Example:
            >>> scene.info.format, scene.info.sh_bands
            ('sog', 1)
        """
        return info_of(self._view)

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the scenes that this one was made of, by `scene_id` and without secrets.

        Stores and Parquet files keep them.

        Example:
            >>> scene.sources
            ('...demo.sog',)
        """
        return self._view.sources

    @property
    def lod(self) -> int | str | None:
        """The level of detail of a streamed scene that this is; None for any other scene.

        Example:
            >>> sogstream.open("assets/fixtures/streamed", lod=-1).lod
            2
        """
        return self._view.level

    def __iter__(self) -> Iterator[str]:
        """The names in `fields`."""
        return iter(self.fields)

    def __contains__(self, name: object) -> bool:
        """Whether `scene[name]` is a field, stored or derived."""
        return name in self._view.schema.offered

    # Selecting and editing

    @overload
    def __getitem__(self, key: str) -> da.Array: ...
    @overload
    def __getitem__(self, key: slice | Array | da.Array | Sequence[bool]) -> Scene: ...
    def __getitem__(self, key: Any) -> Any:
        """Get a field by its name, or select rows by a slice or a mask.

        Args:
            key: A field's name, a slice, or a boolean array with a value for each splat. A dask
                mask is computed immediately. A table's column goes by position, as in `assign`.

        Returns:
            A dask array for a name, and otherwise a Scene of those rows.

        Raises:
            FieldError: There is no such field.
            OptionError: The mask is not boolean, or has another length.
            TypeError: The key is one number, or a list of names. Use `[i:i+1]`, or `select`.

        Example:
            >>> solid = scene[scene["opacities"] > 0.5]
            >>> len(solid[:10])
            10
        """
        if isinstance(key, str):
            from sogstream.engine.dask_arrays import field_array

            return field_array(self._view, key)
        if isinstance(key, slice):
            return Scene(sliced(self._view, key))
        from sogstream.model.user_arrays import user_array

        mask = user_array("the mask", key)
        if mask.ndim == 0 or mask.dtype.kind in "OU":
            raise TypeError(
                "index a Scene by a field's name, a slice or a mask; "
                "one row is [i:i+1], and several fields are select([...])"
            )
        return Scene(masked(self._view, mask))

    def crop(self, lo: Sequence[float], hi: Sequence[float]) -> Scene:
        """Select the splats whose centres are in a box: `lo <= x <= hi`, compared as float64.

        It immediately decodes the centres of the parts that the box cuts. The box is in the file's
        own frame. PlayCanvas viewers and splat-transform's `--filter-box` show `(-x, -y, z)`, so
        their box `(x, y, z)` to `(X, Y, Z)` is `crop((-X, -Y, z), (-x, -y, Z))`.

        Args:
            lo: The low corner, `(x, y, z)`. An infinity leaves a side open.
            hi: The high corner.

        Returns:
            A Scene of those splats.

        Raises:
            OptionError: A corner is not three numbers.

        Example:
            >>> crown = scene.crop((-2, -9, -2), (2, -1, 2))
            >>> bool(crown.means[:, 1].max() <= -1)
            True
        """
        return Scene(cropped(self._view, lo, hi))

    def where(self, test: str | Iterable[str]) -> Scene:
        """Select the splats that pass a test, immediately. Only the tested columns are decoded.

        Args:
            test: A table column, one of `< <= > >= == !=`, and a number. Of a list, all must hold.

        Returns:
            A Scene of those splats.

        Raises:
            OptionError: A test is malformed, or names no column.

        Example:
            >>> len(scene.where(["opacity>0.5", "y<0"])) < len(scene)
            True
        """
        return Scene(filtered(self._view, parse_where(test)))

    def drop_invalid(self) -> Scene:
        """Leave out the splats with a NaN, an infinity or a rotation of four zeros, immediately.

        Returns:
            A Scene of the others. A log scale of -inf is a flat splat, and stays.

        Raises:
            SogError: The source cannot be read.

        Example:
            >>> len(scene.drop_invalid()) == len(scene)
            True
        """
        from sogstream.ops.invalid import without_invalid

        return Scene(without_invalid(self._view))

    def remove_floaters(self, *, progress: Progress | None = None) -> Scene:
        """Leave out the splats that `floaters` marks, immediately.

        Args:
            progress: A function that is told the fraction done.

        Returns:
            A Scene of the others.

        Raises:
            FieldError: The scene lacks centres or scales.

        Example:
            >>> len(scene.remove_floaters()) == int((~scene.floaters()).sum())
            True
        """
        from sogstream.ops.floaters import without_floaters

        with Reporting(progress) as report:
            return Scene(without_floaters(self._view, report))

    def join(self, table: Any) -> Scene:
        """Select the splats whose `splat_id` is in a table, and add its other columns as fields.

        Args:
            table: A dict of arrays, a pandas table, or an Arrow stream such as an answer of DuckDB
                or Polars. Its rows may be in any order. It is read whole; the scene stays lazy. To
                have `splat_id` in an answer, `select` it first.

        Returns:
            A Scene of those splats, in this scene's order.

        Raises:
            OptionError: An id repeats or is not in the scene. Or a column has a name that the scene
                has already, holds text, or has nulls, as NaN is in pandas.

        Example:
            >>> scene.join({"splat_id": [7, 2], "score": [0.5, 0.9]})["score"].compute().tolist()
            [0.9, 0.5]
        """
        from sogstream.interop.tables import columns_of
        from sogstream.ops.matching import joined_with

        return Scene(joined_with(self._view, columns_of(table)))

    def select(self, fields: Fields = None, sh_bands: int | None = None) -> Scene:
        """Choose the fields that readers and writers take, and the bands of harmonics.

        Args:
            fields: A name or a list of names, derived ones too. None keeps the present choice.
            sh_bands: Cut the harmonics to 0 to 4 bands, or pad them with zeros. Fewer bands make a
                smaller file, whose colours change less with the direction of view.

        Returns:
            A Scene with these `fields`.

        Raises:
            FieldError: There is no such field.
            OptionError: No field is left, or `sh_bands` is out of range.

        Example:
            >>> scene.select(["means", "colors"]).fields
            ('means', 'colors')
            >>> scene.select(sh_bands=3).shN.shape[1:]
            (15, 3)
        """
        return Scene(self._view.select(fields, sh_bands))

    def assign(self, /, **arrays: Any) -> Scene:
        """Add or replace fields, lazily. Every selection, reader and writer takes the result.

        A new field is boolean or real, has one or two dimensions, and keeps its dtype. In tables,
        a field `a` of two dimensions has the columns `a_0`, `a_1` and so on. A stored field keeps
        its shape and float32, and derived fields, crops and `info.bounds` follow it. xarray's
        labels, or a dimension called `xyzw`, put a stored field's components in order.

        Values go by position, so a table's column is refused if its rows may have moved:

        - A pandas column, or xarray with an index of its rows, needs ascending row numbers there.
          A filter's gaps are fine; an index from `set_index` is not.
        - A dask column also needs known divisions, or to come row by row from files, as from
          `dd.read_parquet`. Checking takes one pass over the column.
        - After a sort, a `shuffle` or `groupby(...).transform`, pass `column.sort_index()`, after
          `compute()` for dask. If you know that the order is the scene's, pass `to_numpy()` or
          `to_dask_array()`.
        - A pandas `merge` or `reset_index` numbers the rows anew, and then nothing shows that they
          moved. `merge(how="left")` keeps the order; `"right"`, `"outer"` and `sort=True` do not.
          `table.label.map(values_by_label)` is safe.
        - Nor does anything show after `to_xarray().sortby(...)`, a dask column's `values`,
          `dd.from_delayed`, or a merge inside `map_partitions`.

        Args:
            **arrays: An array with a row for each splat, by a name of letters, digits and
                underscores. A NumPy array is copied. A dask array may have any chunks; it is
                computed once in each job, shares what the other fields decode, and is checked
                block by block then. pandas, dask DataFrame and xarray objects are taken too.

        Returns:
            A Scene with these fields.

        Raises:
            OptionError: The name is a derived field's, or the name, shape, type or order of rows
                does not fit. Also refused are centres that float32 would spoil, such as float64 map
                coordinates (subtract an origin first); opacities below 0 or above 4, which are most
                likely logits; a DataFrame whose column names say another order; and `quats` with
                labels that neither name nor number the components.

        Example:
            >>> labelled = scene.assign(height=-scene.means[:, 1])
            >>> labelled[:5].read("height")["height"].shape
            (5,)
        """
        from sogstream.model.assigning import assigned

        return Scene(assigned(self._view, arrays))

    def tiles(self, size: float | Sequence[float]) -> dict[tuple[int, int, int], Scene]:
        """Cut the scene along a grid, with one pass over the centres.

        Each splat is in exactly one tile, whereas crops share their edges.

        Args:
            size: The side of a cell, as one number or three. `inf` leaves an axis uncut.

        Returns:
            A Scene for each occupied cell, by its `(i, j, k)`, which is `floor(means / size)`.

        Raises:
            OptionError: A size is not above 0, or a centre is not finite.

        Example:
            >>> tiles = scene.tiles((4, float("inf"), 4))
            >>> sorted(tiles)
            [(-1, 0, -1), (-1, 0, 0), (0, 0, -1), (0, 0, 0)]
        """
        from sogstream.ops.tiling import tiles

        return {cell: Scene(view) for cell, view in tiles(self._view, size).items()}

    def knn_distances(self, k: int = 8) -> da.Array:
        """Measure each centre's mean distance to its nearest others, exactly, across parts too.

        Args:
            k: How many neighbours to take.

        Returns:
            A lazy float32 dask array. A splat whose centre, rotation, size or opacity is invalid
            gets NaN, and is no neighbour.

        Raises:
            OptionError: `k` is below 1, or the scene has some splats but no more than `k`.

        Example:
            >>> import numpy as np
            >>> line = sogstream.from_arrays({"means": np.outer([0, 1, 5], [1.0, 0, 0])})
            >>> line.knn_distances(1).compute().tolist()
            [1.0, 1.0, 4.0]
        """
        from sogstream.ops.neighbours.graph import knn_distances

        return knn_distances(self._view.select("means", None), k)

    def distances_to(self, other: Scene) -> da.Array:
        """Measure from each centre to the nearest centre of another scene, exactly.

        Args:
            other: A Scene. Places are compared if both have one, and else coordinates.

        Returns:
            A lazy float32 dask array: NaN for an invalid splat, and inf if `other` is empty.

        Raises:
            FormatError: The scenes are in different systems, or only one has a place.

        Example:
            >>> float(scene[:100].distances_to(scene).max())
            0.0
        """
        from sogstream.ops.neighbours.between import distances_to

        return distances_to(self._view.select("means", None), _view_of(other).select("means", None))

    def align(self, other: Scene, scale: bool = False, start: Any = None) -> Alignment:
        """Find the transform that fits this scene onto another scan of the same place.

        Each scene's `up` must be right to within a few degrees, and None is taken for -y.

        Args:
            other: The Scene that stays where it is.
            scale: Also find one factor for all lengths.
            start: A 4 x 4 matrix to refine, in place of the search for a heading and a shift.

        Returns:
            An `Alignment`, whose `matrix` is for `transform`.

        Raises:
            OptionError: The fit is poor, it can slide, or another fit is as good.
            FormatError: The scenes are in different systems, or only one has a place.

        Example:
            >>> moved = scene.transform((0, 40, 0), translation=(3, 0, 1))
            >>> back = moved.transform(moved.align(scene).matrix)
            >>> bool(back.distances_to(scene).mean() < 0.01)
            True
        """
        from sogstream.ops.aligning.scenes import align

        return align(self._view, _view_of(other), bool(scale), start)

    def floaters(self) -> da.Array:
        """Mark the stray splats that training leaves in the air.

        A floater's mean distance to its 8 nearest neighbours is over 4 times the scene's average,
        and over 5 times its own largest scale. The second test spares walls of a few large splats.
        Invalid splats are neither floaters nor neighbours.

        Returns:
            A lazy boolean dask array, true for each floater.

        Raises:
            FieldError: The scene lacks centres or scales.

        Example:
            >>> is_floater = scene.floaters()
            >>> clean = scene[~is_floater]
            >>> len(scene) - len(clean) == int(is_floater.sum())
            True
        """
        from sogstream.ops.floaters import floaters

        return floaters(self._view)

    def transform(
        self,
        rotation: Any = None,
        scale: float = 1,
        translation: Sequence[float] = (0, 0, 0),
        *,
        mirror: str | None = None,
    ) -> Scene:
        """Turn, scale and move: `scale * rotation @ x + translation`, in the file's frame.

        Centres, rotations, sizes, harmonics and normals all follow. It is lazy, and later crops
        still skip parts. The origin stays, so a move is a move on the map, and `info.up` becomes
        the axis nearest to where it was turned.

        Args:
            rotation: Three angles in degrees, about x, then y, then z; a quaternion `w x y z`; or a
                3 x 3 matrix. A 4 x 4 matrix of a turn, one scale and a move comes alone.
            scale: One factor above 0, for all axes.
            translation: The `(x, y, z)` to add last.
            mirror: An axis to negate first: `x`, `y` or `z`.

        Returns:
            The transformed Scene.

        Raises:
            OptionError: The matrix is no rotation (a mirror, for example), the scale is not above
                0, or the translation is so large that float32 would spoil the centres.

        Example:
            >>> point = sogstream.from_arrays({"means": [[0.0, 0.0, 1.0]]})
            >>> point.transform((90, 0, 0), 2, (5, 0, 0)).means.compute().tolist()
            [[5.0, -2.0, 0.0]]
        """
        from sogstream.ops.transforming import Transform, transformed

        return Scene(transformed(self._view, Transform.of(rotation, scale, translation, mirror)))

    def with_info(
        self,
        *,
        extras: Any = ...,
        comments: str | Iterable[str] | EllipsisType | None = ...,
        model: str | EllipsisType = ...,
        up: str | EllipsisType | None = ...,
        origin: Sequence[float] | EllipsisType | None = ...,
        crs: Any = ...,
    ) -> Scene:
        """Set the metadata that writers record. What is not given stays, and nothing moves.

        Args:
            extras: Any JSON of your own, in which NumPy values are welcome; None removes it. It
                survives in SOG, stores, Parquet and PLY.
            comments: A text or a list of texts; None removes them.
            model: How viewers draw the splats: `default`, `antialiased` or `2dgs`.
            up: The axis that points up: `x`, `y`, `z`, `-x`, `-y` or `-z`.
            origin: The east, north and height of the coordinates' zero. It needs `up`.
            crs: The origin's system, such as `EPSG:32633`: projected, in metres, with axes east and
                north, and with a scale within 1% of 1 there. Checking it needs the `geo` extra.

        Returns:
            A Scene with this `info`.

        Raises:
            OptionError: The extras are not JSON, a comment is not text, or another value cannot
                serve.
            LimitError: The extras are nested more than 100 deep.

        Example:
            >>> scene.with_info(up="-y", origin=(500_000, 5_300_000, 20), crs=32633).info.crs
            'EPSG:32633'
        """
        from sogstream.ops.placing import declared

        def given(**values: Any) -> dict[str, Any]:
            return {name: value for name, value in values.items() if value is not ...}

        info = with_metadata(self._view.info, given(extras=extras, comments=comments, model=model))
        return Scene(declared(replace(self._view, info=info), given(up=up, origin=origin, crs=crs)))

    def guess_up(self) -> str | None:
        """Tell from a sample of the splats which axis points up, whatever `info.up` says.

        Returns:
            An axis, such as `z` or `-y`, or None if the scene does not show it.

        Example:
            >>> sogstream.open("assets/archive/apartment/whole.sog").guess_up()
            'z'
        """
        from sogstream.ops.standing.guessing import guess_up

        return guess_up(self._view)

    def upright(self) -> Scene:
        """Turn `info.up`, or else `guess_up()`, to -y, which viewers take for up.

        Returns:
            The turned Scene, which has kept its place.

        Raises:
            OptionError: The scene neither says nor shows which way is up.

        Example:
            >>> sogstream.open("assets/archive/park/garden.ply").upright().info.up
            '-y'
        """
        from sogstream.ops.placing import upright

        return Scene(upright(self._view))

    def straighten(self) -> Scene:
        """Take out a tilt of up to 15 degrees, and move the floor or the ground to 0 along up.

        Up is `info.up`, or else `guess_up()`, or else -y. An origin's height takes up the move.

        Returns:
            The level Scene.

        Raises:
            OptionError: The scene shows no floor.

        Example:
            >>> room = sogstream.open("assets/archive/apartment/whole.sog").transform((5, 0, 0))
            >>> round(float(room.straighten().means[:, 2].mean()), 1)
            1.0
        """
        from sogstream.ops.placing import straightened

        return Scene(straightened(self._view))

    def georeference(self, longitude: float, latitude: float, height: float = 0) -> Scene:
        """Put the zero of a scene in metres at a point on the Earth, in that point's UTM zone.

        The scene's north is taken for true north, so it is turned and scaled a little to fit the
        zone's grid. North is y with z up, and z with -y up.

        Args:
            longitude: In degrees east, on WGS 84.
            latitude: In degrees north.
            height: In metres.

        Returns:
            A Scene with an `origin` and a `crs`.

        Raises:
            OptionError: The scene has no `up` or has a `crs`, or the point is outside UTM.
            MissingExtraError: The `geo` extra is not installed.

        Example:
            >>> scene.with_info(up="-y").georeference(16.37, 48.21).info.crs
            'EPSG:32633'
        """
        from sogstream.ops.placing import georeferenced

        return Scene(georeferenced(self._view, (longitude, latitude, height)))

    def recentre(self, origin: Sequence[float] | None = None) -> Scene:
        """Move the coordinates' zero to the median of the centres, and keep the scene's place.

        Args:
            origin: The east, north and height to move the zero to instead, if there is a place.

        Returns:
            The moved Scene.

        Raises:
            OptionError: The scene has no place, or float32 cannot reach it from that origin.

        Example:
            >>> point = sogstream.from_arrays({"means": [[1.0, 2.0, 3.0]]})
            >>> point.with_info(up="z", origin=(10, 10, 10)).recentre().info.origin
            (11.0, 12.0, 13.0)
        """
        from sogstream.ops.placing import recentred

        return Scene(recentred(self._view, origin))

    def simplify(
        self, target: float, *, drop_invalid: bool = False, progress: Progress | None = None
    ) -> Scene:
        """Make a lighter scene that looks alike, by merging neighbouring splats.

        Custom fields take the value of the heavier splat. The work is done immediately, on this
        machine's threads, in bounded memory and with temporary files.

        Args:
            target: About how many splats to keep, or which fraction if it is below 1. A scene that
                has no more than that stays as it is.
            drop_invalid: Leave out splats with a NaN, an infinity or a rotation of four zeros.
            progress: A function that is told the fraction done.

        Returns:
            The simplified Scene, whose rows are in a new order.

        Raises:
            OptionError: The target is not above 0, or is the ambiguous `1.0`. Or a splat has a NaN,
                an infinity or a rotation of four zeros.
            DestinationError: A temporary file cannot be written.

        Example:
            >>> len(scene[:2000].simplify(0.25))
            500
        """
        from sogstream.ops.simplifying.scenes import simplified

        view = (self.drop_invalid() if drop_invalid else self)._view
        with Reporting(progress) as report:
            return Scene(simplified(view, target, progress=report))

    # Reading

    def read(self, fields: Fields = None, rows: Any = None) -> dict[str, Array]:
        """Decode fields into NumPy arrays, all at once and on all cores.

        Each image or chunk that is needed is fetched and decoded once, and no other. A whole image
        is the smallest read of SOG, so for random access write a store with `to_zarr`.

        Args:
            fields: A name or a list of names, derived ones too; by default `fields`.
            rows: Row numbers, in any order and with repeats, or a slice; by default all rows.

        Returns:
            An array for each field, by name.

        Raises:
            FieldError: There is no such field.
            OptionError: `rows` is not a list of integers, or one is out of range (which is also an
                `IndexError`).

        Example:
            >>> arrays = scene.read(["means", "colors"], rows=[7, 0, 7])
            >>> arrays["colors"].shape
            (3, 3)
        """
        from sogstream.engine.reading import read, read_rows

        view, names = self._view, self._view.names(fields)
        return read(view, names) if rows is None else read_rows(view, names, rows)

    def iter_chunks(self, fields: Fields = None) -> Iterator[dict[str, Array]]:
        """Decode fields block by block, in order and in bounded memory.

        Args:
            fields: A name or a list of names, derived ones too; by default `fields`.

        Returns:
            An iterator of dicts as from `read`, each of at most the `chunks` rows given to `open`.

        Raises:
            FieldError: There is no such field.

        Example:
            >>> sum(len(block["means"]) for block in scene.iter_chunks("means")) == len(scene)
            True
        """
        from sogstream.engine.reading import iterate

        return iterate(self._view, self._view.names(fields))

    # Writing

    @with_formats
    def save(
        self,
        target: StoreDestination,
        format: str | None = None,
        *,
        chunks: int | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> None:
        """Write `fields` in any format. The result appears whole or not at all.

        Args:
            target: A path, an fsspec URL, or for a single file a binary file object. A name's
                ending chooses the format: {endings}.
            format: For a target without such an ending: {written}.
            chunks: The most splats in a Zarr chunk or a Parquet row group; by default 65,536.
            overwrite: Replace an earlier result, but never the source.
            storage_options: Credentials and other fsspec options for writing. `convert`'s word for
                them, `dest_storage_options`, is taken too.
            progress: A function that is told the fraction done. It cancels by raising.
            **options: The format's own. Also `up`, which is declared first.

        Keyword Args:
            {options}

        Raises:
            OptionError: An option cannot be used, or the format cannot hold the scene.
            DestinationError: The result cannot be written, or exists already (`ExistsError`).

        Example:
            >>> scene[:2000].save("small.sog", sog_version=2)
        """
        storage_options = options.pop("dest_storage_options", storage_options)
        scene = self.with_info(up=options.pop("up", None) or ...)
        output, view = Output.to(target, format, options), scene._view.with_chunks(chunks)
        with Reporting(progress) as report:
            request = Request(overwrite, report, output.fingerprint(view))
            output.write(view, output.locate(target, storage_options), request)

    def to_zarr(self, store: StoreDestination, **options: Any) -> None:
        """`save` as a Zarr store, which `open` reads back with random access.

        It runs on the dask cluster, if a `Client` is active. If it is interrupted, the same call
        finishes the store. Any Zarr 3 reader takes a store that is not packed.

        Args:
            store: A path, an fsspec URL or a Zarr store object.
            **options: Those of `save`: `packed`, `compress`, `spatial`, `overwrite` and so on.

        Raises:
            SogError: As in `save`. `packed` needs a scene that has SOG's codes.

        Example:
            >>> scene.to_zarr("demo.zarr", packed=True)
            >>> len(sogstream.open("demo.zarr")) == len(scene)
            True
        """
        self.save(store, "zarr", **options)

    def to_ply(self, path: Destination, **options: Any) -> None:
        """`save` as a PLY file in the trainer's layout.

        The properties are `x y z nx ny nz f_dc_* f_rest_* opacity scale_* rot_*`, then the other
        fields. `select(sh_bands=3)` gives the 62 floats that strict importers want. `opacity` is a
        finite logit, and `opacity_linear` is added where opacity may exceed 1. A 2dgs scene has no
        `scale_2`. Booleans become `uchar`, and 64-bit integers become 32-bit ones. The model,
        extras and comments are header comments, with line breaks and non-ASCII text escaped.

        gsply 0.4.6 refuses 2dgs and four bands, and misreads files with integer properties: for
        it, `select` away `scene_id` and other integer fields.

        Args:
            path: A path, an fsspec URL or a binary file object.
            **options: Those of `save`: `overwrite`, `storage_options` and `progress`.

        Raises:
            OptionError: An integer does not fit 32 bits, an assigned field has two dimensions, or a
                name holds a word that readers search the header for, such as `end_header`.

        Example:
            >>> scene.select(sh_bands=3).to_ply("demo.ply")
        """
        self.save(path, "ply", **options)

    def to_parquet(self, path: Destination, **options: Any) -> None:
        """`save` as a Parquet file.

        The columns are those that `Scene` lists, in a row group for each block. All but the `shN`
        columns have statistics, so readers can skip by position. `info` is JSON under the metadata
        key `sogstream`, and `sources` under `sogstream_sources`.

        Args:
            path: A path, an fsspec URL or a binary file object.
            **options: Those of `save`: `compress`, `overwrite` and so on.

        Raises:
            MissingExtraError: The `parquet` extra is not installed.

        Example:
            >>> scene.select(["means", "colors"]).to_parquet("points.parquet")
        """
        self.save(path, "parquet", **options)

    def to_sog(
        self,
        path: Destination,
        *,
        version: int | None = None,
        drop_invalid: bool = False,
        **options: Any,
    ) -> None:
        """`save` as SOG, the compact format that web viewers load.

        SOG keeps each value as a code, a small integer in an image, and the harmonics as a palette
        that splats share. Rows from SOG keep their codes wherever they can, so a crop of one file
        loses nothing. Other values are quantized, and harmonics that do not fit a palette are
        clustered. No GPU is needed.

        Args:
            path: `NAME.sog`, or a binary file object, is one file: a bundle. `NAME/lod-meta.json`
                is a streamed scene with levels of detail. Any other name is a folder.
            version: `save`'s `sog_version`. 2 leaves out custom fields and a fourth band, and caps
                opacities at 1. Without a version, nothing but `scene_id` is left out.
            drop_invalid: Call `drop_invalid` first.
            **options: Those of `save`: `palette`, `reorder`, `levels`, `overwrite` and so on.

        Raises:
            OptionError: The scene is empty, has invalid splats, would be smeared, or has what the
                version cannot hold. The message names the remedy.

        Example:
            >>> scene[:2000].to_sog("site/lod-meta.json", levels=2)
            >>> sogstream.open("site").info.lod_counts
            (2000, 1000)
        """
        scene = self.drop_invalid() if drop_invalid else self
        scene.save(path, "sog", **{"sog_version": version, **options})

    # Other libraries

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Give `fields` as an Arrow stream, so that DuckDB, Polars and pyarrow take a Scene.

        The stream runs in bounded memory. It has every column of `fields`, so `select` first.
        DuckDB takes no float16 field.

        Args:
            requested_schema: The schema that the consumer would like, as Arrow's protocol has it.

        Returns:
            A capsule of Arrow's C stream interface.

        Raises:
            MissingExtraError: The `parquet` extra is not installed.

        Example:
            >>> import pyarrow
            >>> pyarrow.table(scene.select(["means", "opacities"])).column_names
            ['x', 'y', 'z', 'opacity']
        """
        require("parquet")
        from sogstream.interop.arrow import reader

        return reader(self._view).__arrow_c_stream__(requested_schema)

    def to_xarray(self) -> xr.Dataset:
        """Give `fields` as a lazy xarray Dataset, which `from_arrays` takes back.

        The dimensions are `splat xyz wxyz rgb sh xyz2`, each variable has a `domain` attribute, and
        the Dataset's attributes hold `info`. Blocks end where parts do, so xarray's own `to_zarr`
        needs `.chunk(splat=...)` first.

        `xarray.open_dataset` gives the same, and takes `lod`, `storage_options` and `limits`. It
        knows scenes' suffixes and local SOG folders; otherwise pass `engine="sogstream"`.

        Returns:
            A Dataset of dask arrays.

        Raises:
            MissingExtraError: The `xarray` extra is not installed.

        Example:
            >>> scene.to_xarray().means.sel(xyz="y").dims
            ('splat',)
        """
        require("xarray")
        from sogstream.interop.dataset import dask_dataset

        return dask_dataset(self._view)

    def to_dataframe(self) -> dd.DataFrame:
        """Give `fields` as a lazy table, with the columns that `Scene` lists.

        Choosing columns fetches only their images. Dask cannot move that choice through `query` or
        `loc`, so choose columns before those.

        Returns:
            A dask DataFrame, indexed by row number.

        Raises:
            MissingExtraError: The `dataframe` extra is not installed.

        Example:
            >>> table = scene.to_dataframe()
            >>> table[table.opacity > 0.5][["x", "y", "z"]].mean().compute().shape
            (3,)
        """
        require("dataframe")
        from sogstream.interop.dataframe import to_dataframe

        return to_dataframe(self._view)

    # Statistics and pictures

    def stats(self, *, progress: Progress | None = None) -> dict[str, Any]:
        """Summarise each table column of `fields`, in bounded memory.

        Args:
            progress: A function that is told the fraction done.

        Returns:
            A dict of `count` and `columns`, which has a dict for each column, with these keys.

            - `min`, `max`, `mean`, `std` and `median` are of the finite values, and None if there
              are none. `std` is the population's.
            - `histogram` has the counts of 16 equal bins from `min` to `max`.
            - `approximate` is true if there are too many distinct values to count each. The median
              and the histogram are then of rounded values.
            - `not_finite` counts the NaNs and infinities that were left out.

        Raises:
            SogError: The source cannot be read.

        Example:
            >>> opacity = scene.select("opacities").stats()["columns"]["opacity"]
            >>> sum(opacity["histogram"]) == len(scene)
            True
        """
        from sogstream.ops.stats import stats

        with Reporting(progress) as report:
            return stats(self._view, report)

    def preview(
        self,
        view: str = "auto",
        size: int | tuple[int, int] = 512,
        up: str | None = None,
        *,
        background: str | Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Image:
        """Draw the scene in its base colours, with a camera that is chosen for you.

        The frame leaves out haze, a far sky and outliers, and tiny splats of a crowded picture are
        thinned. The scene is read twice, and up to 256 MB of its images are held meanwhile.

        Args:
            view: `auto` looks at an object from its most detailed side, and stands inside a room.
                `front`, `back`, `left`, `right` (or `side`), `top` and `bottom` are orthographic,
                and `orbit` is a three-quarter view. Those look from outside.
            size: The pixels along the longer side, at most 2048, or `(width, height)`.
            up: The axis that points up; by default `info.up`. Without one, `auto` guesses and the
                others take `-y`. With `z`, the `top` view is a map with x right and y up.
            background: A colour, as in `render`; by default dark grey.
            progress: A function that is told the fraction done.

        Returns:
            An RGB Pillow image.

        Raises:
            OptionError: The view, the size, the axis or the background cannot be used.
            FieldError: The scene lacks a field that drawing needs.

        Example:
            >>> scene.preview(size=(120, 63), background="white").save("card.jpg")
        """
        from sogstream.ops.drawing.preview import preview

        with Reporting(progress) as report:
            return preview(self._view, report, view, size, up, background)

    def camera(
        self, view: str = "auto", size: int | tuple[int, int] = 512, up: str | None = None
    ) -> dict[str, Any]:
        """Give a preview's camera as keywords of `render`, which a web page can open with too.

        `render` also draws any backdrop in front of the subject, which a preview leaves out.

        Args:
            view: As in `preview`.
            size: As in `preview`. Pass the same `(width, height)` to `render`.
            up: As in `preview`.

        Returns:
            `eye`, `target`, `up`, and `fov` or for an orthographic view `height`, as plain numbers.

        Raises:
            OptionError: The view, the size or the axis cannot be used.

        Example:
            >>> scene.render(**scene.camera(), size=(160, 90)).size
            (160, 90)
        """
        from sogstream.engine.cache import holding
        from sogstream.ops.drawing.framing import checked_size
        from sogstream.ops.drawing.preview import shot_of

        with holding():
            return shot_of(self._view, view, up).keywords(checked_size(size))

    def render(
        self,
        eye: Sequence[float],
        target: Sequence[float],
        *,
        up: str | Sequence[float] = (0, -1, 0),
        fov: float = 60,
        height: float | None = None,
        size: tuple[int, int] = (1280, 720),
        background: str | Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Image:
        """Draw the scene as the PlayCanvas viewer does, from a camera of your choice.

        It is a dask job in bounded memory, and parts outside the view are not fetched. Splats
        behind the eye are not drawn, so an eye under the ceiling gives a floor plan. Splats with a
        NaN or an infinity are skipped. A streamed scene's sky is drawn only if you join it.

        Args:
            eye: The camera's `(x, y, z)`, in the file's frame.
            target: The point in the middle of the picture.
            up: The direction of the picture's top edge, or an axis such as `z`.
            fov: The vertical field of view, in degrees, between 0 and 180.
            height: Draw an orthographic picture that is so many units high, and ignore `fov`.
            size: `(width, height)` in pixels, each at most 8192.
            background: A Pillow colour name, `"#rrggbb"` or three integers of 0 to 255.
            progress: A function that is told the fraction done.

        Returns:
            A Pillow image, which is RGB with a background, and RGBA with straight alpha without.

        Raises:
            OptionError: The eye is at the target, the camera looks along `up`, or a number or the
                background cannot be used.
            FieldError: The scene lacks centres, rotations, scales, opacities or colours.

        Example:
            >>> picture = scene.render(eye=(0, -2, -6), target=(0, 0, 0), size=(160, 90))
            >>> picture.mode, picture.size
            ('RGBA', (160, 90))
        """
        from sogstream.ops.drawing.camera import look_at
        from sogstream.ops.drawing.render import render

        camera = look_at(eye, target, up, fov, height, size)
        with Reporting(progress) as report:
            return render(self._view, camera, background, report)

    def depth(
        self,
        eye: Sequence[float],
        target: Sequence[float],
        *,
        up: str | Sequence[float] = (0, -1, 0),
        fov: float = 60,
        height: float | None = None,
        size: tuple[int, int] = (1280, 720),
        progress: Progress | None = None,
    ) -> Array:
        """Measure, for each pixel of `render`, how far along the view half the light is stopped.

        Args:
            eye: The camera's `(x, y, z)`, in the file's frame.
            target: The point in the middle of the picture.
            up: The direction of the picture's top edge, or an axis such as `z`.
            fov: The vertical field of view, in degrees, between 0 and 180.
            height: Look orthographically at so many units of height, and ignore `fov`.
            size: `(width, height)` in pixels, each at most 8192.
            progress: A function that is told the fraction done.

        Returns:
            A float32 array of (height, width), which is NaN where over half the light passes.

        Raises:
            OptionError: `render` would refuse the camera.
            FieldError: The scene lacks centres, rotations, scales or opacities.

        Example:
            >>> scene.depth(eye=(0, -2, -6), target=(0, 0, 0), size=(160, 90)).shape
            (90, 160)
        """
        from sogstream.ops.drawing.camera import look_at
        from sogstream.ops.drawing.render import depth

        with Reporting(progress) as report:
            return depth(self._view, look_at(eye, target, up, fov, height, size), report)

    def to_map(self, resolution: float, bounds: Sequence[float] | None = None) -> xr.Dataset:
        """The scene from straight above, in lazy tiles. Heights come from splats, not a survey.

        Args:
            resolution: The side of a pixel. Pixel edges are multiples of it, so maps line up.
            bounds: West, south, east and north. By default, centres are read now to find bounds
                that leave out far strays.

        Returns:
            An xarray Dataset of `height` (y, x; float32, NaN where empty) and `color` (band, y, x;
            RGBA bytes). `x` and `y` are east and north of the pixels' centres, with north first.

        Raises:
            OptionError: A number or the CRS cannot be used, or there would be too many pixels.
            FieldError: The scene lacks centres, rotations, scales, opacities or colours.
            MissingExtraError: xarray is missing, or the extra `geo` for a scene with a CRS.

        Example:
            >>> dict(scene.to_map(0.1, bounds=(-2, -1, 2, 1)).sizes)
            {'y': 20, 'x': 40, 'band': 4}
        """
        require("xarray")
        from sogstream.interop.maps import to_map

        return to_map(self._view, resolution, bounds)

    def images(self, most_parts: int | None = None) -> list[ImageInfo]:
        """List the images in which a SOG scene keeps its values, reading only their headers.

        Args:
            most_parts: Look only at the first so many parts; by default at all.

        Returns:
            An `ImageInfo` for each image. Stores and other formats have none.

        Raises:
            SogError: An image is missing, or its header is damaged.

        Example:
            >>> [image.role for image in scene.images()][:3]
            ['means_low', 'means_high', 'quats']
        """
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
            row("td", field.name, (len(self), *field.shape), field.dtype, field.domain)
            for field in fields
        ]
        return (
            f"<table><caption>{html.escape(self._headline())}</caption>"
            f"{row('th', 'field', 'shape', 'type', 'domain')}{''.join(rows)}</table>"
        )


def _view_of(other: Scene) -> View:
    if not isinstance(other, Scene):
        raise OptionError(f"other is a {type(other).__name__}; expected a Scene, as `open` gives")
    return other._view
