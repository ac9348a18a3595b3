"""The commands. Each calls the library and hands the result to `reports`."""

import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import click

import sogstream
from sogstream.analysis.framing import DIRECTIONS, LARGEST_SIZE
from sogstream.cli import options, reports
from sogstream.conversion import FORMATS, format_of
from sogstream.destinations.files import OutputFile
from sogstream.extras import require
from sogstream.opening import CHUNKS
from sogstream.redaction import describe, without_secrets
from sogstream.sog import info as metadata
from sogstream.sog.tables import MOST_BANDS
from sogstream.sources.files import Place
from sogstream.sources.locate import local_path, locate_many
from sogstream.threads import gather


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(sogstream.__version__)
def main() -> None:
    """Read SOG Gaussian-splat scenes, local or remote, and convert them to Zarr, PLY or Parquet.

    A SOURCE is a path or a URL: a .sog bundle, a folder, its meta.json, a streamed scene's
    lod-meta.json, or a store that sogstream wrote.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scene's text may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.as_json
@click.option("--images", is_flag=True, help="List every part's images, in JSON too.")
@options.source_options
def info(sources: tuple[str, ...], as_json: bool, images: bool, **opening: Any) -> None:
    """Show a scene's metadata and the size of its images; of many scenes, a row each."""
    places = _places(sources, opening)

    def record(scene: sogstream.Scene) -> dict[str, Any]:
        listed = {"images": [asdict(image) for image in scene.images()]} if images else {}
        return {**metadata.as_json(scene.info), "fields": scene.fields, **listed}

    def attempt(place: Place) -> dict[str, Any]:
        try:
            return {"source": place.name, **record(sogstream.open(place, **opening))}
        except sogstream.SogError as error:
            return {"source": place.name, "error": str(error)}

    if len(places) == 1 and "*" not in without_secrets(sources[0]):
        scene = sogstream.open(places[0], **opening)
        click.echo(_json(record(scene)) if as_json else reports.info(scene, all_images=images))
        return
    records = gather(attempt, places, remote=any(place.remote for place in places))
    click.echo(_json(records) if as_json else reports.summary(records))
    if any("error" in one for one in records):
        raise click.exceptions.Exit(1)


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("destination", metavar="DEST")
@click.option("--to", type=click.Choice(FORMATS), help="The format of a batch.  [default: zarr]")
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
@click.option("--packed", is_flag=True, help="Zarr: keep SOG's codes, about 20 bytes a splat.")
@click.option("--compress", is_flag=True, help="Zarr: compress with zstd.")
@click.option(
    "--chunks",
    type=click.IntRange(1),
    default=CHUNKS,
    show_default=True,
    metavar="N",
    help="The most splats in a chunk or a row group.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier result.")
@click.option("--scheduler", metavar="ADDRESS", help="Zarr: run on this dask cluster.")
@options.quiet
@options.source_options
@click.option(
    "--dest-storage-options",
    metavar="JSON",
    callback=options.json_object,
    help="Credentials and other options for writing.",
)
def convert(
    sources: tuple[str, ...],
    destination: str,
    to: str | None,
    scheduler: str | None,
    quiet: bool,
    **how: Any,
) -> None:
    """Convert a scene to DEST.zarr, DEST.ply or DEST.parquet, or many scenes into a FOLDER/.

    If it is interrupted, the same command finishes the work.
    """
    kind = format_of(destination)
    is_folder = destination.endswith(("/", "\\")) or os.path.isdir(local_path(destination) or "")
    if kind and to not in (None, kind):
        raise click.UsageError(f"--to {to} disagrees with the suffix of DEST")
    if kind and len(sources) > 1:
        raise click.UsageError("several sources need a FOLDER/ as DEST")
    if not kind and os.path.isfile(local_path(destination) or ""):
        raise click.UsageError("DEST is missing: the last name is a file, not a FOLDER/")
    if not kind and not is_folder and not to and len(sources) == 1:
        raise click.UsageError("DEST must end in .zarr, .ply or .parquet, or in / for a batch")
    if (kind or to or "zarr") != "zarr" and (scheduler or how["packed"] or how["compress"]):
        raise click.UsageError("--packed, --compress and --scheduler are for Zarr stores")
    with _cluster(scheduler), options.progress_bar("converting", quiet=quiet) as progress:
        if kind:
            outcomes = [sogstream.convert(sources[0], destination, progress=progress, **how)]
        else:
            outcomes = sogstream.convert_many(
                sources,
                destination,
                to=to or "zarr",
                processes=not scheduler,
                progress=progress,
                **how,
            )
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
def stats(source: str, as_json: bool, **opening: Any) -> None:
    """Show each column's range, mean, deviation, median and histogram."""
    with options.progress_bar("counting") as progress:
        result = sogstream.open(source, **opening).stats(progress=progress)
    if as_json:
        click.echo(_json(result))
    else:
        click.echo(reports.stats(result, sys.stdout.encoding))


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--deep", is_flag=True, help="Also decode every image, or check every chunk.")
@options.as_json
@options.source_options
def validate(sources: tuple[str, ...], deep: bool, as_json: bool, **opening: Any) -> None:
    """Report everything that is wrong with scenes, at all of their levels."""
    places, limits = _places(sources, opening), opening["limits"]
    results = [
        (place.name, sogstream.validate(place, deep=deep, limits=limits)) for place in places
    ]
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
def preview(
    source: str, destination: str, view: Any, size: int, overwrite: bool, **opening: Any
) -> None:
    """Draw a scene from the front, the side or the top."""
    from sogstream.analysis.preview import write_png

    if not destination.lower().endswith(".png"):
        raise click.UsageError("OUT must end in .png")
    scene, output = sogstream.open(source, **opening), OutputFile(destination, None)
    output.check(overwrite=overwrite, origins=scene._view.origins)
    with options.progress_bar("drawing") as progress:
        picture = scene.preview(view, size, progress=progress)
    output.write(partial(write_png, picture), overwrite=overwrite)


def _places(sources: tuple[str, ...], opening: dict[str, Any]) -> list[Place]:
    """With globs expanded, which a shell cannot do for URLs."""
    limits = opening["limits"] or sogstream.Limits()
    return locate_many(sources, opening["storage_options"], limits, lenient=True)


def _json(value: object) -> str:
    return json.dumps(value, indent=2)


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    require("distributed")
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs a traceback for each loss
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise sogstream.OptionError(
            f"no dask scheduler answers at {without_secrets(address)}: {describe(error, {})}"
        ) from None
    with client:
        yield
