"""One conversion as the command line runs it: open, edit, write."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, Unpack

from sogstream.api.opening import open_found
from sogstream.api.outputs import Output
from sogstream.api.scene import Fields, Scene
from sogstream.api.steps import Steps
from sogstream.engine.cache import holding
from sogstream.engine.progress import Progress, Reporting
from sogstream.errors import OptionError, SogError
from sogstream.formats.listing import Found
from sogstream.formats.table import (
    FORMATS,
    WRITTEN,
    Request,
    check_name_fits,
    endings,
    format_to_write,
)
from sogstream.io.locating import (
    Destination,
    Source,
    StorageOptions,
    check_options_are_used,
    locate,
    locate_destination,
)
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.view import View
from sogstream.redaction import without_secrets

if TYPE_CHECKING:
    from sogstream.api.streamed import StreamedSource


class Options(TypedDict, total=False):
    """What `convert` and `convert_many` take. `convert` describes each."""

    lod: int | str
    chunks: int | None
    storage_options: StorageOptions
    limits: Limits | None
    crop: tuple[Sequence[float], Sequence[float]] | None
    where: str | Iterable[str] | None
    fields: Fields
    sh_bands: int | None
    remove_floaters: bool
    rotate: Sequence[float] | None
    scale: float | None
    translate: Sequence[float] | None
    apply: Callable[[Scene], Scene] | None
    tag: str | None
    drop_invalid: bool
    simplify: float | None
    packed: bool
    compress: bool
    spatial: bool
    sog_version: int | None
    palette: int | None
    reorder: bool | None
    allow_smear: bool
    levels: int | None
    view: str | None
    up: str | None
    overwrite: bool
    dest_storage_options: StorageOptions


@dataclass(frozen=True)
class Outcome:
    """What became of one scene in `convert` or `convert_many`.

    Attributes:
        source: The scene's name, without secrets.
        destination: The result's name, without secrets.
        status: `written`, `failed`, or `skipped` if a batch found a finished result of the same
            source and options. `convert` raises instead of failing.
        count: The splats in the result; of a streamed result, in its finest level.
        lod: The level that was written, if the result is one level of a streamed scene.
        seconds: How long the scene took.
        error: The `SogError` of a scene that failed.
        version: The SOG version, if SOG was written.

    Example:
        >>> outcome = sogstream.convert("assets/fixtures/v2-sh0.sog", "copy.sog")
        >>> outcome.status, outcome.count, outcome.version
        ('written', 1237, 2)
    """

    source: str
    destination: str
    status: Literal["written", "skipped", "failed"]
    count: int = 0
    lod: int | str | None = None
    seconds: float = 0.0
    error: SogError | None = None
    version: int | None = None


def convert(
    source: Source | Scene,
    destination: Destination,
    *,
    to: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Outcome:
    """Open a scene, edit it and write it, as the command `sogstream convert` does.

    The steps run in this order: `crop` and `where`, in the source's frame; `remove_floaters`;
    `rotate`, `scale` and `translate`; `apply`; `drop_invalid`; `simplify`.

    From one streamed scene to another, the levels of detail are kept without loss, and each is
    filtered, unless an option needs new levels. The sky goes along and moves with the scene, but is
    not cropped, filtered or given to `apply`.

    Args:
        source: A `Scene`, or what `open` takes.
        destination: A path or an fsspec URL, whose ending chooses the format: `.zarr`, `.ply`,
            `.parquet`, `.png` (a preview of 512 pixels), `.sog`, `/meta.json` (a SOG folder) or
            `/lod-meta.json` (a streamed scene).
        to: The format, for a name without such an ending: `zarr`, `ply`, `parquet`, `png`, `sog`
            or `streamed`.
        progress: A function that is told the fraction done.
        **options: Those below. An option of another format than the result's is refused.

    Keyword Args:
        lod: The level of a streamed source: 0 is the finest, -1 the coarsest.
        chunks: The most splats in a Zarr chunk or a Parquet row group; by default 65,536.
        storage_options: Credentials, headers and other fsspec options for reading.
        limits: A `Limits`, to accept more or less than the defaults.
        crop: `(lo, hi)`. Keep the centres in this box, as `Scene.crop` does.
        where: Keep the rows that pass a test such as `"opacity>0.1"`, or all of a list. A test is
            a column (see `Scene`), one of `< <= > >= == !=`, and a number.
        fields: Write only these fields, derived ones too. `where` may use others.
        sh_bands: Cut the harmonics to 0 to 4 bands, or pad them with zeros.
        remove_floaters: Leave out the stray splats that `Scene.floaters` marks.
        rotate: Turn by these three angles, in degrees, about the file's x, then y, then z.
        scale: Multiply all lengths by this.
        translate: Move by this `(x, y, z)`, after turning and scaling.
        apply: Your own step, a function from Scene to Scene. It sees every field.
        tag: Names the version of `apply`, such as `"v3"`. Nothing else tells whether a function
            has changed, so a batch with `apply` skips finished results only if it has a tag.
        drop_invalid: Leave out splats with a NaN, an infinity or a rotation of four zeros.
        simplify: Merge neighbours until about so many splats are left, or this fraction if it is
            below 1.
        packed: For Zarr, keep SOG's compact codes instead of floats.
        compress: For Zarr and Parquet, compress with zstd.
        spatial: For Zarr, order the rows in space, so that small boxes cost small reads.
        sog_version: For SOG, 2 opens in every viewer and 3 keeps everything. The default is 3 if
            the source is SOG 3, else 2. See `Scene.to_sog`, also for the next three.
        palette: For SOG, the most entries in the palette of harmonics.
        reorder: For SOG, put neighbours in nearby rows, which makes the file smaller.
        allow_smear: For one SOG file, write centres that its 16-bit grid visibly smears.
        levels: For a streamed result, make so many levels of detail.
        view: For PNG, from where to look, as in `Scene.preview`; by default `front`.
        up: For PNG, the file's axis that points up; by default `-y`.
        overwrite: Replace an earlier result, but never the source.
        dest_storage_options: Credentials and other fsspec options for writing.

    Returns:
        An `Outcome`, with the number of splats written.

    Raises:
        OptionError: An option cannot be used, or the format cannot hold the scene.
        DestinationError: The result cannot be written, or exists already (`ExistsError`).
        SogError: The source cannot be read, as in `open`.

    Example:
        >>> outcome = sogstream.convert(
        ...     "assets/demo.sog", "flat.ply", sh_bands=0, where=["opacity>0.1", "y<0"], scale=2
        ... )
        >>> outcome.status
        'written'
    """
    started = time.perf_counter()
    shown = without_secrets(
        destination.url if isinstance(destination, Location) else os.fspath(destination)
    )
    try:
        conversion = Conversion(format_for(shown, to), options)
        reading, writing = options.get("storage_options"), options.get("dest_storage_options")
        check_options_are_used([source], reading, destination, writing)
        if isinstance(source, Scene):
            found = Found.of(source._view)
        else:
            location = locate(source, reading, conversion.limits)
            found = Found(location, location, None)
        target = locate_destination(destination, writing)
        with Reporting(progress) as report:
            opened = conversion.open(found)
            count, version = conversion.write(opened, target, report)
    except SogError as error:
        error.spelt_for_convert()
        raise
    seconds = time.perf_counter() - started
    return Outcome(found.location.name, shown, "written", count, opened.lod, seconds, None, version)


def format_for(destination: str, to: str | None) -> str:
    """Return the format that `to` and the destination's name agree on."""
    named = format_to_write(destination)
    if named is None and to is not None:
        return to
    if named is not None and (to in (None, named.name) or (to, named.name) == ("sog", "streamed")):
        return named.name
    wanted = endings(WRITTEN[to]) if to in WRITTEN else endings()
    raise OptionError(f"{destination}: expected a name that ends in {wanted}")


class Opened(NamedTuple):
    view: View
    fingerprint: str  # of the source and the options
    lod: int | str | None  # if the result is one level of a streamed source
    streamed: StreamedSource | None


class Conversion:
    """The options, checked once, for any number of scenes. It holds no credentials."""

    def __init__(self, to: str, options: Options) -> None:
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        of_writers = {name for format in FORMATS for name in format.options}
        self.output = Output(to, {name: options.get(name) for name in of_writers})
        self.steps = Steps(options)
        self.overwrite = bool(options.get("overwrite"))
        self.limits = options.get("limits") or Limits()
        self.lod, self.chunks = options.get("lod", 0), options.get("chunks")

    def open(self, found: Found) -> Opened:
        steps, output = self.steps, self.output
        if output.format.name == "streamed" and found.view is None:
            from sogstream.api.streamed import StreamedSource

            name = found.location.name
            if source := StreamedSource.at(found.entry, name, self.lod, self.limits, steps, output):
                fingerprint = output.fingerprint(source.view, steps.identity(), source.identity())
                return Opened(source.view, fingerprint, None, source)
        view = steps.select(open_found(found, self.lod, self.chunks, self.limits))
        return Opened(view, output.fingerprint(view, steps.identity()), view.level, None)

    def write(
        self, opened: Opened, target: Location, progress: Progress, *, in_batch: bool = False
    ) -> tuple[int, int | None]:
        """Return the number of splats written, and the format's version."""
        check_name_fits(target.base_name, self.output.format)  # before the steps, which take time
        request = Request(self.overwrite, progress, opened.fingerprint, in_batch)
        if opened.streamed:
            return opened.streamed.write(target, request)
        with holding():  # so that writing need not fetch again what the steps decode
            view, rest = self.steps.run(opened.view, progress)
            return len(view), self.output.write(view, target, replace(request, progress=rest))
