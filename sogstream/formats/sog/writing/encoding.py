"""Encoding a scene as the files of one SOG scene, in memory, or refusing it before any write."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share
from sogstream.errors import OptionError
from sogstream.formats.sog.codes import check_codebooks, codes_of
from sogstream.formats.sog.parts import SogPart
from sogstream.formats.sog.writing import blind, columns, images, meta, palettes, versions
from sogstream.formats.sog.writing.blind import BlindColumn
from sogstream.formats.sog.writing.gathering import Gathered, Stretch, gather, quantize_floats
from sogstream.formats.sog.writing.palettes import Palette
from sogstream.model.arrays import Array
from sogstream.model.buffers import Key
from sogstream.model.fields import STORED
from sogstream.model.view import View
from sogstream.text import brief

_TEXELS_AT_ONCE = 2**23  # libwebp takes about 35 bytes for each


def encode(
    view: View, version: int | None, progress: Progress = lambda _: None, note: str | None = None
) -> dict[str, bytes]:
    """The files by name, with `meta.json` last.

    `version` is the caller's wish, and `versions.version_to_write` tells which is written.
    """
    check_writable(view, version)
    asked, version = version, versions.version_to_write(view, version)
    view = versions.fit_to_version(view, asked)
    bands, scalars = _bands(view), _scalars(view)
    gathered = gather(view, bands, scalars, share(progress, 0, 0.4))
    summaries = {name: [one.summary for one in of] for name, of in gathered.stretches.items()}

    opacities = np.concatenate([one.histograms[0].values for one in summaries["opacities"]])
    versions.check_opacities(view, asked, opacities.min(), opacities.max())
    palette = palettes.join(gathered.palettes, bands) if bands else None
    gathered.palettes.clear()
    if palette:  # a label past the last entry needs room too
        entries = max(len(palette.entries), int(palette.labels.max()) + 1)
        versions.check_palette(view, version, entries)

    targets: dict[str, Any] = {
        "means": columns.choose_position_range(summaries["means"]),
        "quats": version,
        "log_scales": columns.choose_codebook(summaries["log_scales"]),
        "opacities": versions.opacity_table(version),
        "sh0": columns.choose_codebook(summaries["sh0"]),
    }
    quantize_floats(view, gathered, targets, share(progress, 0.4, 0.5))
    blind_images = blind.share_images(_blind_columns(view, gathered.scalars))
    files = _images(view, gathered, targets, palette, blind_images, share(progress, 0.5, 1))
    document = meta.document(view, version, targets, opacities.max(), palette, blind_images)
    document["asset"] = meta.asset(files.values(), note)
    return {**files, meta.NAME: meta.as_bytes(document)}


def check_writable(view: View, version: int | None) -> None:
    """Refuse a scene whose size or fields rule it out, without decoding anything."""
    if not len(view):
        raise OptionError(f"{view.name}: no splats are left, and a SOG scene needs at least one")
    if len(view) > images.MOST_SPLATS:
        raise OptionError(
            f"{view.name}: {len(view):,} splats are more than the {images.MOST_SPLATS:,} that a "
            "WebP image holds; crop it, or write it streamed (to lod-meta.json)"
        )
    check_fields(view, version)


def check_fields(view: View, version: int | None) -> None:
    if missing := [name for name in columns.ROLES if name not in view.fields]:
        raise OptionError(
            f"{view.name}: SOG needs {', '.join(missing)} too; select or assign those fields, "
            "or write Parquet"
        )
    if _bands(view) and any(one.bands and not codes_of(one, "shN") for one in view.pieces):
        raise OptionError(
            f"{view.name}: the harmonics are floats with no palette, and sogstream does not "
            "cluster them; drop them with sh_bands=0, write a PLY file for splat-transform, or "
            "start from the SOG source or a packed store"
        )
    check_codebooks(view)
    scalars = [] if version == 2 else [*map(view.field, _scalars(view))]
    if unfit := [one.name for one in scalars if one.shape or one.dtype not in blind.DTYPES]:
        raise OptionError(
            f"{view.name}: {', '.join(map(brief, unfit))} cannot be blind data, SOG's custom "
            "values, which are one uint32 or float32 a splat; ask for version=2 (--sog-version 2) "
            "to leave that out, assign such values and ask for version=3, or select the other "
            f"fields: {','.join(name for name in view.fields if name not in unfit)}"
        )
    versions.fit_to_version(view, version)


def _bands(view: View) -> int:
    return view.info.sh_bands if "shN" in view.fields else 0


def _scalars(view: View) -> list[str]:
    return [name for name in view.fields if name not in STORED]


def _blind_columns(view: View, scalars: dict[str, Array]) -> list[BlindColumn]:
    parts = {id(one.part.original): one.part.original for one in view.pieces}.values()
    declared = [part.meta.blind for part in parts if isinstance(part, SogPart)]
    known = {name: [fields[name] for fields in declared if name in fields] for name in scalars}
    # Viewers know a field by its name in the file, which may not be fit for a column.
    names = [fields[0].name if fields else name for name, fields in known.items()]
    names = names if len(set(names)) == len(names) else list(scalars)
    return [
        blind.encode_blind(written, scalars.pop(name), known[name])
        for written, name in zip(names, known, strict=True)
    ]


def _images(
    view: View,
    gathered: Gathered,
    targets: dict[str, Any],
    palette: Palette | None,
    blind_images: list[list[BlindColumn]],
    progress: Progress,
) -> dict[str, bytes]:
    """Compress the images on this process's threads, because the codes are already here."""
    job = Job(view, here=True)
    codes = {
        name: job.add("recode", partial(_recoded, stretches, targets[name]))
        for name, stretches in gathered.stretches.items()
    }
    (low, high), files = meta.FILES["means"], meta.FILES
    tasks: dict[str, tuple[Callable[..., bytes], Iterable[str]]] = {
        low: (partial(images.centre_image, 0), ["means"]),
        high: (partial(images.centre_image, 1), ["means"]),
        files["quats"][0]: (images.splat_image, ["quats"]),
        files["scales"][0]: (images.splat_image, ["log_scales"]),
        files["sh0"][0]: (images.splat_image, ["sh0", "opacities"]),
    }
    if palette:
        centroids, labels = files["shN"]
        tasks[centroids] = partial(images.centroid_image, palette.entries, palette.codebook), []
        tasks[labels] = partial(images.label_image, palette.labels), []
    for index, image in enumerate(blind_images):
        channels = [[column.codes] for column in image]
        tasks[meta.blind_file(index)] = partial(images.splat_image, *channels), []
    keys: list[Key] = []
    at_once = max(1, _TEXELS_AT_ONCE // len(view))
    for function, fields in tasks.values():
        earlier = [keys[-at_once]] if len(keys) >= at_once else []
        call = partial(_after, len(earlier), function)
        keys.append(job.add("encode", call, *earlier, *map(codes.get, fields), weight=1))
    return dict(zip(tasks, job.run(keys, progress), strict=True))


def _after(waits_for: int, function: Callable[..., bytes], *results: object) -> bytes:
    """Call `function` without the first results, which only delay the task to bound memory."""
    return function(*results[waits_for:])


def _recoded(stretches: list[Stretch], target: Any) -> list[Array]:
    """Recode the stretches, and empty their list on the way so that the old codes are freed."""
    recoded = []
    while stretches:
        column = stretches.pop().column
        assert not isinstance(column, int)
        recoded.append(column.encode(target))
    return recoded[::-1]
