"""A `lod-meta.json` or an LCC2 index: which files make up each level of a streamed scene."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from sogstream.errors import FormatError, OptionError
from sogstream.formats.containers import inside, is_lcc2
from sogstream.formats.documents import Remarks, as_record, parse_remarks, whole_number
from sogstream.formats.findings import Findings
from sogstream.formats.sog import lcc2
from sogstream.limits import Limits
from sogstream.redaction import without_secrets
from sogstream.text import brief

ENVIRONMENT = "environment"
_MOST_LEVELS = 1024


class _Run(Struct):
    file: float
    count: float | None  # only LCC2 may leave it to the parts


class _Node(Struct):
    children: list[Any] | None = None  # checked one by one, so that depth costs no recursion
    lods: dict[str, _Run] | None = None


class _Document(Struct):
    lodLevels: float
    filenames: list[str]
    tree: dict[str, Any]
    counts: list[float] | None = None
    environment: str | None = None


@dataclass(frozen=True)
class Index:
    name: str
    levels: tuple[dict[str, int | None], ...]  # each part's path and count, in the rows' order
    stated_counts: list[float] | None
    environment: str | None
    remarks: Remarks
    refused: frozenset[str]  # paths that `validate` has reported and must not read
    files: tuple[str, ...]  # every other path that it names, even those that hold no level's splats
    counts_key: str  # what the JSON calls `stated_counts`

    def count(self, level: int) -> int | None:
        """The splats of a level, or None if only its parts can tell."""
        counts = self.levels[level].values()
        if None not in counts:
            return sum(filter(None, counts))
        stated = (self.stated_counts or [])[level : level + 1]
        return whole_number(stated[0], self.name, self.counts_key) if stated else None

    @property
    def readable_levels(self) -> list[int | str]:
        return [*range(len(self.levels)), *([ENVIRONMENT] if self.environment else [])]

    def level(self, lod: int | str) -> int | str:
        """The level that a caller means: a negative one counts from the coarsest."""
        level = lod + len(self.levels) if isinstance(lod, int) and lod < 0 else lod
        if level not in self.readable_levels:
            sky = "" if self.environment else "no "
            raise OptionError(
                f"{self.name} has no level {lod}: it has levels 0 to {len(self.levels) - 1}, "
                f"and {sky}environment"
            )
        return level

    def parts_of(self, level: int | str) -> list[tuple[str, int | None]]:
        """Each part's path, and its count if the tree gives one."""
        parts = {str(self.environment): None} if isinstance(level, str) else self.levels[level]
        return [(path, count) for path, count in parts.items() if path not in self.refused]

    def check_level(self, level: int | str) -> None:
        if isinstance(level, str):
            return
        if not self.levels[level]:
            raise FormatError(f"{self.name}: level {level} has no splats; no leaf names it")
        if None not in (counts := self.levels[level].values()):
            self._check_count(level, sum(filter(None, counts)), "the tree counts")

    def check_parts(self, level: int | str, found: int) -> None:
        """Check the splats that a level's parts hold, where the tree does not count them."""
        if isinstance(level, int) and None in self.levels[level].values():
            self._check_count(level, found, "the parts hold")

    def _check_count(self, level: int, counted: int, source: str) -> None:
        stated = self.stated_counts
        if stated is not None and stated[level : level + 1] != [counted]:
            said = f"{stated[level]:.0f}" if level < len(stated) else "nothing"
            raise FormatError(
                f"{self.name}: {source} {counted} splats at level {level}, "
                f"but {self.counts_key} says {said}"
            )


def parse_index(document: dict[str, Any], name: str, limits: Limits, findings: Findings) -> Index:
    counts_key = "counts"
    if from_lcc2 := is_lcc2(document):
        counts_key = "lodSplats" if "lodSplats" in document else "lod_3dgs_info"
        document = lcc2.as_lod_meta(document, name, limits)
    version = document.get("version", 1)
    if isinstance(version, bool) or version != 1:
        raise FormatError(f"{name}: the streamed SOG version is {brief(version)}; expected 1")
    raw = as_record(document, _Document, name)
    limits.check("parts", len(raw.filenames), name, "parts")
    refused: set[str] = set()
    remarks = Remarks()

    def vetted(path: str) -> str:
        with findings.check():
            return inside(path, name)
        refused.add(path)
        return path

    paths = [vetted(path) for path in raw.filenames]
    environment = vetted(raw.environment) if raw.environment else None
    with findings.check():
        remarks = parse_remarks(document, name, limits)
    if len(set(paths)) < len(paths):
        repeated = Counter(paths).most_common(1)[0][0]
        raise FormatError(f"{name}: filenames lists {brief(without_secrets(repeated))} twice")
    return Index(
        name=name,
        levels=tuple(
            {paths[file]: count for file, count in sorted(level.items()) if count != 0}
            for level in _count_leaves(raw, name, limits, needs_counts=not from_lcc2)
        ),
        stated_counts=raw.counts,
        environment=environment,
        remarks=remarks,
        refused=frozenset(refused),
        files=tuple(path for path in (*paths, environment) if path and path not in refused),
        counts_key=counts_key,
    )


def _count_leaves(
    raw: _Document, name: str, limits: Limits, *, needs_counts: bool
) -> list[dict[int, int | None]]:
    """For each level, the splats that the tree places in each file; None if a leaf does not say."""
    level_count = whole_number(raw.lodLevels, name, "lodLevels", least=1)
    if level_count > _MOST_LEVELS:
        raise FormatError(f"{name}: lodLevels is {level_count}; the limit is {_MOST_LEVELS}")
    levels: dict[str, dict[int, int | None]] = {str(level): {} for level in range(level_count)}
    nodes, depth = [raw.tree], 0
    while nodes:
        depth += 1
        limits.check("tree_depth", depth, name, "or more levels of depth in the tree")
        checked = as_record(nodes, list[_Node], name, f"$.tree(depth {depth})")
        for level, run in (item for node in checked for item in (node.lods or {}).items()):
            file = whole_number(run.file, name, "a leaf's file")
            if level not in levels or file >= len(raw.filenames):
                raise FormatError(
                    f"{name}: a leaf names file {file} at level {brief(level)}, but there are "
                    f"{len(raw.filenames)} filenames and {level_count} levels"
                )
            if run.count is None and needs_counts:
                raise FormatError(f"{name}: a leaf's count is null; expected a whole number")
            if run.count is None or (before := levels[level].get(file, 0)) is None:
                levels[level][file] = None
            else:
                levels[level][file] = before + whole_number(run.count, name, "a leaf's count")
        nodes = [child for node in checked for child in node.children or ()]
    return list(levels.values())
