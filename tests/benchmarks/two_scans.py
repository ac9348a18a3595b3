"""`align` beside Open3D's FPFH, RANSAC and ICP, and `distances_to` beside SciPy's k-d tree.

    python -m tests.benchmarks.two_scans [--open3d PYTHON] [SCENE=UP ...]

PYTHON is an interpreter that has Open3D. Each SCENE, in metres, is aligned beside the made-up ones:
its halves share 70% of their surface and no splat. Times leave out imports and starting workers.
Memory is the peak of a whole process, so it is not given for workers.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.children import output_of

# Each program defines `work`, on the files in the current folder.
TIMED = """
import os, resource, sys, time, contextlib, numpy as np
{program}
with {context}:
    os.chdir(sys.argv[1]); start = time.perf_counter(); result = work(sys.argv[1] + "/")
    seconds = time.perf_counter() - start
if result.shape == (4, 4):
    wrong = result - np.load("truth.npy")
    result = 1000 * np.linalg.norm(np.load("a.npy") @ wrong[:3, :3].T + wrong[:3, 3], axis=1)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
peak /= (1e6 if sys.platform == "darwin" else 1e3)
print(f"{{seconds:.1f}} | {{peak:.0f}} | {{result.mean():.4g}}")
"""
OURS = """
import sogstream, sogstream.ops.aligning.scenes, sogstream.ops.neighbours.between
def work(folder):
    a, b = (sogstream.open(folder + name) for name in ("a.zarr", "b.zarr"))
    return a.{}
"""
SCIPY = """
from scipy.spatial import cKDTree
def work(folder):
    return cKDTree(np.load("b.npy")).query(np.load("a.npy"), workers=-1)[0]
"""
OPEN3D = """
import open3d as o3d
reg, near = o3d.pipelines.registration, o3d.geometry.KDTreeSearchParamHybrid
to_plane = reg.TransformationEstimationPointToPlane()
def thinned(cloud, voxel):
    cloud = cloud.voxel_down_sample(voxel)
    cloud.estimate_normals(near(3 * voxel, 30))
    return cloud
def work(folder):
    o3d.utility.random.seed(0)
    arrays = [np.load(name).astype(float) for name in ("a.npy", "b.npy")]
    voxel = np.ptp(np.quantile(arrays[1], [0.05, 0.95], axis=0), axis=0).max() / 60
    clouds = [o3d.geometry.PointCloud(o3d.utility.Vector3dVector(each)) for each in arrays]
    coarse = [thinned(cloud, voxel) for cloud in clouds]
    features = [reg.compute_fpfh_feature(cloud, near(5 * voxel, 100)) for cloud in coarse]
    checks = [reg.CorrespondenceCheckerBasedOnEdgeLength(0.9),
              reg.CorrespondenceCheckerBasedOnDistance(1.5 * voxel)]
    matrix = reg.registration_ransac_based_on_feature_matching(
        *coarse, *features, True, 1.5 * voxel, reg.TransformationEstimationPointToPoint(), 3,
        checks, reg.RANSACConvergenceCriteria(100_000, 0.999)).transformation
    for size in voxel, voxel / 2, voxel / 4:
        matrix = reg.registration_icp(*(thinned(cloud, size) for cloud in clouds), 1.5 * size,
                                      matrix, to_plane).transformation
    return matrix
"""
WORKERS = "__import__('tests.support.cluster').support.cluster.local_client()"


def make(folder, job, source, size):
    """Write a pair. `size` is the count of a made-up shape, or the up of a file."""
    import numpy as np

    import sogstream
    from tests.support import places

    rng, z = np.random.default_rng(0), places.AXES["z"]
    if size.isdigit():
        faces = getattr(places, source)(np.random.default_rng(0), 10)
        density = 10 * int(size) / sum(len(points) for points, _ in faces)
        faces = getattr(places, source)(np.random.default_rng(0), density)
        means = rng.permutation(np.concatenate([points for points, _ in faces]))
    else:
        means = sogstream.open(source).where("opacity>0.3").read("means")["means"]
        means = means @ places.turn_between(places.AXES[size], z).T
    low, high = np.quantile(means[:, 0], [0.23, 0.77])
    means, lots = means + rng.normal(0, (high - low) / 2000, means.shape), rng.random(len(means))
    first, second = means[lots < 2 / 3], means[lots >= 2 / 3]
    if job == "align":
        motion = np.eye(4)
        motion[:3] = np.column_stack([places.turn(z + np.array([0.02, 0, 0]), 130), (40, -25, 9)])
        np.save(Path(folder, "truth.npy"), np.linalg.inv(motion))
        first = means[(lots < 0.5) & (means[:, 0] < high)] @ motion[:3, :3].T + motion[:3, 3]
        second = means[(lots >= 0.5) & (means[:, 0] > low)]
    for name, centres in ("a", np.float32(first)), ("b", np.float32(second)):
        np.save(Path(folder, f"{name}.npy"), centres)
        scene = sogstream.from_arrays({"means": centres}).with_info(up="z")
        scene.save(Path(folder, f"{name}.zarr"))
    print(f"{len(first):,} to {len(second):,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open3d")
    parser.add_argument("scenes", nargs="*")
    options = parser.parse_args()
    cases = [("align", "room", 100_000), ("align", "town", 2_000_000)]
    cases += [("align", *label.rsplit("=", 1)) for label in options.scenes]
    cases += [("distances_to", "town", 300_000), ("distances_to", "town", 4_500_000)]
    print("| Job | By | Seconds | MB | Mean miss in mm, or mean distance |\n|---|---|--:|--:|--:|")
    for job, source, size in cases:
        ours = OURS.format("align(b).matrix" if job == "align" else "distances_to(b).compute()")
        peer = (
            ("Open3D", options.open3d, OPEN3D)
            if job == "align"
            else ("SciPy", sys.executable, SCIPY)
        )
        runs = [("threads", sys.executable, ours), ("two workers", sys.executable, ours), peer]
        with tempfile.TemporaryDirectory() as folder:
            counts = output_of(make, folder, job, source, size).strip()
            for name, python, program in (run for run in runs if run[1]):
                context = WORKERS if name == "two workers" else "contextlib.nullcontext()"
                command = [python, "-c", TIMED.format(program=program, context=context), folder]
                seconds, peak, result = subprocess.check_output(command, text=True).split()[-5::2]
                cells = (
                    f"{job}, {Path(source).name}, {counts}",
                    name,
                    seconds,
                    peak * (context != WORKERS),
                    result,
                )
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
