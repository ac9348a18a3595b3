"""Convert a scene to a store, then analyse it block by block, so it need not fit in memory.

python examples/store_analytics.py [SOURCE]
"""

import sys
import tempfile
from pathlib import Path

import dask
import dask.array as da

import sogstream

DEMO = Path(__file__).resolve().parents[1] / "assets/demo.sog"

with tempfile.TemporaryDirectory() as folder:
    store = Path(folder) / "scene.zarr"
    sogstream.open(sys.argv[1] if len(sys.argv) > 1 else DEMO).to_zarr(store, packed=True)
    scene = sogstream.open(store)

    weights = scene.opacities
    centroid = (scene.means * weights[:, None]).sum(axis=0) / weights.sum()
    faint = (weights < 0.1).mean()
    sizes, edges = da.histogram(scene.log_scales.max(axis=1), bins=6, range=(-10, 2))
    centroid, faint, sizes = dask.compute(centroid, faint, sizes)  # one pass for all three

print(f"{len(scene):,} splats, {faint:.1%} of them faint")
print("centroid by opacity:", centroid.round(3))
for low, high, count in zip(edges, edges[1:], sizes, strict=False):
    print(f"longest axis e^{low:<3.0f} to e^{high:<3.0f} {count:>12,}")
