"""What an opened store holds, checked so that edited metadata is refused before a chunk is read."""

from __future__ import annotations

from sogstream.formats.sog.meta import VERSIONS
from sogstream.formats.table import SceneFile
from sogstream.formats.zarr.arrays import ArraySpec
from sogstream.formats.zarr.layout import BY_BYTE, CODES, IMAGES, PARTS, RANGES, TABLES, WIDTHS
from sogstream.formats.zarr.metadata import BOXES, CENTROIDS, changed_by_others, parse_root
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.derived import operands
from sogstream.model.fields import (
    COEFFICIENTS,
    MOST_BANDS,
    custom_field,
    is_known,
    is_plain,
    known_field,
)
from sogstream.text import brief

_FILES_PER_PART = 10  # an array may have this many times `Limits.parts` files
_WIDEST_ENTRY = 3 * COEFFICIENTS[-1]
_WIDEST_FIELD = 2**20
# The shape and the dtype of a row, for each array that is a single chunk.
_TABLES = {
    BOXES: ((2, 3), "float32"),
    PARTS: ((4,), "int64"),
    RANGES: ((2, 3), "float64"),
    BY_BYTE: ((8, 256), "float32"),
}


class Contents:
    def __init__(self, document: SceneFile, limits: Limits) -> None:
        self.name = document.location.parent.name.rstrip("/")
        self.root = parse_root(document.content, document.location.name, limits)
        self.info, self.attributes, self.arrays, *_ = self.root
        self.packed = self.attributes.layout == "packed"
        self._check_info()
        columns = [array for array in self.arrays.values() if _is_column(array)]
        sizes = {(array.shape[0], array.file_rows, array.chunk_rows) for array in columns}
        same = len(sizes) == 1 and min(sizes)[0] == self.info.count
        self._expect(same, "its arrays differ in length")
        self.rows = columns[0]  # all arrays with a row for each splat are cut as this one is
        limits.check("splats", self.rows.file_rows, self.name, "splats in a chunk")
        limits.check("parts", self.rows.file_count / _FILES_PER_PART, self.name, "tens of chunks")
        for path, array in self.arrays.items():
            fits = self._fits(array, limits)
            self._expect(fits, f"the array {brief(path)} has a wrong shape or type")
        self.present = frozenset(filter(is_known, self.arrays)) | self._coded_fields()
        self.custom = {
            name: custom_field(name, self.arrays[name].dtype, self.arrays[name].shape[1:])
            for name in self.attributes.fields
            if name in self.arrays and is_plain(name) and not is_known(name)
        }
        self._check_fields()

    def check_parts(self, parts: Array) -> None:
        """Check a packed store's table of parts against the rest of it."""
        counts, versions, bands, palette_counts = zip(*parts.tolist(), strict=True)
        self._expect(min(counts) > 0 and sum(counts) == self.info.count, "its parts do not add up")
        self._expect(
            set(versions) <= set(VERSIONS)
            and 0 <= min(bands) <= max(bands) <= self.info.sh_bands
            and min(palette_counts) >= 0,
            "a part's version, bands or palette is out of range",
        )
        if max(bands):
            centroids = self.arrays.get(CENTROIDS)
            self._expect(
                centroids is not None
                and centroids.shape[0] == len(parts)
                and centroids.shape[2] >= COEFFICIENTS[max(bands)],
                "its palettes do not fit its parts",
            )

    def _expect(self, condition: bool, otherwise: str) -> None:
        if not condition:
            raise changed_by_others(self.name, otherwise)

    def _check_info(self) -> None:
        info = self.info
        self._expect(0 <= info.sh_bands <= MOST_BANDS, "its number of bands is out of range")
        self._expect(info.version in (None, *VERSIONS), "its SOG version is out of range")
        in_order = all(low <= high for low, high in zip(*info.bounds, strict=True))
        self._expect(in_order, "its bounds are no box")

    def _fits(self, array: ArraySpec, limits: Limits) -> bool:
        group, _, name = array.path.rpartition("/")
        row = array.shape[1:], array.dtype
        if is_known(array.path):
            return row == (known_field(name, self.info.sh_bands).shape, "float32")
        if is_plain(array.path):
            return len(array.shape) <= 2 and sum(array.shape[1:]) <= _WIDEST_FIELD
        if group == CODES:
            return row in [((width,), "uint8") for width in WIDTHS.get(name, ())]
        if array.sharded_rows:
            return False
        if array.path == CENTROIDS:
            entries = array.chunk_bytes / _WIDEST_ENTRY
            limits.check("palette", entries, self.name, "or more entries in a palette")
            return (array.file_rows, array.shape[3:], array.dtype) == (1, (3,), "uint8")
        rows = self.rows.chunk_count if array.path == BOXES else array.shape[0]
        if array.path != BOXES:
            limits.check("parts", rows, self.name, "parts")
        whole = (array.shape[0], array.file_rows) == (rows, max(1, rows))
        return whole and row == _TABLES.get(array.path)

    def _coded_fields(self) -> set[str]:
        if not self.packed:
            return set()
        self._expect(set(TABLES) <= set(self.arrays), "its tables are missing")
        lengths = {self.arrays[path].shape[0] for path in TABLES}
        self._expect(
            len(lengths) == 1 and bool(min(lengths)) == bool(self.info.count),
            "its tables have wrong lengths",
        )
        return {
            name
            for name, roles in IMAGES.items()
            if all(f"{CODES}/{role}" in self.arrays for role in roles)
            and (name != "shN" or self.info.sh_bands)
        }

    def _check_fields(self) -> None:
        fields = self.attributes.fields
        self._expect(0 < len(fields) == len(set(fields)), "its fields are none, or listed twice")
        for name in fields:
            is_there = name in self.custom or name in self.present
            is_derived = self.packed and self.present.issuperset(operands(name))
            self._expect(is_there or is_derived, f"it lacks the field {brief(name)}")


def _is_column(array: ArraySpec) -> bool:
    """Whether an array has a row for each splat."""
    return "/" not in array.path or array.path.startswith(f"{CODES}/")
