"""Writing antimatter15's .splat."""

from typing import BinaryIO

import numpy as np

from sogstream.formats.flat.packing import as_bytes, packed_blocks, unit_quats
from sogstream.formats.table import Request
from sogstream.formats.viewers import fitted
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.arrays import Array
from sogstream.model.derived import SH0_TO_COLOUR
from sogstream.model.view import View


def write(view: View, target: Location, request: Request) -> None:
    view = fitted(view, ".splat", bands=0)

    def fill(file: BinaryIO) -> None:
        for _, records in packed_blocks(view, _records, request.progress):
            file.write(records)

    write_file(target, fill, overwrite=request.overwrite, origins=view.origins)


def _records(values: dict[str, Array]) -> bytes:
    floats = np.hstack([values["means"], np.exp(values["log_scales"].clip(-80, 80))], dtype="<f4")
    colours = as_bytes(values["sh0"], 255 * SH0_TO_COLOUR, 128)
    opacities = as_bytes(values["opacities"], 255)
    quats = as_bytes(unit_quats(values["quats"])[0], 128, 128).T
    return np.column_stack([floats.view(np.uint8), colours, opacities, quats]).tobytes()
