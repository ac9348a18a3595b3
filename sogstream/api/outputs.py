"""The formats that a scene can be written in, and the options of each."""

from __future__ import annotations

from dataclasses import dataclass

from sogstream.engine.progress import Progress
from sogstream.errors import ExistsError, NotFoundError, OptionError
from sogstream.extras import require
from sogstream.fingerprints import fingerprint
from sogstream.formats.records import BatchRecord, record_of_tail
from sogstream.io.location import Location
from sogstream.io.publishing import check_may_write
from sogstream.model.view import View

FORMATS = ("zarr", "ply", "parquet", "png", "sog")


@dataclass(frozen=True)
class Output:
    format: str
    packed: bool = False
    compress: bool = False
    spatial: bool = False
    overwrite: bool = False
    sog_version: int | None = None

    def __post_init__(self) -> None:
        for flag in "packed", "compress", "spatial", "overwrite":  # they go into JSON
            object.__setattr__(self, flag, bool(getattr(self, flag)))
        if self.format not in FORMATS:
            raise OptionError(
                f"the format to write is {self.format!r}; expected {', '.join(FORMATS)}"
            )
        if self.format != "zarr" and (self.packed or self.spatial):
            raise OptionError(f"packed and spatial are for Zarr stores, not for {self.format}")
        if self.format not in ("zarr", "parquet") and self.compress:
            raise OptionError(f"compress is for Zarr stores and Parquet, not for {self.format}")
        if self.sog_version is not None and self.format != "sog":
            raise OptionError(f"sog_version is for SOG, not for {self.format}")
        if self.sog_version is not None and self.sog_version not in (2, 3):
            raise OptionError(f"the SOG version to write is {self.sog_version!r}; expected 2 or 3")
        if self.format == "parquet":
            require("parquet")

    def job(self, view: View, *filters: object) -> str:
        """A fingerprint of writing this scene so, after any filters that are yet to be applied."""
        options = self.format, self.packed, self.compress, self.spatial
        return fingerprint(
            view.fingerprint, options, [one for one in (*filters, self.sog_version) if one]
        )

    def write(
        self,
        view: View,
        location: Location,
        progress: Progress,
        *,
        job: str,
        in_batch: bool = False,
    ) -> None:
        """A store always records its job, and a file does if a batch writes it."""
        record, overwrite = BatchRecord(job, len(view)) if in_batch else None, self.overwrite
        if self.format == "zarr":
            from sogstream.formats.zarr.writing import write_store

            layout = {"packed": self.packed, "compress": self.compress, "spatial": self.spatial}
            write_store(
                view, location, progress, job=job, overwrite=overwrite, in_batch=in_batch, **layout
            )
        elif self.format == "ply":
            from sogstream.formats.ply.writing import write_ply

            write_ply(view, location, progress, overwrite=overwrite, record=record)
        elif self.format == "parquet":
            from sogstream.formats.parquet import write_parquet

            write_parquet(
                view, location, progress, compress=self.compress, overwrite=overwrite, record=record
            )
        elif self.format == "sog":
            from sogstream.formats.sog.writing.single import write_sog

            version = self.sog_version
            write_sog(view, location, progress, version=version, overwrite=overwrite, record=record)
        else:
            from sogstream.formats.png import write_png
            from sogstream.ops.drawing.preview import preview

            check_may_write(location, overwrite=overwrite, origins=view.origins)
            picture = preview(view, "front", 512, progress)
            write_png(picture, location, overwrite=overwrite, record=record)

    def finished_count(self, location: Location, job: str, *, only_own: bool) -> int | None:
        """For a batch: the splats in this job's result, if that is there and whole.

        A file that no batch wrote is refused, since the user never named it. With `only_own`, so
        is such a store.
        """
        if self.format == "zarr":
            from sogstream.formats.zarr.destination import survey

            found = survey(location)
            count = found.finished_count(job)
            is_foreign = only_own and count is None and found.written_outside_batch
        else:
            try:
                record = self._read_record(location)
            except NotFoundError:
                return None
            count, is_foreign = (
                record.count if record and record.job == job else None,
                record is None,
            )
        if is_foreign:
            raise ExistsError(
                f"{location.name} exists, and no batch wrote it, so none will replace it; "
                "move it, or convert that scene on its own with overwrite"
            )
        return count

    def _read_record(self, file: Location) -> BatchRecord | None:
        if self.format != "ply":
            return record_of_tail(file, self.format)
        from sogstream.formats.ply.writing import read_record

        return read_record(file)
