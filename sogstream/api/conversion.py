"""One conversion as the command line runs it: open, edit, write."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sogstream.api.opening import open_found
from sogstream.api.outputs import Output, shown_name
from sogstream.api.scene import Scene
from sogstream.api.steps import Steps
from sogstream.engine.cache import holding
from sogstream.engine.progress import Progress, Reporting
from sogstream.errors import SogError
from sogstream.formats.containers import is_index
from sogstream.formats.listing import Found
from sogstream.formats.scene_files import find_scene_file
from sogstream.formats.table import Request, with_formats
from sogstream.io.locating import Destination, Source, check_options_are_used, locate
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.view import View
from sogstream.notes import taking_notes

if TYPE_CHECKING:
    from sogstream.api.streamed import StreamedSource


# The keywords that are neither steps nor a writer's options.
_OF_THE_CALL = ("lod", "chunks", "storage_options", "limits", "overwrite", "dest_storage_options")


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
        notes: What the steps guessed and did, and what the format left out.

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
    notes: tuple[str, ...] = ()


@with_formats
def convert(
    source: Source | Scene,
    destination: Destination,
    *,
    to: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Outcome:
    """Open a scene, edit it and write it, as the command `sogstream convert` does.

    Each step but `apply` is a method of `Scene`, and they run in this order: `crop` and `where`, in
    the source's frame; `remove_floaters`; `mirror`, `rotate`, `scale` and `translate`, which are
    `transform`; `up`, `origin` and `crs`, which are `with_info`; `upright`; `straighten`;
    `georeference`; `align`; `recentre`; `apply`; `drop_invalid`; `simplify`; `save`.

    From one streamed scene to another, the levels of detail are kept without loss, and each is
    filtered, unless an option needs new levels. The sky goes along and moves with the scene, but is
    not cropped, filtered or given to `apply`.

    Args:
        source: A `Scene`, or what `open` takes.
        destination: What `Scene.save` takes. A name's ending chooses the format: {endings}.
        to: The format, for a name without such an ending: {written}.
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
        mirror: Negate this axis, `x`, `y` or `z`, before turning.
        rotate: Turn by these three angles, in degrees, about the file's x, then y, then z.
        scale: Multiply all lengths by this.
        translate: Move by this `(x, y, z)`, after turning and scaling.
        up: Declare the axis that points up, after any turn.
        origin: Declare the `(east, north, height)` of the coordinates' zero.
        crs: Declare the origin's projected system, such as `EPSG:32633`.
        upright: Turn the scene's up, or else the guessed one, to -y.
        straighten: Take out a small tilt, and move the floor to 0.
        georeference: Put the zero at this `(longitude, latitude)` or `(longitude, latitude,
            height)`.
        align: Move onto this other scan, a `Scene` or a name, as `Scene.align` finds. A source
            without a place takes its `up`, `origin` and `crs`.
        recentre: Move the zero to the median of the centres, or to this origin, and keep the place.
        apply: Your own step, a function from Scene to Scene. It sees every field.
        tag: Names the version of `apply`, such as `"v3"`. Nothing else tells whether a function
            has changed, so a batch with `apply` skips finished results only if it has a tag.
        drop_invalid: Leave out splats with a NaN, an infinity or a rotation of four zeros.
        simplify: Merge neighbours until about so many splats are left, or this fraction if it is
            below 1.
        {options}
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
    try:
        conversion = Conversion(partial(Output.to, destination, to), options)
        reading, writing = options.get("storage_options"), options.get("dest_storage_options")
        check_options_are_used([source, options.get("align")], reading, destination, writing)
        conversion.steps.open_other(reading, conversion.limits)
        if isinstance(source, Scene):
            found = Found.of(source._view)
        else:
            location = locate(source, reading, conversion.limits)
            found = Found(location, location, None)
        target = conversion.output.locate(destination, writing)
        with Reporting(progress) as report, taking_notes() as notes:
            opened = conversion.open(found)
            count, version = conversion.write(opened, target, report)
    except SogError as error:
        error.spelt_for_convert()
        raise
    shown, seconds = shown_name(destination), time.perf_counter() - started
    return Outcome(
        found.location.name, shown, "written", count, opened.lod, seconds, None, version, (*notes,)
    )


class Opened(NamedTuple):
    view: View
    fingerprint: str  # of the source and the options
    lod: int | str | None  # if the result is one level of a streamed source
    streamed: StreamedSource | None


class Conversion:
    """The options, checked once, for any number of scenes."""

    def __init__(
        self, output_of: Callable[[dict[str, Any]], Output], options: Mapping[str, Any]
    ) -> None:
        """`output_of` is given the options that are left for the writer."""
        others = options.keys() - {*_OF_THE_CALL, *Steps.OPTIONS}
        self.output, self.steps = (
            output_of({name: options[name] for name in others}),
            Steps(options),
        )
        self.overwrite = bool(options.get("overwrite"))
        self.limits = options.get("limits") or Limits()
        self.lod, self.chunks = options.get("lod"), options.get("chunks")

    def open(self, found: Found) -> Opened:
        steps, output = self.steps, self.output
        if output.format.name == "streamed" and found.view is None:
            from sogstream.api.streamed import StreamedSource

            if is_index((file := find_scene_file(found.entry, self.limits)).content):
                source = StreamedSource(
                    file, found.location.name, self.lod or 0, self.limits, steps, output
                )
                fingerprint = output.fingerprint(source.view, steps.identity(), source.identity())
                return Opened(source.view, fingerprint, None, source)
        view = steps.select(open_found(found, self.lod, self.chunks, self.limits))
        return Opened(view, output.fingerprint(view, steps.identity()), view.level, None)

    def write(
        self, opened: Opened, target: Location, progress: Progress, *, in_batch: bool = False
    ) -> tuple[int, int | None]:
        """Return the number of splats written, and the format's version."""
        request = Request(self.overwrite, progress, opened.fingerprint, in_batch)
        if opened.streamed:
            return opened.streamed.write(target, request)
        with holding():  # so that writing need not fetch again what the steps decode
            view, _, rest = self.steps.run(opened.view, progress)
            self.output.write(view, target, replace(request, progress=rest))
            return len(view), self.output.sog_version(view)
