"""The commands. Each calls the library and hands the result to `reports`."""

import io
import json
import os
import sys
from dataclasses import asdict
from functools import partial
from typing import Any

import click

from sogstream import __version__, public
from sogstream.api.conversion import Conversion
from sogstream.api.outputs import Output
from sogstream.batch import converting
from sogstream.cli import options, reports
from sogstream.formats.listing import Found, Search, expand
from sogstream.formats.sog.index import ENVIRONMENT
from sogstream.formats.table import (
    WRITTEN,
    endings,
    format_for,
    format_to_write,
    takers_of,
    with_formats,
)
from sogstream.io.background import gather
from sogstream.io.locating import check_options_are_used, local_path, locate_destination
from sogstream.io.publishing import write_file
from sogstream.model import info as metadata
from sogstream.redaction import without_secrets
from sogstream.spelling import for_the_shell


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@options.verbose
@with_formats
def main() -> None:
    """Convert, edit, inspect and draw Gaussian-splat scenes, local or remote.

    A SOURCE is a path or a URL, in one of these formats: {read}. SOG may be a bundle, a folder or
    its JSON, or a streamed or LCC2 scene.

    Each command has help of its own, with examples: sogstream convert -h.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scene's text may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.as_json
@click.option("--images", is_flag=True, help="List the images of every part, in JSON too.")
@options.search_options
@options.source_options
@options.verbose
def info(
    sources: tuple[str, ...], as_json: bool, images: bool, search: Search | None, **opening: Any
) -> None:
    """Show a scene's metadata.

    It also shows a streamed scene's levels, and the size of a SOG scene's images. Several sources,
    a glob or -r give a row for each scene, and then the errors of those that did not open.

    The JSON has the attributes of sogstream.Info, and "fields". Of many scenes it is a list, in
    which each has "source", and these or "error".

    Examples:

    \b
      sogstream info assets/demo.sog
      sogstream info assets/fixtures/streamed --lod -1 --json
      sogstream info -r assets/stores
    """
    scenes = _scenes(sources, search, opening)

    def record(scene: public.Scene) -> dict[str, Any]:
        listed = {"images": [asdict(image) for image in scene.images()]} if images else {}
        about = scene.info if as_json else reports.quick_info(scene)
        return {**metadata.as_json(about), "fields": scene.fields, **listed}

    def attempt(found: Found) -> dict[str, Any]:
        try:
            return {"source": found.location.name, **record(public.open(found.entry, **opening))}
        except public.SogError as error:
            return {"source": found.location.name, "error": error.message}

    if len(scenes) == 1 and not search and "*" not in without_secrets(sources[0]):
        scene = public.open(scenes[0].entry, **opening)
        if as_json:
            click.echo(_json(record(scene)))
        else:
            click.echo(reports.info(scene, _sky(scene, scenes[0], opening), all_images=images))
        return
    records = gather(attempt, scenes, at=[found.entry for found in scenes])
    click.echo(_json(records) if as_json else reports.summary(records))
    if any("error" in record for record in records):
        raise click.exceptions.Exit(1)


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("destination", metavar="DEST")
@click.option(
    "--to",
    type=click.Choice(WRITTEN),
    help="The format of the results in a FOLDER/.  [default: zarr]",
)
@click.option("--merge", is_flag=True, help="Join the sources into one scene, and edit that.")
@options.editing_options
@options.writing_options
@click.option("--overwrite", is_flag=True, help="Replace an earlier result, but never the source.")
@options.search_options
@options.quiet
@options.source_options
@options.dest_storage_options
@options.compute_options
@options.verbose
@with_formats
def convert(
    sources: tuple[str, ...],
    destination: str,
    to: str | None,
    merge: bool,
    search: Search | None,
    quiet: bool,
    **how: Any,
) -> None:
    """Edit a scene and write it in another format.

    DEST is a path or a URL that ends in {endings}.

    With a FOLDER/ as DEST, each scene gets a result of its own there, and with -r it keeps its
    path. Finished results are skipped, and a scene that fails does not stop the others.

    The steps run in this order: merge; crop and where; floaters; mirror, rotate, scale and
    translate; up, origin and crs; upright; straighten; georeference; align; recentre; invalid
    splats; simplify. If the command is interrupted, running it again finishes the work.

    Examples:

    \b
      sogstream convert assets/demo.sog demo.zarr
      sogstream convert assets/demo.sog solid.ply --where 'opacity>0.5'
      sogstream convert assets/fixtures/v2-sh3.ply web.sog --remove-floaters
      sogstream convert assets/stores thumbnails/ -r --to png
    """
    shown = without_secrets(destination)
    with options.as_usage_errors():
        is_one_result = format_to_write(shown) is not None
    is_folder = destination.endswith(("/", "\\")) or os.path.isdir(local_path(destination) or "")
    is_one_scene = merge or (len(sources) == 1 and not search)
    if merge and not is_one_result:
        raise click.UsageError(f"with --merge, DEST must end in {endings()}")
    if not (is_one_result and is_one_scene) and os.path.isfile(local_path(destination) or ""):
        raise click.UsageError("DEST is missing: the last name is a file, not a FOLDER/")
    if is_one_result and not is_one_scene:
        raise click.UsageError("several sources need a FOLDER/ as DEST, or --merge")
    if is_one_scene and not (is_one_result or is_folder or to):
        raise click.UsageError(f"DEST must end in {endings()}, or in / for a batch")
    try:
        format = format_for(shown, to) if is_one_result else WRITTEN[to or "zarr"]
    except public.OptionError:
        raise click.UsageError(f"--to {to} disagrees with the suffix of DEST") from None
    with options.as_usage_errors():
        Conversion(partial(Output, format), how)
    if is_one_result:
        source: str | public.Scene = sources[0]
        if merge:
            reading, other = how["storage_options"], how["align"]
            check_options_are_used(
                [*sources, other], reading, destination, how["dest_storage_options"]
            )
            if other is not None:
                how["align"] = public.open(other, storage_options=reading, limits=how["limits"])
            found = [scene.location for scene in _scenes(sources, search, how)]
            source = public.open_many(found, lod=how.pop("lod"), limits=how["limits"])
            del how["storage_options"]
        with options.progress_bar("converting", quiet=quiet) as progress:
            outcomes = [public.convert(source, destination, progress=progress, **how)]
    else:
        items = converting.plan(sources, destination, format.name, search, how)
        if not quiet:
            _tell_passed_over(search)
        with options.progress_bar("converting", quiet=quiet, scenes=len(items)) as progress:
            outcomes = converting.run(items, progress, processes=True)
    failures = [reports.failure(done.source, done.error) for done in outcomes if done.error]
    for failure in failures:
        click.echo(failure, err=True)
    if not quiet:
        for line in reports.notes(outcomes):
            click.echo(line)
        cropped = how["crop"] is not None
        click.echo(
            reports.conversion(outcomes[0], cropped=cropped)
            if is_one_result
            else reports.batch(outcomes)
        )
    if failures:
        raise click.exceptions.Exit(1)


@main.command()
@click.argument("source")
@options.as_json
@options.source_options
@options.compute_options
@options.verbose
def stats(source: str, as_json: bool, **opening: Any) -> None:
    """Show the statistics of each column.

    They are its range, mean, deviation, median and histogram. A ~ marks an approximate median.
    The JSON is what Scene.stats returns.

    Example:

    \b
      sogstream stats assets/fixtures/v2-sh0.sog
    """
    with options.progress_bar("counting") as progress:
        result = public.open(source, **opening).stats(progress=progress)
    if as_json:
        click.echo(_json(result))
    else:
        click.echo(reports.stats(result, sys.stdout.encoding))


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--deep", is_flag=True, help="Also decode every image, or check every chunk of a store."
)
@options.as_json
@options.source_options
@options.search_options
@options.compute_options
@options.verbose
def validate(
    sources: tuple[str, ...], deep: bool, as_json: bool, search: Search | None, **opening: Any
) -> None:
    """Report what is wrong with scenes.

    It reads a SOG scene's JSON and its images' headers, at every level whatever the lod. The exit
    status is 1 if there is an error, and not for a note. The JSON is a list of "source" and
    "findings", each with "severity" and "message".

    Example:

    \b
      sogstream validate assets/demo.sog assets/fixtures/streamed --deep
    """
    scenes = _scenes(sources, search, opening)

    def check(found: Found) -> tuple[str, list[public.Finding]]:
        findings = public.validate(found.entry, deep=deep, limits=opening["limits"])
        return found.location.name, findings

    results = gather(check, scenes, at=[] if deep else [found.entry for found in scenes])
    if as_json:
        records = [{"source": name, "findings": [*map(asdict, found)]} for name, found in results]
        click.echo(_json(records))
    else:
        click.echo("\n".join(reports.findings(*result) for result in results))
    if any(finding.severity == "error" for _, found in results for finding in found):
        raise click.exceptions.Exit(1)


@main.command()
@click.argument("source")
@click.argument("destination", metavar="OUT")
@options.picture_options
@options.up
@click.option(
    "--eye",
    metavar="X,Y,Z",
    callback=options.vector,
    help="Put a camera at this point of the file.",
)
@click.option(
    "--target", metavar="X,Y,Z", callback=options.vector, help="With --eye: look at this point."
)
@click.option(
    "--fov",
    type=float,
    metavar="DEGREES",
    help="With --eye: the vertical field of view.  [default: 60]",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier picture.")
@options.source_options
@options.dest_storage_options
@options.compute_options
@options.verbose
def preview(
    source: str,
    destination: str,
    view: str | None,
    up: str | None,
    eye: list[float] | None,
    target: list[float] | None,
    fov: float | None,
    size: str | None,
    background: str | None,
    overwrite: bool,
    dest_storage_options: dict[str, Any] | None,
    **opening: Any,
) -> None:
    """Draw a picture of a scene, as PNG, JPEG or WebP.

    A camera is chosen for you, unless --eye and --target place one. A camera's picture
    is 16:9 by default.

    Examples:

    \b
      sogstream preview assets/demo.sog orbit.png --view orbit --size 256
      sogstream preview assets/demo.sog near.png --eye 0,-2,-6 --target 0,0,0
    """
    from sogstream.formats.pictures import save
    from sogstream.ops.drawing.preview import BACKGROUND

    with options.as_usage_errors():
        format = format_to_write(without_secrets(destination))
        if format is None or format.writer != "pictures":
            raise click.UsageError(f"OUT must end in {endings(*takers_of('view'))}")
        chosen = Output(format, {"view": view, "size": size, "background": background}).options
    if (eye is None) != (target is None) or (fov is not None and eye is None):
        raise click.UsageError("a camera needs both --eye and --target")
    if eye and view:
        raise click.UsageError("give --view or --eye, not both")
    check_options_are_used([source], opening["storage_options"], destination, dest_storage_options)
    scene = public.open(source, **opening)
    output = locate_destination(destination, dest_storage_options)
    draw = partial(scene.preview, up=up, **chosen)
    if eye and target:
        side = chosen.get("size", 512)
        draw = partial(
            scene.render,
            eye,
            target,
            up=up or scene.info.up or "-y",
            fov=60 if fov is None else fov,
            size=(side, max(1, round(side * 9 / 16))) if isinstance(side, int) else side,
            background=background or BACKGROUND,
        )
    with options.progress_bar("drawing") as progress:
        write_file(
            output,
            lambda file: save(draw(progress=progress), file, format.name),
            overwrite=overwrite,
            origins=scene._view.origins,
        )


def _scenes(
    sources: tuple[str, ...], search: Search | None, opening: dict[str, Any]
) -> list[Found]:
    """Expand globs too, which a shell cannot do for URLs."""
    limits = opening["limits"] or public.Limits()
    found = expand(sources, opening["storage_options"], limits, search=search, lenient=True)
    _tell_passed_over(search)
    if not found:
        raise public.NotFoundError(f"{without_secrets(sources[0])} holds no scene")
    return found


def _tell_passed_over(search: Search | None) -> None:
    if search and search.advice():
        click.echo(f"Note: {for_the_shell(search.advice())}", err=True)


def _sky(scene: public.Scene, found: Found, opening: dict[str, Any]) -> str | None:
    """Describe the sky of a streamed scene. A broken sky must not hide the rest."""
    if not scene._view.has_sky:
        return None
    try:
        is_open = scene.lod == ENVIRONMENT
        sky = scene if is_open else public.open(found.entry, **{**opening, "lod": ENVIRONMENT})
    except public.SogError as error:
        return f"a sky that cannot be opened: {error.message.for_the_shell}"
    return f"{len(sky):,} splats " + ("(this one)" if is_open else "(the sky)")


def _json(value: object) -> str:
    return json.dumps(value, indent=2)
