"""Which SOG version is written, and what happens to the values that it cannot hold.

The version never rises unless the caller asks, because some viewers draw version 3 wrongly without
an error. Nothing is lost unasked either: what version 2 cannot hold is left out only if the caller
names that version, and is refused otherwise.
"""

from dataclasses import replace

import numpy as np

from sogstream.errors import OptionError
from sogstream.formats.sog.tables import opacities
from sogstream.model.arrays import Array
from sogstream.model.fields import SCENE_ID, STORED
from sogstream.model.view import View
from sogstream.spelling import option
from sogstream.text import brief

VERSION_2, VERSION_3 = (
    option("sog_version", number, call=f"version={number}") for number in (2, 3)
)
_VERSION_2_BANDS = 3


def version_to_write(view: View, asked: int | None, quality: str | None = None) -> int:
    """The version that the caller asked for; else 3 if the codes of SOG 3 are kept, or 2."""
    return int(asked or (3 if for_quality(view, quality).info.version == 3 else 2))


def for_quality(view: View, quality: str | None) -> View:
    """A scene that is encoded anew counts as floats, whatever the version of its source."""
    return (
        view if quality in (None, "high") else replace(view, info=replace(view.info, version=None))
    )


def fit_to_version(view: View, asked: int | None) -> View:
    """The scene without the fields and the band that its version leaves out."""
    if version_to_write(view, asked) == 3:
        return view
    has_fourth_band = "shN" in view.fields and view.info.sh_bands > _VERSION_2_BANDS
    others = [
        name for name in view.fields if name not in (*STORED, SCENE_ID, *_repeated_colour(view))
    ]
    if not asked and (others or has_fourth_band):
        lost = [f"the field {brief(name)}" for name in others]
        lost += ["a fourth band of harmonics"] * has_fourth_band
        raise _needs_version_3(view, " or ".join(lost), "leave that out")
    stored = [name for name in view.fields if name in STORED]
    return view.select(stored, _VERSION_2_BANDS if has_fourth_band else None)


def _repeated_colour(view: View) -> tuple[str, ...]:
    """CloudCompare adds bytes that repeat the base colour, so leaving them out loses nothing."""
    names, custom = ("red", "green", "blue"), view.schema.custom
    are_bytes = all(name in custom and custom[name].dtype == "uint8" for name in names)
    return names if are_bytes and view.assigned.isdisjoint(names) else ()


def opacity_table(version: int) -> Array:
    """The opacity of each byte. A greater opacity gets the last byte, which caps it."""
    return opacities(version, logits=np.zeros(256)).astype(np.float32)


def check_opacities(view: View, asked: int | None, least: float, greatest: float) -> None:
    most = opacity_table(3)[-1]
    if least < 0 or (greatest > most and asked != 2):
        raise OptionError(
            f"opacities reach from {least:g} to {greatest:g}, and SOG holds 0 to {most:g}; "
            "clip them. They are linear, not logits"
        )
    if greatest > 1 and not asked and version_to_write(view, asked) == 2:
        raise _needs_version_3(view, "opacities above 1", "cap them at 1")


def _needs_version_3(view: View, what: str, loss: str) -> OptionError:
    return OptionError(
        f"{view.name}: SOG version 2 cannot hold {what}; ask for "
        + VERSION_2
        + f" to {loss}, or for "
        + VERSION_3
        + " to keep everything, which some viewers refuse or draw wrongly"
    )
