"""Cut a box out of a streamed scene as PLY. Parts outside the box are never read.

python examples/crop_to_ply.py [SOURCE [OUT.ply]]
"""

import sys
from pathlib import Path

import numpy as np

import sogstream

STREAMED = Path(__file__).resolve().parents[1] / "assets/fixtures/streamed"

source = sys.argv[1] if len(sys.argv) > 1 else STREAMED
destination = sys.argv[2] if len(sys.argv) > 2 else "room.ply"

# The coarsest level is enough to choose a box: here, the middle of the scene.
rough = sogstream.open(source, lod=-1).read("means")["means"]
low, high = np.quantile(rough, [0.1, 0.6], axis=0)

scene = sogstream.open(source)
room = scene.crop(low, high)
room.select(sh_bands=3).to_ply(destination)  # strict importers want three bands
print(f"{len(room):,} of {len(scene):,} splats, {low.round(2)} to {high.round(2)}: {destination}")
