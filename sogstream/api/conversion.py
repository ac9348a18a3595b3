"""One conversion as the command line runs it: open, edit, write."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, Unpack

from sogstream.api.opening import open_found
from sogstream.api.outputs import Output
from sogstream.api.scene import Fields, Scene
from sogstream.api.steps import Steps
from sogstream.engine.cache import holding
from sogstream.engine.progress import Progress, reporting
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
from sogstream.io.locating import Destination, Source, StorageOptions, locate, locate_destination
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.view import View
from sogstream.redaction import without_secrets
from sogstream.spelling import for_convert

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
    levels: int | None
    view: str | None
    up: str | None
    overwrite: bool
    dest_storage_options: StorageOptions


@dataclass(frozen=True)
class Outcome:
    """What became of one scene."""

    source: str
    destination: str
    status: Literal["written", "skipped", "failed"]
    """`skipped` if a finished result of the same source and options was there."""
    count: int = 0
    """The splats in the result; of a streamed one, in its finest level."""
    lod: int | str | None = None
    """The level that was written, if it is one level of a streamed scene."""
    seconds: float = 0.0
    error: SogError | None = None
    version: int | None = None
    """The SOG version that was written."""


def convert(
    source: Source | Scene,
    destination: Destination,
    *,
    to: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Outcome:
    """Open, filter, select and write a scene, in the format of `to` or the destination's suffix.

    SOG goes to a `.sog` bundle, or to a folder: one that `to="sog"` or its `meta.json` names.
    A `lod-meta.json` gets every level of a streamed scene.
    """
    started = time.perf_counter()
    shown = without_secrets(
        destination.url if isinstance(destination, Location) else os.fspath(destination)
    )
    try:
        conversion = Conversion(format_for(shown, to), options)
        if isinstance(source, Scene):
            found = Found.of(source._view)
        else:
            location = locate(source, options.get("storage_options"), conversion.limits)
            found = Found(location, location, None)
        target = locate_destination(destination, options.get("dest_storage_options"))
        with reporting(progress) as report:
            opened = conversion.open(found)
            count, version = conversion.write(opened, target, report)
    except SogError as error:
        for_convert(error)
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
            view = self.steps.run(opened.view)
            return len(view), self.output.write(view, target, request)
