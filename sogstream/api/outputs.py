"""A format to write, with its options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sogstream.errors import ExistsError, NotFoundError, OptionError
from sogstream.extras import require
from sogstream.fingerprints import fingerprint
from sogstream.formats.table import WRITTEN, Request, check_name_fits, endings
from sogstream.io.location import Location
from sogstream.model.view import View
from sogstream.spelling import OVERWRITE

_FLAGS = ("packed", "compress", "spatial", "allow_smear")


class Output:
    """The options are checked once, for any number of scenes."""

    def __init__(self, format: str, options: Mapping[str, Any]) -> None:
        """An option that is None, or a flag that is off, counts as not given."""
        if format not in WRITTEN:
            raise OptionError(f"the format to write is {format!r}; expected {', '.join(WRITTEN)}")
        self.format = WRITTEN[format]
        self.options = {
            name: True if name in _FLAGS else value
            for name, value in sorted(options.items())
            if (value if name in _FLAGS else value is not None)
        }
        for name in self.options.keys() - self.format.options:
            owners = [one for one in WRITTEN.values() if name in one.options]
            raise OptionError(
                f"{name} is for {' and '.join(one.name for one in owners)} "
                f"(a name that ends in {endings(*owners)}), not for {format}"
            )
        if self.format.extra:
            require(self.format.extra)
        if check := getattr(self.format.load_writer(), "check_options", None):
            check(**self.options)

    def fingerprint(self, view: View, *steps: object) -> str:
        """Name the writing of this scene, after any steps that are yet to be applied to it."""
        return fingerprint(view.fingerprint, self.format.name, self.options, steps)

    def write(self, view: View, target: Location, request: Request) -> int | None:
        """Return the version of the format that was written, if the format has versions."""
        check_name_fits(target.base_name, self.format)
        return self.format.load_writer().write(view, target, request, **self.options)

    def finished_count(self, target: Location, fingerprint: str, *, only_own: bool) -> int | None:
        """For a batch: return the splats in the result of this fingerprint, if that is whole.

        A file that no batch wrote is refused, since the user never named it. With `only_own`, so
        is such a store.
        """
        read_record = getattr(self.format.load_writer(), "read_record", _no_record)
        try:
            record = read_record(target)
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


def _no_record(target: Location) -> None:
    target.entry()  # raises NotFoundError if nothing is there
