"""A table of many scenes, with a row for each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from sogstream.api.opening import open_view
from sogstream.api.scene import Scene
from sogstream.errors import OptionError, SogError
from sogstream.extras import require
from sogstream.formats.listing import Found, expand
from sogstream.io.locating import Source, StorageOptions
from sogstream.limits import Limits
from sogstream.text import printable

if TYPE_CHECKING:
    import pandas as pd

Measure = Callable[[Scene], Mapping[str, Any]]

_ENDS = [f"{axis}_{end}" for end in ("min", "max") for axis in "xyz"]
_COLUMNS = ["source", "count", "version", "model", "sh_bands", "levels", *_ENDS, "error"]
_INTEGERS = ["count", "version", "sh_bands", "levels"]

_lock, _setting = threading.Lock(), ExitStack()
_measuring: set[int] = set()  # threads


def catalog(
    sources: Source | Iterable[Source],
    measure: Measure | None = None,
    *,
    recursive: bool = False,
    lod: int | str = 0,
    chunks: int | None = None,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> pd.DataFrame:
    """A pandas DataFrame of each scene's metadata, and of the keys of `measure(scene)`.

    Each scene is one dask task. A `SogError` fills `error`, and stops no other scene. With
    `recursive`, the sources are folders to search. The other arguments are those of `open`.
    """
    require("dataframe")
    import pandas as pd

    from sogstream.batch import scheduling
    from sogstream.engine import running

    limits = limits or Limits()
    scenes = expand(sources, storage_options, limits, recursive=recursive, lenient=True)
    calls = [partial(_row, scene, measure, lod, chunks, limits) for scene in scenes]
    rows: list[dict[str, Any]] = [{"source": _as_text(scene.location.name)} for scene in scenes]

    def record(place: int, row: dict[str, Any] | SogError) -> None:
        rows[place].update({"error": str(row)} if isinstance(row, SogError) else row)

    scheduler = running.chosen_scheduler()
    if scheduler is None or any(scene.entry.in_process for scene in scenes):
        waits = measure is None and any(scene.entry.remote for scene in scenes)
        scheduling.on_threads("catalog", calls, record, waits=waits)
    else:
        with scheduling.keeping_local_workers(scheduler):
            scheduling.on_scheduler(scheduler, "catalog", calls, record)
    columns = dict.fromkeys([*_COLUMNS, *(key for row in rows for key in row)])
    table = pd.DataFrame(rows, columns=list(columns))
    return table.astype({**dict.fromkeys(_INTEGERS, "Int64"), "error": "string"})


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, but a table's strings must."""
    return name.encode(errors="backslashreplace").decode()


def _row(
    found: Found, measure: Measure | None, lod: int | str, chunks: int | None, limits: Limits
) -> dict[str, Any]:
    row: dict[str, Any] = {}
    try:
        scene = Scene(open_view(found.entry, lod, chunks, limits, found.location.name))
        info, ends = scene.info, [end for corner in scene.info.bounds for end in corner]
        values = info.count, info.version, info.model, info.sh_bands, len(info.lod_counts or [0])
        row.update(zip(_COLUMNS[1:], [*values, *ends], strict=False))
        measured = _measured(scene, measure) if measure else {}
    except SogError as error:
        return {**row, "error": str(error)}
    except Exception as error:
        error.add_note(printable(f"while measuring {found.location.name}"))
        raise
    if clashes := [key for key in measured if key in _COLUMNS]:
        raise OptionError(f"measure gave the key {clashes[0]!r}, which is a column already")
    return {**row, **measured}


def _measured(scene: Scene, measure: Measure) -> dict[str, Any]:
    import dask

    with _computing_on_this_thread():
        return dict(dask.compute(dict(measure(scene)))[0])  # type: ignore[attr-defined, no-untyped-call]


@contextmanager
def _computing_on_this_thread() -> Iterator[None]:
    """So that a `compute` in `measure` stays in its task. dask's setting is the whole process's,
    so it is replaced by one that goes by the thread."""
    import dask.array as da
    import dask.config
    from dask.base import get_scheduler
    from dask.local import get_sync

    def by_thread(others: Any, *arguments: Any, **options: Any) -> Any:
        if threading.get_ident() in _measuring:
            return get_sync(*arguments, **{**options, "callbacks": []})
        return others(*arguments, **options)

    with _lock:
        if not _measuring:
            others = get_scheduler(cls=da.Array)
            get: Any = partial(by_thread, others)
            get.for_other_threads = others
            _setting.enter_context(dask.config.set(scheduler=get))
        _measuring.add(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _measuring.discard(threading.get_ident())
            if not _measuring:
                _setting.close()
