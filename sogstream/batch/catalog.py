"""A table of many scenes, with a row for each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sogstream.api.opening import Sources, as_sources, open_found
from sogstream.api.scene import Scene
from sogstream.errors import OptionError, SogError
from sogstream.extras import require
from sogstream.formats.listing import Found, Search, expand
from sogstream.io.locating import StorageOptions
from sogstream.limits import Limits
from sogstream.model.places import Place
from sogstream.text import printable

if TYPE_CHECKING:
    import pandas as pd

Measure = Callable[[Scene], Mapping[str, Any]]

_ENDS = [f"{axis}_{end}" for end in ("min", "max") for axis in "xyz"]
_COLUMNS = [
    "source",
    "count",
    "version",
    "model",
    "sh_bands",
    "levels",
    *_ENDS,
    *Place._fields,
    "error",
]
_INTEGERS = ["count", "version", "sh_bands", "levels"]


def catalog(
    sources: Sources,
    measure: Measure | None = None,
    *,
    recursive: bool = False,
    formats: str | Iterable[str] | None = None,
    lod: int | str | None = None,
    chunks: int | None = None,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> pd.DataFrame:
    """Make a table of many scenes, with their metadata and your own measurements.

    Each scene is one dask task. Without `measure`, only metadata is read, and the centres of files
    that state no bounds.

    Args:
        sources: A list of Scenes and of what `open` takes, or a glob.
        measure: A function from a Scene to a dict, whose keys become columns. Dask values are
            computed. An exception that is no `SogError` is raised.
        recursive: The sources are folders. Take every scene under them.
        formats: What `recursive` looks for, as in `find`; by default `sog` and `zarr`.
        lod: The level of each streamed scene, as in `open`.
        chunks: The most splats in a block of rows, as in `open`.
        storage_options: Credentials, headers and other options of the fsspec filesystem.
        limits: A `Limits`, to accept more or less than the defaults.

    Returns:
        A pandas DataFrame with a row for each scene. The columns are `source`, `count`, `version`,
        `model`, `sh_bands`, `levels`, the bounds `x_min` to `z_max`, `up`, `origin`, `crs`, `error`
        and those of `measure`. A `SogError` fills `error`, and stops no other scene.

    Raises:
        OptionError: `measure` gave a key that is a column already, other than those of the place.
        ClusterError: A worker does not see the client's local files.
        MissingExtraError: The `dataframe` extra is not installed.

    Example:
        >>> def measure(scene):
        ...     return {"solid": (scene.opacities > 0.5).mean()}
        >>> table = sogstream.catalog("assets/fixtures/v2-*.sog", measure)
        >>> table.sh_bands.tolist(), table.columns[-1]
        ([0, 2, 3], 'solid')
    """
    require("dataframe")
    import pandas as pd

    from sogstream.batch.scheduling import run_each

    limits = limits or Limits()
    search = Search.of(recursive, formats)
    scenes = expand(as_sources(sources), storage_options, limits, search=search, lenient=True)
    rows: list[dict[str, Any]] = [{"source": _as_text(scene.location.name)} for scene in scenes]

    def record(place: int, row: dict[str, Any] | SogError) -> None:
        rows[place].update({"error": str(row)} if isinstance(row, SogError) else row)

    run_each("catalog", [_Row(scene, measure, lod, chunks, limits) for scene in scenes], record)
    columns = dict.fromkeys([*_COLUMNS, *(key for row in rows for key in row)])
    table = pd.DataFrame(rows, columns=list(columns))
    return table.astype({**dict.fromkeys(_INTEGERS, "Int64"), "error": "string"})


def _as_text(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8, which a table's strings must be."""
    return name.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class _Row:
    """The task that gives one scene's row."""

    source: Found
    measure: Measure | None
    lod: int | str | None
    chunks: int | None
    limits: Limits

    @property
    def in_process(self) -> bool:
        return self.source.in_process

    @property
    def waits(self) -> bool:
        return self.measure is None and self.source.remote

    def run(self, *, only_if_small: bool) -> dict[str, Any]:
        """A scene of any size is measured in one task."""
        name = self.source.location.name
        row: dict[str, Any] = {}
        try:
            scene = Scene(open_found(self.source, self.lod, self.chunks, self.limits))
            info = scene.info
            ends = [end for corner in info.bounds for end in corner]
            levels = len(info.lod_counts) if info.lod_counts else 1
            values = info.count, info.version, info.model, info.sh_bands, levels, *ends, *info.place
            row.update(zip(_COLUMNS[1:], values, strict=False))
            measured = _measured(scene, self.measure) if self.measure else {}
        except SogError as error:
            return {**row, "error": str(error)}
        except Exception as error:
            error.add_note(printable(f"while measuring {name}"))
            raise
        if clashes := [key for key in measured if key in _COLUMNS and key not in Place._fields]:
            raise OptionError(f"measure gave the key {clashes[0]!r}, which is a column already")
        return {**row, **measured}


def _measured(scene: Scene, measure: Measure) -> dict[str, Any]:
    from dask.base import compute

    from sogstream.batch.scheduling import running_users_code

    with running_users_code():
        return dict(compute(dict(measure(scene)), scheduler="synchronous")[0])
