"""Which version to write, and what neither can hold."""

from collections.abc import Mapping

import numpy as np

from sogstream.errors import OptionError
from sogstream.formats.sog.tables import opacities
from sogstream.formats.sog.writing.palettes import MOST_ENTRIES
from sogstream.model.arrays import Array


def choose_version(asked: int | None, own: int, needs: Mapping[str, str]) -> int:
    """`needs` has what only version 3 can hold, each with the way to do without it."""
    if asked == 2 and needs:
        what, remedy = next(iter(needs.items()))
        otherwise = f", or {remedy}" if remedy else ""
        raise OptionError(f"SOG version 2 cannot hold {what}; write version 3{otherwise}")
    return int(asked) if asked else (3 if needs else max(2, own))


def opacity_table(version: int) -> Array:
    return opacities(version, logits=np.zeros(256)).astype(np.float32)


def needs_of_opacities(least: float, greatest: float) -> dict[str, str]:
    most = opacity_table(3)[-1]
    if least < 0 or greatest > most:
        raise OptionError(
            f"opacities reach from {least:g} to {greatest:g}, and SOG holds 0 to {most:g}; "
            "clip them. They are linear, not logits"
        )
    return {"opacities above 1": "clip them"} if greatest > 1 else {}


def needs_of_palette(entries: int) -> dict[str, str]:
    remedy = "write it streamed (to lod-meta.json), or drop the harmonics with sh_bands=0"
    if entries > MOST_ENTRIES[3]:
        raise OptionError(
            f"the joined palettes of the harmonics have {entries:,} entries, and the limit is "
            f"{MOST_ENTRIES[3]:,}; {remedy}"
        )
    what = f"a palette of {entries:,} entries (its limit is {MOST_ENTRIES[2]:,})"
    return {what: remedy} if entries > MOST_ENTRIES[2] else {}
