"""A format to write, with its options."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sogstream.errors import ExistsError, NotFoundError, OptionError
from sogstream.extras import require
from sogstream.fingerprints import fingerprint
from sogstream.formats import records
from sogstream.formats.table import WRITER_OPTIONS, Format, Request, endings, format_for, takers_of
from sogstream.io import file_objects
from sogstream.io.locating import StorageOptions, StoreDestination, locate_destination
from sogstream.io.location import Location
from sogstream.model.view import View
from sogstream.redaction import without_secrets
from sogstream.spelling import OVERWRITE


class Output:
    """The options are checked once, for any number of scenes."""

    def __init__(self, format: Format, options: Mapping[str, Any]) -> None:
        self.format, self.options = format, {}
        for name, given in sorted(options.items()):
            if name not in WRITER_OPTIONS:
                raise TypeError(f"unexpected keyword argument {name!r}")
            option = next((own for own in format.options if own.name == name), WRITER_OPTIONS[name])
            if (value := option.checked(given)) is None:
                continue
            if format not in (takers := takers_of(name)):
                raise OptionError(
                    f"{name} is for {' and '.join(taker.name for taker in takers)} "
                    f"(a name that ends in {endings(*takers)}), not for {format.name}"
                )
            self.options[name] = value
        if format.extra:
            require(format.extra)
        if check := getattr(format.load_writer(), "check_options", None):
            check(**self.options)

    @classmethod
    def to(cls, target: StoreDestination, format: str | None, options: Mapping[str, Any]) -> Output:
        """The output that a destination's name and the caller's `format` agree on."""
        if not file_objects.is_file_object(target):
            return cls(format_for(shown_name(target), format), options)
        name = file_objects.name_of(target)
        chosen = format_for("<file>" if format else name or "<file>", format)
        is_folder = chosen.has_document and chosen.name != "sog"  # SOG's bundle is one file
        if is_folder or (not format and name.endswith(".json")):
            raise OptionError(
                f"that {chosen.name} result is a folder, which a file object cannot hold; "
                "give a path or a URL, or write a format of one file"
            )
        return cls(chosen, options)

    def locate(self, target: StoreDestination, storage_options: StorageOptions) -> Location:
        if file_objects.is_file_object(target):
            return Location(file_objects.OpenFile(target), "result" + self.format.writes[0])
        return locate_destination(target, storage_options)

    def fingerprint(self, view: View, *steps: object) -> str:
        """Name the writing of this scene, after any steps that are yet to be applied to it."""
        return fingerprint(view.fingerprint, self.format.name, self.options, steps)

    def write(self, view: View, target: Location, request: Request) -> None:
        writer = self.format.load_writer()
        writer.write(view, target, replace(request, format=self.format.name), **self.options)
        if (record := request.record(view)) and not hasattr(writer, "read_record"):
            records.write_beside(target, record)

    def sog_version(self, view: View) -> int | None:
        if self.format not in takers_of("sog_version"):
            return None
        from sogstream.formats.sog.writing.versions import version_to_write

        return version_to_write(view, self.options.get("sog_version"), self.options.get("quality"))

    def finished_count(self, target: Location, fingerprint: str, *, only_own: bool) -> int | None:
        """For a batch: return the splats in the result of this fingerprint, if that is whole.

        A file that no batch wrote is refused, since the user never named it. With `only_own`, so
        is such a store.
        """
        try:
            record = getattr(self.format.load_writer(), "read_record", records.read_beside)(target)
        except NotFoundError:
            return None
        if record is not None and record.fingerprint == fingerprint:
            return int(record.count)
        if record is None or (only_own and not record.by_batch):
            raise ExistsError(
                f"{target.name} exists, and no batch wrote it, so none will replace it; "
                "move it, or convert that scene on its own with " + OVERWRITE
            )
        return None


def shown_name(target: StoreDestination) -> str:
    """A destination as the user wrote it, without secrets. An object has only its kind."""
    if isinstance(target, str | os.PathLike):
        return without_secrets(os.fspath(target))
    return target.name if isinstance(target, Location) else f"<{type(target).__name__}>"
