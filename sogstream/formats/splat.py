"""antimatter15's .splat: 32 bytes for each splat, with no header and no harmonics."""

from functools import partial

import numpy as np

from sogstream.errors import FormatError
from sogstream.formats.documents import look_alike
from sogstream.formats.flat.contents import Contents, plain_head
from sogstream.formats.flat.parts import FlatFile, Recipe, Records
from sogstream.formats.flat.reading import open_flat, validate_flat
from sogstream.formats.flat.unpacking import BYTE_TO_OPACITY, BYTE_TO_SH0, Columns, look_up
from sogstream.formats.table import SceneFile
from sogstream.limits import Limits
from sogstream.model.arrays import Array

_WIDTH = 32
_SIZES, _ROTATION = Columns.run("<f4", 12, 3), Columns.run("u1", 28, 4)
_TEXT = bytes([*b"\t\n\r", *range(32, 127)])


def recognises(file: SceneFile) -> bool:
    """Go by the name or the caller's word, since only .splat has no magic bytes."""
    name = file.location.base_name.lower()
    if name.endswith(".splat.gz"):
        return plain_head(file) != file.head
    return (file.stated == "splat" or name.endswith(".splat")) and not file.head.startswith(
        b"PK\3\4"
    )


def _describe(contents: Contents, limits: Limits) -> FlatFile:
    contents, head = contents.measured(None, limits), contents.head
    # With no magic to go by, an error page would read as splats. Floats are never all text.
    if not head[: 2 * _WIDTH].removeprefix(b"\xef\xbb\xbf").translate(None, _TEXT):
        raise FormatError(f"{contents.name}: expected a .splat file, but it is {look_alike(head)}")
    count, rest = divmod(contents.size, _WIDTH)
    if rest:
        raise FormatError(
            f"{contents.name} is truncated, or is no .splat file: it has {contents.size:,} bytes, "
            f"which is no multiple of a splat's {_WIDTH}"
        )
    rows = (Records(0, _WIDTH),)
    recipes = {
        "means": Recipe(Columns.run("<f4", 0, 3), rows, (3,)),
        "quats": Recipe(_quats, rows, (4,)),
        "log_scales": Recipe(_log_scales, rows, (3,)),
        "opacities": Recipe(partial(look_up, BYTE_TO_OPACITY, Columns.run("u1", 27, 1)), rows),
        "sh0": Recipe(partial(look_up, BYTE_TO_SH0, Columns.run("u1", 24, 3)), rows, (3,)),
    }
    return FlatFile("splat", contents, count, recipes)


def _log_scales(out: Array, records: Array) -> None:
    np.log(_SIZES.stored(records), out=out, dtype=np.float64)


def _quats(out: Array, records: Array) -> None:
    """As splat-transform reads them. No byte gives 0, so every quaternion has a length."""
    quats = _ROTATION.stored(records).T.astype(np.float64, order="C") / 127.5 - 1
    out.T[...] = quats / np.sqrt(sum(quats * quats))


open_view, validate = partial(open_flat, _describe), partial(validate_flat, _describe)
