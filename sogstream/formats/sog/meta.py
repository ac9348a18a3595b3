"""A `meta.json` of version 1, 2 or 3, as one record."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

import numpy as np
from msgspec import Meta as Constraint
from msgspec import Struct

from sogstream.errors import FormatError
from sogstream.formats.containers import image_path
from sogstream.formats.documents import Remarks, as_record, parse_remarks, whole_number
from sogstream.formats.findings import Findings
from sogstream.formats.sog import blind, tables
from sogstream.formats.sog.tables import ENTRIES_PER_ROW, Tables
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.fields import COEFFICIENTS
from sogstream.text import brief

T = TypeVar("T")

# The role of each file of each section.
ROLES = {
    "means": ("means_low", "means_high"),
    "quats": ("quats",),
    "scales": ("scales",),
    "sh0": ("sh0",),
    "shN": ("centroids", "labels"),
}
_MOST_BANDS = {1: 3, 2: 3, 3: 4}  # by version
VERSIONS = tuple(_MOST_BANDS)


class _Files(Struct):
    files: list[str]


class _Shape(Struct):
    shape: Annotated[list[float], Constraint(min_length=1)]


class _Range(Struct):
    mins: float | tuple[float]
    maxs: float | tuple[float]


class _Range3(Struct):
    mins: tuple[float, float, float]
    maxs: tuple[float, float, float]


class _Range4(Struct):
    mins: tuple[float, float, float, float]
    maxs: tuple[float, float, float, float]


class _Codebook(Struct):
    codebook: list[float | None]


class _Palette(Struct):
    bands: float | None = None
    count: float | None = None


class _BlindImage(_Files):
    fields: list[blind.Declared]


@dataclass(frozen=True, eq=False)
class Meta:
    count: int
    tables: Tables
    files: dict[str, str]  # paths relative to the JSON, by role
    blind: dict[str, blind.BlindField]  # by safe name
    remarks: Remarks
    opacity_above_one: bool  # the writer says that some opacity exceeds 1

    @property
    def needs_centroid_size(self) -> bool:
        stated = self.tables.sh_bands and self.tables.palette_count
        return "centroids" in self.files and not stated

    def with_centroid_size(self, width: int, height: int) -> Meta:
        """Fill in the bands and the palette's size, where the JSON leaves them to the image."""
        stated, most = self.tables.sh_bands, _MOST_BANDS[self.tables.version]
        possible = [stated] if stated else range(1, most + 1)
        fitting = [bands for bands in possible if ENTRIES_PER_ROW * COEFFICIENTS[bands] == width]
        if fitting:
            bands, count = fitting[0], self.tables.palette_count or ENTRIES_PER_ROW * height
        else:
            # An image without a count is refused when it is read, so the other fields still read.
            bands, count = stated or most, 0
        return replace(self, tables=replace(self.tables, sh_bands=bands, palette_count=count))


def parse_meta(
    document: dict[str, Any],
    name: str,
    limits: Limits,
    findings: Findings,
    json_url: str | None = None,
) -> Meta:
    """Parse the JSON. If `findings` goes on after an error, spoiled values are zero or absent.

    `json_url` is where the JSON came from, if it came over HTTP and not inside a bundle.
    """
    with np.errstate(all="ignore"):  # an overflow is refused later, with the key's name
        return _Parser(document, name, limits, findings, json_url).parse()


class _Parser:
    def __init__(
        self,
        document: dict[str, Any],
        name: str,
        limits: Limits,
        findings: Findings,
        json_url: str | None,
    ) -> None:
        version = document.get("version", 1)
        if isinstance(version, bool) or version not in VERSIONS:
            raise FormatError(f"{name}: the SOG version is {brief(version)}; expected 1, 2 or 3")
        if {"geometricError", "root"} <= set(document):
            raise FormatError(f"{name} is 3D Tiles, which sogstream writes but does not read")
        if not {"version", *ROLES} & set(document):
            raise FormatError(f"{name} is JSON but no SOG scene: it has no version and no means")
        self.document, self.name, self.limits, self.findings = document, name, limits, findings
        self.version, self.json_url = int(version), json_url
        self.files: dict[str, str] = {}
        self.entries: dict[str, str] = {}  # of `files`, by the path that each stands for
        self.position_range = np.zeros((2, 3))
        self.by_byte = np.zeros((8, 256), np.float32)
        self.bands = self.palette_count = 0

    def parse(self) -> Meta:
        count, blind_fields, remarks = 0, {}, Remarks()
        with self.findings.check():
            count = self.count()
        sections = {"means": self.means, "scales": self.scales, "sh0": self.sh0, "shN": self.shN}
        for section, roles in ROLES.items():
            if section == "shN" and self.document.get(section) is None:
                continue
            with self.findings.check():
                self.name_files(section, roles, self.get(section, _Files).files)
            with self.findings.check():
                if section in sections and section in self.document:
                    sections[section]()
        with self.findings.check():
            blind_fields = self.blind()
        with self.findings.check():
            remarks = self.remarks()
        made = Tables(
            self.version, self.position_range, self.by_byte, self.bands, self.palette_count
        )
        opacity_above_one = self.version >= 3 and self.document.get("opacity") is not None
        return Meta(count, made, self.files, blind_fields, remarks, opacity_above_one)

    def remarks(self) -> Remarks:
        try:
            return parse_remarks(self.document, self.name, self.limits)
        except FormatError:
            if self.version >= 3:
                raise
        # Before version 3 this is an unknown key, which may hold anything.
        return parse_remarks({**self.document, "comments": None}, self.name, self.limits)

    def get(self, key: str, kind: type[T]) -> T:
        if key not in self.document:
            raise FormatError(f"{self.name}: `{key}` is missing; version {self.version} needs it")
        return as_record(self.document[key], kind, self.name, f"$.{key}")

    def count(self) -> int:
        stated = (
            self.get("means", _Shape).shape[0] if self.version == 1 else self.get("count", float)
        )
        count = whole_number(stated, self.name, "the count", least=1)
        self.limits.check("splats", count, self.name, "splats as its count")
        return count

    def name_files(self, section: str, roles: tuple[str, ...], files: list[str]) -> None:
        if len(files) < len(roles):
            raise FormatError(
                f"{self.name}: {section}.files has {len(files)} entries; expected {len(roles)}"
            )
        found = [image_path(entry, self.name, self.json_url) for entry in files]
        for entry, path in zip(files, found, strict=True):
            if self.entries.setdefault(path, entry) != entry:
                raise FormatError(
                    f"{self.name}: two different entries of `files` both stand for {brief(path)}; "
                    "give each image a name of its own"
                )
        self.files.update(zip(roles, found, strict=False))

    def means(self) -> None:
        stated = self.get("means", _Range3)
        position_range = np.array([stated.mins, stated.maxs])
        self.finite(tables.position_ends(position_range), "the range of means (mins, maxs)")
        self.position_range = position_range

    def scales(self) -> None:
        self.by_byte[tables.LOG_SCALES] = self.table("scales", _Range3)

    def sh0(self) -> None:
        table = self.table("sh0", _Range4)
        self.by_byte[tables.SH0] = table[:3]
        self.by_byte[tables.OPACITY] = tables.opacities(self.version, logits=table[-1])

    def shN(self) -> None:
        self.by_byte[tables.HARMONICS] = self.table("shN", _Range)[0]
        if self.version == 1:
            return
        stated, most = self.get("shN", _Palette), _MOST_BANDS[self.version]
        bands = whole_number(stated.bands or 0, self.name, "shN.bands")
        if bands > most:
            raise FormatError(
                f"{self.name}: shN.bands is {bands}; version {self.version} has 1 to {most}"
            )
        self.bands = bands
        self.palette_count = min(whole_number(stated.count or 0, self.name, "shN.count"), 2**24)

    def blind(self) -> dict[str, blind.BlindField]:
        if self.version < 3 or self.document.get("blind") is None:
            return {}
        images = self.get("blind", list[_BlindImage])
        fields = sum(max(1, len(image.fields)) for image in images)
        self.limits.check("blind_fields", fields, self.name, "blind fields")
        for index, image in enumerate(images):
            self.name_files(f"blind[{index}]", (blind.role(index),), image.files)
        return blind.lay_out([image.fields for image in images], self.name)

    def table(self, section: str, ranges: type[_Range | _Range3 | _Range4]) -> Array:
        """The value of each byte: a row for each channel, or one row for all."""
        if self.version == 1:
            stated = self.get(section, ranges)
            ramps = tables.ramps(stated.mins, stated.maxs)
            return self.finite(ramps, f"the range of {section} (mins, maxs)")
        return self.codebook(section)[None]

    def codebook(self, section: str) -> Array:
        entries, what = self.get(section, _Codebook).codebook, f"{section}.codebook"
        if len(entries) > 256:
            raise FormatError(f"{self.name}: {what} has {len(entries)} entries; expected 256")
        values = tables.codebook(entries)
        unknown = np.isnan(values)
        self.finite(values[~unknown], what)
        if unknown.all():
            self.findings.error_when_read(tables.empty_codebook(self.name, section))
            return values
        if entries[0] is None and not unknown[0]:
            self.findings.note(f"{self.name}: {what}[0] is null; patched to {values[0]:.6g}")
        if len(entries) < 256:
            self.findings.note(
                f"{self.name}: {what} has {len(entries)} entries, not 256; higher codes read as NaN"
            )
        if nulls := np.flatnonzero(unknown[: len(entries)]).tolist():
            self.findings.note(f"{self.name}: {what} is null at {brief(nulls)}, read as NaN")
        return values

    def finite(self, values: Array, what: str) -> Array:
        if not np.isfinite(values.astype(np.float32)).all():
            raise FormatError(f"{self.name}: {what} has values that are not finite as float32")
        return values
