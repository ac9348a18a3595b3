"""Encoding a scene as the files of one SOG scene, in memory, or refusing it before any write.

Harmonics stay unclustered if they fit the palette as they are, and either came from SOG or have at
most 256 distinct values, as those of a small SPZ do. Merged splats do not count as coming from SOG.
Entries that no row uses are dropped. Bands that a part lacks are exact zeros, for which the
codebook's value nearest to zero may become 0. `asset.digest` in the JSON changes whenever an image
does, which is how an open Scene and a batch notice a new scene over HTTP.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sogstream.engine.cache import holding
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share, unreported
from sogstream.errors import OptionError
from sogstream.formats.sog.codes import check_codebooks
from sogstream.formats.sog.parts import SogPart
from sogstream.formats.sog.writing import blind, columns, images, meta, palettes, smearing, versions
from sogstream.formats.sog.writing.blind import BlindColumn
from sogstream.formats.sog.writing.columns import Summary
from sogstream.formats.sog.writing.gathering import Gathered, gather
from sogstream.formats.sog.writing.palettes import MOST_ENTRIES, Palette
from sogstream.formats.sog.writing.quality import QUALITIES
from sogstream.io.background import check_cancelled
from sogstream.model.arrays import Array
from sogstream.model.fields import STORED
from sogstream.model.view import View
from sogstream.ops.clustering.harmonics import cluster_harmonics
from sogstream.ops.invalid import counting_invalid
from sogstream.ops.ordering import ascending, morton_codes
from sogstream.ops.simplifying.structured import has_merged_splats
from sogstream.ops.smear import sample_rows
from sogstream.text import brief

_TEXELS_AT_ONCE = 2**23  # libwebp takes about 35 bytes for each
_TABLE_CHOOSERS: dict[str, Callable[[list[Summary]], Array]] = {
    "means": columns.choose_position_range,
    "log_scales": columns.choose_scale_codebook,
    "sh0": columns.choose_codebook,
}


@holding()  # clustering reads the scene again
def encode(
    view: View,
    version: int | None,
    progress: Progress = unreported,
    note: str | None = None,
    *,
    palette: int | None = None,
    reorder: bool | None = None,
    allow_smear: bool = False,
    quality: str | None = None,
) -> dict[str, bytes]:
    """The files by name, with `meta.json` last.

    `version` is the caller's wish, and `versions.version_to_write` tells which is written.
    `palette` is the most entries. `reorder` is by default for rows that came in no spatial order.
    """
    view = versions.for_quality(view, quality)
    check_writable(view, version, palette)
    if coarse := QUALITIES.get(quality or ""):
        view = coarse.coarsened(view)
        if view.selected_bands and not palette:
            palette = coarse.palette_size(view, _default_entries(view))
    asked, version = version, versions.version_to_write(view, version)
    view = versions.fit_to_version(view, asked)
    most = int(palette or MOST_ENTRIES[version])
    with counting_invalid(view):
        gathered = gather(view, version, _scalars(view), most, share(progress, 0, 0.15))
        kept = _kept_palette(view, gathered, most, palette)
    opacities = np.concatenate(
        [summary.histograms[0].values for summary in gathered.summaries["opacities"]]
    )
    versions.check_opacities(view, asked, opacities.min(), opacities.max())
    # Centres whose codes are only copied lose nothing, however coarse their grid is.
    is_judged = not allow_smear and columns.shared_table(gathered.summaries["means"]) is None
    rows = sample_rows(len(view) if is_judged or coarse else 0)
    sample = (
        [columns.values_at(gathered.columns[name], rows) for name in ("means", "log_scales")]
        if len(rows)
        else []
    )
    if is_judged:
        ends = columns.choose_position_range(gathered.summaries["means"])
        smearing.check_is_not_smeared(smearing.Grid.of(ends, *sample), view.name)

    reorder = view.unordered if reorder is None else reorder
    tables, codes, order = _quantized(view, gathered, version, reorder=reorder)
    if coarse:
        coarse.round_centres(codes["means"], tables["means"], *sample)
        coarse.round_rotations(codes["quats"])
    harmonics, done = kept, 0.2
    if view.selected_bands and not kept:
        entries, done = int(palette or _default_entries(view)), 0.9
        harmonics = palettes.of_clusters(
            cluster_harmonics(view, entries, share(progress, 0.2, done))
        )
    if harmonics and coarse:
        harmonics = coarse.rounded_palette(harmonics)
    if harmonics and order is not None:
        harmonics = harmonics.reordered(order)

    blind_images = blind.share_images(_blind_columns(view, gathered.scalars))
    tasks = _image_tasks(codes, harmonics, blind_images, order)
    files = _compressed(view, tasks, share(progress, done, 1))
    document = meta.document(view, version, tables, opacities.max(), harmonics, blind_images)
    document["asset"] = meta.asset(files.values(), note)
    return {**files, meta.NAME: meta.as_bytes(document)}


def check_writable(view: View, version: int | None, palette: int | None = None) -> None:
    """Refuse a scene whose size or fields rule it out, without decoding anything."""
    if len(view) > images.MOST_SPLATS:
        raise OptionError(
            f"{view.name}: {len(view):,} splats are more than the {images.MOST_SPLATS:,} that a "
            "WebP image holds; crop it, or write it streamed (to lod-meta.json)"
        )
    check_fields(view, version, palette)


def check_fields(view: View, version: int | None, palette: int | None = None) -> None:
    if not len(view):
        raise nothing_left(view.name)
    check_palette(palette, versions.version_to_write(view, version))
    if missing := [name for name in columns.ROLES if name not in view.fields]:
        raise OptionError(
            f"{view.name}: SOG needs {', '.join(missing)} too; select or assign those fields, "
            "or write Parquet"
        )
    check_codebooks(view)
    scalars = [] if version == 2 else [*map(view.field, _scalars(view))]
    if unfit := [field.name for field in scalars if not blind.can_hold(field)]:
        raise OptionError(
            f"{view.name}: {', '.join(map(brief, unfit))} cannot be blind data, SOG's custom "
            "values, which are one float32 or one integer within uint32 a splat; ask for "
            + versions.VERSION_2
            + " to leave that out, assign such values and ask for "
            + versions.VERSION_3
            + ", or select the other "
            f"fields: {','.join(name for name in view.fields if name not in unfit)}"
        )
    versions.fit_to_version(view, version)


def nothing_left(name: str) -> OptionError:
    return OptionError(f"{name}: no splats are left, and a SOG scene needs at least one")


def check_palette(palette: int | None, version: int) -> None:
    if palette is not None and palette > MOST_ENTRIES[version]:
        raise OptionError(
            f"palette is {brief(palette)}; expected 1 to {MOST_ENTRIES[2]:,} entries, "
            f"or up to {MOST_ENTRIES[3]:,} with " + versions.VERSION_3
        )


def _scalars(view: View) -> list[str]:
    return [name for name in view.fields if name not in STORED]


def _default_entries(view: View) -> int:
    return min(max(1, len(view) // 2), MOST_ENTRIES[2])


def _kept_palette(view: View, gathered: Gathered, most: int, asked: int | None) -> Palette | None:
    """The harmonics as they are, if they fit a palette. `gathered` forgets them, to free memory."""
    own, repeats = gathered.palettes, gathered.repeats
    gathered.palettes, gathered.repeats = [], None
    if own:
        joined = palettes.join(own, view.selected_bands)
        return joined if joined.size <= most else None
    if not repeats:
        return None
    # A small scene from a trainer has few distinct rows too, but is half as large when clustered.
    is_new = "shN" in view.assigned or has_merged_splats(view)
    was_palette = view.info.version is not None and not is_new
    is_compact = was_palette or len(repeats.entries) <= (asked or _default_entries(view))
    return palettes.of_repeats(repeats, exactly=not is_compact)


def _quantized(
    view: View, gathered: Gathered, version: int, *, reorder: bool
) -> tuple[dict[str, Any], dict[str, list[Array]], Array | None]:
    """Each field's table and its runs of codes, and the order of the rows if that changes."""
    tables: dict[str, Any] = {"quats": version, "opacities": versions.opacity_table(version)}

    def quantize(name: str) -> list[Array]:
        if name not in tables:
            tables[name] = _TABLE_CHOOSERS[name](gathered.summaries[name])
        runs = gathered.columns[name]  # emptied on the way, so that floats and old codes are freed
        return [runs.pop().encode(tables[name]) for _ in range(len(runs))][::-1]

    job = Job(view, here=True)
    keys = {name: job.add("quantize", partial(quantize, name)) for name in gathered.columns}
    sort = job.add("order", _morton_order if reorder else lambda _: None, keys["means"])
    order, *codes = job.run([sort, *keys.values()])
    return tables, dict(zip(keys, codes, strict=True)), order


def _morton_order(centres: list[Array]) -> Array:
    """By the centres' codes, so that the images' high bytes change as seldom as they can."""
    return ascending(np.concatenate([morton_codes(run.T) for run in centres])).astype(np.uint32)


def _blind_columns(view: View, scalars: dict[str, Array]) -> list[BlindColumn]:
    parts = {id(piece.part.original): piece.part.original for piece in view.pieces}.values()
    declared = [part.meta.blind for part in parts if isinstance(part, SogPart)]
    known = {name: [fields[name] for fields in declared if name in fields] for name in scalars}
    # Viewers know a field by its name in the file, which may not be fit for a column.
    names = [fields[0].name if fields else name for name, fields in known.items()]
    names = names if len(set(names)) == len(names) else list(scalars)
    return [
        blind.encode_blind(written, scalars.pop(name), known[name])
        for written, name in zip(names, known, strict=True)
    ]


def _image_tasks(
    codes: dict[str, list[Array]],
    palette: Palette | None,
    blind_images: list[list[BlindColumn]],
    order: Array | None,
) -> dict[str, Callable[[], bytes]]:
    """A task for each file's name. The palette's labels are already reordered."""
    (low, high), files = meta.FILES["means"], meta.FILES
    image = partial(images.splat_image, order=order)
    tasks: dict[str, Callable[[], bytes]] = {
        low: partial(images.centre_image, 0, codes["means"], order),
        high: partial(images.centre_image, 1, codes["means"], order),
        files["quats"][0]: partial(image, codes["quats"]),
        files["scales"][0]: partial(image, codes["log_scales"]),
        files["sh0"][0]: partial(image, codes["sh0"], codes["opacities"]),
    }
    if palette:
        centroids, labels = files["shN"]
        tasks[centroids] = partial(images.centroid_image, palette.entries, palette.codebook)
        tasks[labels] = partial(images.label_image, palette.labels)
    for index, channels in enumerate(blind_images):
        tasks[meta.blind_file(index)] = partial(image, *([column.codes] for column in channels))
    return tasks


def _compressed(
    view: View, tasks: dict[str, Callable[[], bytes]], progress: Progress
) -> dict[str, bytes]:
    """Compress the images on this process's threads, because the codes are already here.

    Large images take turns in few tasks, since each thread keeps the memory that it once used.
    """
    job, names = Job(view, here=True), list(tasks)
    count = min(len(names), max(1, _TEXELS_AT_ONCE // len(view)))

    def compress(some: list[str]) -> dict[str, bytes]:
        files = {}
        for name in some:
            check_cancelled()
            files[name] = tasks[name]()
        return files

    keys = [job.add("encode", partial(compress, names[n::count]), weight=1) for n in range(count)]
    files = ChainMap(*job.run(keys, progress))
    return {name: files[name] for name in names}
