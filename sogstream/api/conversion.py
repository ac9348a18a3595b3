"""One conversion as the command line runs it: open, select, filter, write."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, Unpack

from sogstream.api.opening import open_view
from sogstream.api.outputs import Output
from sogstream.api.scene import Fields
from sogstream.engine.cache import holding
from sogstream.engine.progress import Progress, reporting
from sogstream.errors import OptionError, SogError
from sogstream.formats.table import FORMATS, WRITTEN, Request, endings, format_to_write
from sogstream.io.locating import Destination, Source, StorageOptions, locate, locate_destination
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.view import View
from sogstream.ops.filtering import corner, cropped, filtered, parse_where
from sogstream.redaction import without_secrets


class Options(TypedDict, total=False):
    """What `convert` and `convert_many` pass on to `open`, `crop`, `select` and the writer."""

    lod: int | str
    chunks: int | None
    storage_options: StorageOptions
    limits: Limits | None
    crop: tuple[Sequence[float], Sequence[float]] | None
    where: str | Iterable[str] | None
    fields: Fields
    sh_bands: int | None
    packed: bool
    compress: bool
    spatial: bool
    sog_version: int | None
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
    source: Source,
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
    target = destination.url if isinstance(destination, Location) else os.fspath(destination)
    named = format_to_write(without_secrets(target))
    if not (to or named) or (to in WRITTEN and named and to != named.name):
        wanted = endings(WRITTEN[to]) if to else endings()
        raise OptionError(f"{without_secrets(target)}: expected a name that ends in {wanted}")
    conversion = Conversion(to or (named.name if named else ""), options)
    origin = locate(source, options.get("storage_options"), conversion.limits)
    location = locate_destination(destination, options.get("dest_storage_options"))
    version: int | None
    with reporting(progress) as report:
        if location.base_name == "lod-meta.json":
            from sogstream.api.streamed import convert_streamed

            count, version = convert_streamed(conversion, origin, location.parent, report)
            level = None
        else:
            view = conversion.open(origin)
            (count, version), level = conversion.write(view, location, report), view.level
    seconds = time.perf_counter() - started
    return Outcome(
        origin.name, without_secrets(target), "written", count, level, seconds, version=version
    )


class Conversion:
    """The options, checked once, for any number of scenes. It holds no credentials."""

    def __init__(self, to: str, options: Options) -> None:
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        writers = {name for format in FORMATS for name in format.options}
        self.output = Output(to, {name: options.get(name) for name in writers})
        self.overwrite = bool(options.get("overwrite"))
        self.limits = options.get("limits") or Limits()
        self.lod, self.chunks = options.get("lod", 0), options.get("chunks")
        fields, box = options.get("fields"), options.get("crop")
        self.fields = fields if isinstance(fields, str | None) else tuple(fields)
        self.sh_bands = options.get("sh_bands")
        self.box = None if box is None else [corner(point).tolist() for point in box]
        self.where = parse_where(options.get("where"))

    def open(self, source: Location, name: str | None = None) -> View:
        view = open_view(source, self.lod, self.chunks, self.limits, name)
        return view.select(self.fields, self.sh_bands)

    def fingerprint(self, view: View) -> str:
        return self.output.fingerprint(view, self.box, self.where)

    def filter(self, view: View) -> View:
        return filtered(view if self.box is None else cropped(view, *self.box), self.where)

    def write(
        self, view: View, target: Location, progress: Progress, *, in_batch: bool = False
    ) -> tuple[int, int | None]:
        """Return the number of splats written, and the format's version."""
        request = Request(self.overwrite, progress, self.fingerprint(view), in_batch)
        with holding():  # so that writing need not fetch again what filtering decodes
            kept = self.filter(view)
            return len(kept), self.output.write(kept, target, request)
