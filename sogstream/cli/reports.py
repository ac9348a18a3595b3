"""Results as text for a terminal. Whatever a scene says is escaped on the way."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from sogstream.formats.sog.index import ENVIRONMENT
from sogstream.model.boxes import is_known_box
from sogstream.model.info import Info
from sogstream.public import Finding, Outcome, Scene, SogError
from sogstream.spelling import for_the_shell
from sogstream.text import byte_size, printable

_BARS = " ▁▂▃▄▅▆▇█"
_ASCII_BARS = " .:-=+*#@"
_LONGEST_VALUE = 400
_MOST_SPLATS_MEASURED = 5_000_000
_MOST_NAMES = 10
_EMPTY_CROP = "; the box is in the file's frame, and viewers negate x and y"


def quick_info(scene: Scene) -> Info:
    """Bounds that the file does not state stay unknown, unless measuring them takes a moment."""
    view = scene._view
    is_quick = len(view) <= _MOST_SPLATS_MEASURED and not view.remote
    return scene.info if is_quick else view.info


def info(scene: Scene, sky: str | None, *, all_images: bool) -> str:
    about = quick_info(scene)
    corners = " to ".join("({:.6g}, {:.6g}, {:.6g})".format(*end) for end in about.bounds)
    rows = [
        ("count", f"{about.count:,}"),
        ("format", about.format),
        *([("version", about.version)] if about.version else []),
        ("model", about.model),
        ("sh_bands", about.sh_bands),
        ("bounds", corners if is_known_box(about.bounds) else "not stated; --json measures them"),
        ("fields", ", ".join(scene.fields)),
    ]
    rows += [(name, value) for name, value in about.place._asdict().items() if value]
    if about.generator:
        rows.append(("generator", about.generator))
    for level, count in enumerate(about.lod_counts or ()):
        rows.append((f"level {level}", f"{count:,} splats" + " (this one)" * (level == scene.lod)))
    if sky:
        rows.append((ENVIRONMENT, sky))
    if about.extras is not None:
        rows.append(("extras", json.dumps(about.extras, ensure_ascii=False)))
    rows += [("comment", comment) for comment in about.comments]
    text = _table(((key, _shortened(str(value))) for key, value in rows), "<<")
    return "\n\n".join(filter(None, [text, _images(scene, all_images)]))


def summary(records: Sequence[dict[str, Any]]) -> str:
    """A row for each scene that opened, then the errors of the others."""
    rows = [("source", "splats", "version", "bands", "model", "extent", "place")]
    for scene in (record for record in records if "error" not in record):
        ends = list(zip(*scene["bounds"], strict=True))
        is_known = all(None not in axis for axis in ends)
        extent = " x ".join(f"{high - low:.3g}" for low, high in ends) if is_known else "-"
        place = " ".join(str(scene[name]) for name in ("up", "origin", "crs") if scene[name])
        version, bands = str(scene["version"] or scene["format"]), str(scene["sh_bands"])
        rows.append(
            (scene["source"], f"{scene['count']:,}", version, bands, scene["model"], extent, place)
        )
    errors = [for_the_shell("Error: " + record["error"]) for record in records if "error" in record]
    return "\n".join([_table(rows, "<>>><<<"), *errors])


def _images(scene: Scene, all_parts: bool) -> str:
    try:
        images = scene.images(None if all_parts else 1)
    except SogError as error:  # the metadata above is still worth showing
        return f"The images cannot be listed: {error.message.for_the_shell}"
    if not images:
        return ""
    kept = 1 if scene.lod is None else 2
    rows = [
        (
            "/".join(image.name.replace("\\", "/").split("/")[-kept:]),
            f"{image.width} x {image.height}",
            byte_size(image.bytes),
            f"{image.bytes_per_splat:.2f}",
        )
        for image in images
    ]
    title = "image" if all_parts or scene.lod is None else "image of the first part"
    return _table([(title, "texels", "size", "bytes a splat"), *rows], "<>>>")


def stats(result: dict[str, Any], encoding: str) -> str:
    heights = _BARS if _BARS.encode(encoding, "ignore").decode(encoding) == _BARS else _ASCII_BARS
    keys = ("min", "max", "mean", "std", "median")
    rows: list[Sequence[str]] = [("column", *keys, "histogram")]
    for name, column in result["columns"].items():
        cells = ["-" if column[key] is None else f"{column[key]:.5g}" for key in keys]
        cells[-1] = "~" * column["approximate"] + cells[-1]
        tallest = max(column["histogram"]) or 1
        bars = "".join(heights[math.ceil(8 * count / tallest)] for count in column["histogram"])
        left_out = f"  {column['not_finite']:,} not finite" if column["not_finite"] else ""
        rows.append((name, *cells, bars + left_out))
    lines = [f"{result['count']:,} splats", _table(rows, "<>>>>><")]
    if any(column["approximate"] for column in result["columns"].values()):
        lines.append("~ approximate: the column has too many distinct values to count each")
    return "\n".join(lines)


def findings(source: str, found: Sequence[Finding]) -> str:
    valid = all(finding.severity != "error" for finding in found)
    return "\n".join(
        [
            *(f"{finding.severity}: {for_the_shell(finding.message)}" for finding in found),
            *([printable(f"{source}: valid")] if valid else []),
        ]
    )


def conversion(outcome: Outcome, *, cropped: bool) -> str:
    level = "" if outcome.lod is None else f" of level {outcome.lod}"
    if outcome.destination.endswith("lod-meta.json"):
        level = ", with any coarser levels,"
    return printable(
        f"Wrote {outcome.count:,} splats{level} to {outcome.destination}{_versions([outcome])} "
        f"in {outcome.seconds:.2f} s" + (_EMPTY_CROP if cropped and not outcome.count else "")
    )


def notes(outcomes: Sequence[Outcome]) -> list[str]:
    """A line for each scene that has notes. In a batch, scenes with the same notes share a line."""
    sources: dict[str, list[str]] = {}
    for outcome in (outcome for outcome in outcomes if outcome.notes):
        sources.setdefault("; ".join(outcome.notes), []).append(outcome.source)
    if len(outcomes) == 1:
        return [text[0].upper() + text[1:] for text in sources]
    return [
        printable(first + (f" and {len(more):,} more" if more else "") + f": {text}")
        for text, (first, *more) in sources.items()
    ]


def batch(outcomes: Sequence[Outcome]) -> str:
    statuses = Counter(outcome.status for outcome in outcomes)
    splats = sum(outcome.count for outcome in outcomes if outcome.status == "written")
    levels = sorted({str(outcome.lod) for outcome in outcomes if outcome.lod is not None})
    names = [outcome.source for outcome in outcomes if outcome.error]
    failed = ", ".join(names) if len(names) <= _MOST_NAMES else ""  # each has had its own line
    return printable(
        f"{statuses['written']:,} written ({splats:,} splats{_versions(outcomes)}"
        + (f"; streamed scenes at level {', '.join(levels)}" if levels else "")
        + f"), {statuses['skipped']:,} skipped as finished, {statuses['failed']:,} failed"
        + (f": {failed}" if failed else "")
    )


def failure(source: str, error: SogError) -> str:
    message = error.message.for_the_shell
    return printable(f"Error: {message if source in message else f'{source}: {message}'}")


def _versions(outcomes: Sequence[Outcome]) -> str:
    versions = sorted({str(outcome.version) for outcome in outcomes if outcome.version})
    return f" as SOG version {' and '.join(versions)}" if versions else ""


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... (all in --json)"


def _table(rows: Iterable[Sequence[str]], alignments: str) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layout = "  ".join(
        f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=True)
    )
    return "\n".join(layout.format(*row).rstrip() for row in cells)
