"""The commands. Each calls the library and hands the result to `reports`."""

import io
import json
import os
import sys
from dataclasses import asdict
from typing import Any

import click

from sogstream import public
from sogstream.api.conversion import Conversion
from sogstream.batch import converting
from sogstream.cli import options, reports
from sogstream.formats.listing import Found, expand
from sogstream.formats.table import WRITTEN, endings, format_to_write
from sogstream.io.background import gather
from sogstream.io.locating import local_path, locate_destination
from sogstream.io.publishing import write_file
from sogstream.model import info as metadata
from sogstream.model.fields import MOST_BANDS
from sogstream.ops.drawing.framing import DIRECTIONS, LARGEST_SIZE
from sogstream.redaction import without_secrets


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sogstream")
def main() -> None:
    """Read SOG Gaussian-splat scenes, local or remote, and convert them to other formats.

    A SOURCE is a path or a URL: a .sog bundle, a folder, its meta.json, a streamed scene's
    lod-meta.json, or a store that sogstream wrote.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scene's text may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.as_json
@click.option("--images", is_flag=True, help="List every part's images, in JSON too.")
@options.recursive
@options.source_options
def info(
    sources: tuple[str, ...], as_json: bool, images: bool, recursive: bool, **opening: Any
) -> None:
    """Show a scene's metadata and the size of its images; of many scenes, a row each."""
    scenes = _scenes(sources, recursive, opening)

    def record(scene: public.Scene) -> dict[str, Any]:
        listed = {"images": [asdict(image) for image in scene.images()]} if images else {}
        return {**metadata.as_json(scene.info), "fields": scene.fields, **listed}

    def attempt(found: Found) -> dict[str, Any]:
        try:
            return {"source": found.location.name, **record(public.open(found.entry, **opening))}
        except public.SogError as error:
            return {"source": found.location.name, "error": str(error)}

    if len(scenes) == 1 and not recursive and "*" not in without_secrets(sources[0]):
        scene = public.open(scenes[0].entry, **opening)
        click.echo(_json(record(scene)) if as_json else reports.info(scene, all_images=images))
        return
    records = gather(attempt, scenes, at=[found.entry for found in scenes])
    click.echo(_json(records) if as_json else reports.summary(records))
    if any("error" in one for one in records):
        raise click.exceptions.Exit(1)


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("destination", metavar="DEST")
@click.option("--to", type=click.Choice(WRITTEN), help="The format of a batch.  [default: zarr]")
@click.option("--fields", metavar="A,B", callback=options.names, help="Write only these fields.")
@click.option(
    "--sh-bands", type=click.IntRange(0, MOST_BANDS), help="Cut the bands, or pad with zeros."
)
@click.option(
    "--crop",
    metavar="x,y,z,X,Y,Z",
    callback=options.box,
    help="Keep the centres in this box. Viewers show the file's x and y negated.",
)
@click.option(
    "--where",
    metavar="TEST",
    multiple=True,
    help="Keep the rows where a comparison holds, as in 'opacity>0.1'. It may be repeated.",
)
@click.option(
    "--spatial", is_flag=True, help="Zarr: order the rows, so that small boxes are quick."
)
@click.option("--packed", is_flag=True, help="Zarr: keep SOG's codes, about 20 bytes a splat.")
@click.option("--compress", is_flag=True, help="Zarr and Parquet: compress with zstd.")
@click.option(
    "--sog-version",
    type=click.IntRange(2, 3),
    metavar="2|3",
    help="SOG: the version to write.  [default: the scene's, or 3 if it takes that]",
)
@click.option(
    "--chunks",
    type=click.IntRange(1),
    metavar="N",
    help="The most splats in a chunk or a row group.  [default: 65536]",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier result.")
@options.recursive
@options.quiet
@options.source_options
@click.option(
    "--dest-storage-options",
    metavar="JSON",
    callback=options.json_object,
    help="Credentials and other options for writing.",
)
@options.compute_options
def convert(
    sources: tuple[str, ...],
    destination: str,
    to: str | None,
    recursive: bool,
    quiet: bool,
    **how: Any,
) -> None:
    """Convert a scene to DEST.zarr, .ply, .parquet, .png or .sog, or many scenes into a FOLDER/.

    DEST/meta.json is a SOG folder, and DEST/lod-meta.json gets every level of a streamed scene.
    If it is interrupted, the same command finishes the work.
    """
    with options.as_usage_errors():
        named = format_to_write(without_secrets(destination))
    kind = named.name if named else None
    is_folder = destination.endswith(("/", "\\")) or os.path.isdir(local_path(destination) or "")
    if kind and to not in (None, kind):
        raise click.UsageError(f"--to {to} disagrees with the suffix of DEST")
    is_one_scene = kind and len(sources) == 1 and not recursive
    if not is_one_scene and os.path.isfile(local_path(destination) or ""):
        raise click.UsageError("DEST is missing: the last name is a file, not a FOLDER/")
    if kind and (len(sources) > 1 or recursive):
        raise click.UsageError("several sources need a FOLDER/ as DEST")
    if not kind and not is_folder and not (to or recursive) and len(sources) == 1:
        raise click.UsageError(f"DEST must end in {endings()}, or in / for a batch")
    to = kind or to or "zarr"
    with options.as_usage_errors():
        Conversion(to, how)  # type: ignore[arg-type]
    if kind:
        with options.progress_bar("converting", quiet=quiet) as progress:
            outcomes = [public.convert(sources[0], destination, progress=progress, **how)]
    else:
        items = converting.plan(sources, destination, to, recursive, how)  # type: ignore[arg-type]
        on_cluster = click.get_current_context().params["scheduler"] is not None
        with options.progress_bar("converting", quiet=quiet, scenes=len(items)) as progress:
            outcomes = converting.run(items, progress, processes=not on_cluster)
    failures = [outcome for outcome in outcomes if outcome.error]
    for failure in failures:
        click.echo(reports.failure(failure), err=True)
    if not quiet:
        cropped = how["crop"] is not None
        click.echo(
            reports.conversion(outcomes[0], cropped=cropped) if kind else reports.batch(outcomes)
        )
    if failures:
        raise click.exceptions.Exit(1)


@main.command()
@click.argument("source")
@options.as_json
@options.source_options
@options.compute_options
def stats(source: str, as_json: bool, **opening: Any) -> None:
    """Show each column's range, mean, deviation, median and histogram."""
    with options.progress_bar("counting") as progress:
        result = public.open(source, **opening).stats(progress=progress)
    if as_json:
        click.echo(_json(result))
    else:
        click.echo(reports.stats(result, sys.stdout.encoding))


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--deep", is_flag=True, help="Also decode every image, or check every chunk.")
@options.as_json
@options.source_options
@options.recursive
@options.compute_options
def validate(
    sources: tuple[str, ...], deep: bool, as_json: bool, recursive: bool, **opening: Any
) -> None:
    """Report everything that is wrong with scenes, at all of their levels."""
    scenes = _scenes(sources, recursive, opening)

    def check(found: Found) -> tuple[str, list[public.Finding]]:
        findings = public.validate(found.entry, deep=deep, limits=opening["limits"])
        return found.location.name, findings

    results = gather(check, scenes, at=[] if deep else [one.entry for one in scenes])
    if as_json:
        records = [{"source": name, "findings": [*map(asdict, found)]} for name, found in results]
        click.echo(_json(records))
    else:
        click.echo("\n".join(reports.findings(*result) for result in results))
    if any(finding.severity == "error" for _, found in results for finding in found):
        raise click.exceptions.Exit(1)


@main.command()
@click.argument("source")
@click.argument("destination", metavar="OUT.png")
@click.option(
    "--view",
    type=click.Choice(list(DIRECTIONS)),
    default="front",
    show_default=True,
    help="From where to look.",
)
@click.option(
    "--size", type=click.IntRange(1, LARGEST_SIZE), default=512, help="Pixels, the longer side."
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier picture.")
@options.source_options
@options.compute_options
def preview(
    source: str, destination: str, view: Any, size: int, overwrite: bool, **opening: Any
) -> None:
    """Draw a scene from the front, the side or the top."""
    from sogstream.formats.png import save

    if not destination.lower().endswith(".png"):
        raise click.UsageError("OUT must end in .png")
    scene, output = public.open(source, **opening), locate_destination(destination, None)
    with options.progress_bar("drawing") as progress:
        write_file(
            output,
            lambda file: save(scene.preview(view, size, progress=progress), file),
            overwrite=overwrite,
            origins=scene._view.origins,
        )


def _scenes(sources: tuple[str, ...], recursive: bool, opening: dict[str, Any]) -> list[Found]:
    """With globs expanded, which a shell cannot do for URLs."""
    limits = opening["limits"] or public.Limits()
    found = expand(sources, opening["storage_options"], limits, recursive=recursive, lenient=True)
    if not found:
        raise public.NotFoundError(f"{without_secrets(sources[0])} holds no scene")
    return found


def _json(value: object) -> str:
    return json.dumps(value, indent=2)
