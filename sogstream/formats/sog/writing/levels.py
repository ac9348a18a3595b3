"""Making a streamed scene, with its levels of detail, from any scene.

One task merges all the levels of a cell, and spills them. Another joins one level of some
neighbouring cells into a file, so that the coarse levels are not thousands of tiny files.

The index's leaves have at most 32,768 splats, and their boxes hold them to three standard
deviations. Every leaf has every level, so a viewer can mix levels without holes. Floaters and
oversized splats get leaves of their own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sogstream.engine.progress import Progress, share
from sogstream.engine.reading import read
from sogstream.engine.running import run_weighted
from sogstream.errors import NotFoundError, OptionError
from sogstream.formats.records import CUT_SHORT, BatchRecord, record_of_tail
from sogstream.formats.scene_files import find_scene_file
from sogstream.formats.sog.opening import single_view
from sogstream.formats.sog.writing import meta, single, smearing, tree, versions
from sogstream.formats.sog.writing.encoding import check_fields
from sogstream.formats.sog.writing.folders import INDEX, SKY, is_whole, replacing
from sogstream.formats.sog.writing.streamed import Written, write_index, write_part
from sogstream.formats.table import Request
from sogstream.io.location import Location
from sogstream.io.publishing import Drafts
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.view import View
from sogstream.ops.cells import leaves_of
from sogstream.ops.simplifying import spilling
from sogstream.ops.simplifying.merging import merged_levels
from sogstream.ops.simplifying.spilling import Spilled
from sogstream.ops.simplifying.structured import view_of_parts

_COARSEST = 100_000  # splats, by default
_FILE_ROWS, _SMALL_FILE_ROWS = 500_000, 31_250  # on average over a level
_MOST_FILES = 2048  # small ones in the finest level; a city gets larger ones instead
# Smaller leaves are culled more exactly, but make the index longer and leave merging less choice.
_LEAVES, _LEAF_ROWS = 64, (2**12, 2**15)
_CLUSTERING_THREADS = 5  # for each file that is under way, since its palette takes some 250 MB


class _Level(NamedTuple):
    """One level of one cell."""

    splats: Spilled
    leaf_sizes: Array
    grid: smearing.Grid  # of the finest level, whose splats are the smallest


@dataclass(frozen=True)
class _File:
    """One level of some neighbouring cells."""

    level: int
    number: int  # among the level's files
    cells: dict[int, _Level]

    @property
    def folder(self) -> str:
        return f"{self.level}_{self.number}"

    def __len__(self) -> int:
        return sum(len(level.splats) for level in self.cells.values())

    def leaves(self) -> Iterator[tuple[tuple[int, int], int, int]]:
        """Each leaf's cell and number there, its first row in the file, and its size."""
        offset = 0
        for cell, level in self.cells.items():
            for leaf, size in enumerate(level.leaf_sizes.tolist()):
                yield (cell, leaf), offset, size
                offset += size


def check_options(reorder: bool = True, **options: Any) -> None:
    single.check_options(**options)
    if not reorder:
        raise OptionError("new levels of detail put the rows in a spatial order; leave reorder out")


def read_record(target: Location) -> BatchRecord | None:
    index = index_at(target)
    try:
        record = record_of_tail(index, rb"\}\Z")
    except NotFoundError:
        # Writing would also replace a single scene in this folder, and no batch wrote that.
        index.parent.child(meta.NAME).entry()
        return None
    return CUT_SHORT if record and not is_whole(index) else record


def write(
    view: View,
    target: Location,
    request: Request,
    *,
    sog_version: int | None = None,
    palette: int | None = None,
    reorder: bool | None = None,
    levels: int | None = None,
    quality: str | None = None,
    sky: View | None = None,
) -> None:
    """`levels` counts the finest too. The `sky` is written whole, as the scene's environment."""
    view = versions.for_quality(view, quality)
    check_fields(view, sog_version, palette)
    view, count = versions.fit_to_version(view, sog_version), _level_count(view, levels)
    folder, origins = index_at(target).parent, [*view.origins, *(sky.origins if sky else ())]
    with replacing(folder, INDEX, overwrite=request.overwrite, origins=origins) as (drafts, paths):
        write = partial(
            write_part, drafts=drafts, version=sog_version, palette=palette, quality=quality
        )
        of_sky = [write(sky, SKY)] if sky else []
        here = spilling.runs_here(view, drafts.folder)
        merging = 0.25 if "shN" in view.fields else 0.75  # about its share of the time
        before, after = share(request.progress, 0, merging), share(request.progress, merging, 1)
        with spilling.scratch_for(drafts.folder, here=here) as scratch:
            by_cell = _merge(view, sog_version, count, scratch, before, here=here)
            files = [
                file for level in range(count) for file in _files(level, by_cell, _file_rows(view))
            ]
            like = _without_rows_and_remarks(view)
            write_file = partial(_write_file, like, drafts, write)
            calls = [(partial(write_file, file), len(file)) for file in files]
            each = _CLUSTERING_THREADS if "shN" in view.fields else 1
            results = run_weighted("write-part", calls, after, here=here, threads_each=each)
            written, boxes = zip(*results, strict=True)
        index, fingerprint = _index(files, boxes), request.fingerprint if request.in_batch else None
        paths += write_index(index, meta.remarks_of(view), [*of_sky, *written], drafts, fingerprint)


def index_at(target: Location) -> Location:
    """A streamed scene is named by its index, or by its folder."""
    return target if target.base_name == INDEX else target.child(INDEX)


def _level_count(view: View, levels: int | None) -> int:
    if levels is None:
        return 1 + max(0, round(math.log2(len(view) / _COARSEST)))
    if levels > (most := len(view).bit_length()):
        raise OptionError(
            f"{view.name}: each level has half the splats of the last, so {len(view):,} splats "
            f"give at most {most} levels, not {levels}"
        )
    return int(levels)


def _merge(
    view: View,
    version: int | None,
    levels: int,
    scratch: Location,
    progress: Progress,
    *,
    here: bool,
) -> list[list[_Level]]:
    cutting = share(progress, 0, 0.2)
    found, opacities = spilling.cut_into_cells(
        view, scratch.child("cells"), cutting, here=here, most_rows=_file_rows(view)
    )
    versions.check_opacities(view, version, *opacities)  # before the merging, which takes long
    leaf_rows = max(int(np.clip(len(view) // _LEAVES, *_LEAF_ROWS)), 2 ** (levels + 1))
    merge = partial(_merge_cell, levels, leaf_rows, view.info.model, scratch.child("levels"))
    calls = [(partial(merge, number, cell), len(cell)) for number, cell in enumerate(found)]
    merged = run_weighted("merge-cell", calls, share(progress, 0.2, 1), here=here)
    return [group for groups in merged for group in groups]


def _merge_cell(
    levels: int, leaf_rows: int, model: str, folder: Location, number: int, cell: Spilled
) -> list[list[_Level]]:
    """Where one grid would smear the cell, its strays become cells of their own."""
    groups = smearing.sharp_groups(cell.read())
    made: list[list[_Level]] = []

    def arrays() -> Iterator[Array]:
        start = 0
        while groups:
            splats, grid = groups.pop(0)
            leaves = leaves_of(splats["means"], splats["log_scales"], leaf_rows)
            splats, sizes = spilling.in_morton_order(splats, leaves), np.array([*map(len, leaves)])
            targets = [round(len(splats) / 2**level) for level in range(levels)]
            made.append([])
            for level, leaf_sizes in merged_levels(splats, sizes, targets, model):
                spilled = Spilled(folder, cell.dtype, np.array([[number, start, len(level)]]))
                made[-1].append(_Level(spilled, leaf_sizes, grid))
                start += len(level)
                yield level

    spilling.spill(folder, number, arrays())
    return made


def _file_rows(view: View) -> int:
    """A viewer fetches whole files, so small ones save it bytes, unless each needs a palette."""
    if "shN" in view.fields:
        return _FILE_ROWS
    return min(max(_SMALL_FILE_ROWS, len(view) // _MOST_FILES), _FILE_ROWS)


def _files(level: int, by_cell: Sequence[Sequence[_Level]], usual: int) -> Iterator[_File]:
    """Neighbouring cells share a file, unless its grid would then smear one of them."""
    sizes = np.array([len(cell[level].splats) for cell in by_cell])
    rows = int(sizes.sum())
    count = max(round(rows / usual), math.ceil(rows / usual / 1.2))
    file_of_cell = (sizes.cumsum() - sizes / 2) * count // rows
    numbers = itertools.count()
    for neighbours in (np.flatnonzero(file_of_cell == file).tolist() for file in range(count)):
        for positions in smearing.sharp_sets([by_cell[cell][level].grid for cell in neighbours]):
            members = [neighbours[position] for position in positions]
            yield _File(level, next(numbers), {cell: by_cell[cell][level] for cell in members})


def _without_rows_and_remarks(view: View) -> View:
    """The fields and metadata of each file. The extras and the comments go in the index alone."""
    empty = view.with_pieces([])
    return replace(empty, info=replace(empty.info, extras=None, comments=()))


def _write_file(
    like: View, drafts: Drafts, write: Callable[[View, str], Written], file: _File
) -> tuple[Written, list[Array]]:
    """Write one file among the drafts, and measure the box of each of its leaves."""
    parts = [level.splats.as_part(like, is_merged=file.level > 0) for level in file.cells.values()]
    written = write(view_of_parts(like, parts), file.folder)
    # Quantizing moves and turns the splats, so the boxes go around what a viewer will decode.
    document = find_scene_file(drafts.folder.child(f"{file.folder}/{meta.NAME}"), Limits())
    shapes = read(single_view(document, Limits()), ["means", "quats", "log_scales"]).values()
    runs = (slice(offset, offset + size) for _, offset, size in file.leaves())
    return written, [tree.reach_box(*(values[run] for values in shapes)) for run in runs]


def _index(files: Sequence[_File], boxes: Sequence[Sequence[Array]]) -> dict[str, object]:
    by_cell: dict[int, dict[int, list[tree.LeafRun]]] = {}
    for number, file in enumerate(files):
        for ((cell, leaf), offset, size), box in zip(file.leaves(), boxes[number], strict=True):
            run = tree.LeafRun(number, offset, size, box)
            by_cell.setdefault(cell, {}).setdefault(leaf, []).append(run)
    paths = [f"{file.folder}/{meta.NAME}" for file in files]
    return tree.new_index(paths, [list(leaves.values()) for _, leaves in sorted(by_cell.items())])
