"""Limits are checked before memory is spent."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import sogstream
from tests.formats.sog.editing import claiming, patched_directory, png, saved, small_scene
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_file, write_streamed, zip_bytes

# Threads and libraries reserve address space that they never touch, so the cap is on data.
CAPPED = """
import json, os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
resource.setrlimit(resource.RLIMIT_DATA, (500_000_000,) * 2)
import sogstream
said = {}
for path in sys.argv[1:]:
    try:
        sogstream.open(path).read()
    except sogstream.SogError as error:
        said[os.path.basename(path)] = str(error)
print(json.dumps(said))
"""


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def enormous_claims():
    """Name -> a tiny bundle, and what its refusal says."""
    scene = small_scene()
    files = scene.files()

    def bundle(changed=(), **meta):
        text = json.dumps(scene.meta | meta).encode()
        members = files | {"meta.json": text} | dict(changed)
        return zip_bytes(members, compression=zipfile.ZIP_DEFLATED)

    huge = claiming(files["quats.webp"], 16_000, 16_000)
    every_image = dict.fromkeys(scene.images.keys() - {"shN_centroids.webp"}, huge)
    tall = claiming(files["shN_centroids.webp"], 192, 16_000)
    return {
        "count": (bundle(count=10**12), "over the limit of 100,000,000"),
        "count within the limit": (bundle(count=10**8), "too few for a count"),
        "WebP": (bundle({"quats.webp": huge}), "too many for a count"),
        "PNG": (bundle({"quats.webp": png(2**30, 2**30)}), "too many for a count"),
        "count and images": (bundle(every_image, count=10**8), "out of memory"),
        "palette": (bundle({"shN_centroids.webp": png(192, 2**30)}), "palette entries"),
        "centroids": (bundle({"shN_centroids.webp": tall}), "damaged or truncated"),
        "inflating image": (bundle({"quats.webp": bytes(17 * 2**20)}), "times its zipped size"),
        "inflating JSON": (
            bundle({"lod-meta.json": b'{"tree": [' + b"[]," * 5_000_000 + b"[]]}"}),
            "times its zipped size",
        ),
        "member size": (patched_directory(bundle(), "quats.webp", 24, b"\xfe" * 4), "zipped size"),
        "JSON depth": (bundle({"meta.json": b'{"a":' + b"[" * 500_000}), "nested too deep"),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_tiny_files_that_claim_enormous_scenes_under_a_cap_of_500_mb(tmp_path):
    claims = enormous_claims()
    paths = [write_file(tmp_path / name, data) for name, (data, _) in claims.items()]
    assert max(path.stat().st_size for path in paths) < 40_000
    result = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    said = json.loads(result.stdout)
    for name, (_, expected) in claims.items():
        assert expected in said[name]


@pytest.mark.parametrize(
    ("limit", "needed"),
    [
        ("splats", 200),
        ("meta_bytes", None),
        ("index_bytes", None),
        ("parts", 2),
        ("tree_depth", 3),
        ("extras_depth", 5),
        ("palette", 128),
        ("blind_fields", 2),
    ],
)
def test_each_limit_is_exact_and_names_its_remedy(tmp_path, limit, needed):
    index = write_streamed(tmp_path, [[small_scene()] * 2], extras=nested(5))
    needed = (
        needed or (index if limit == "index_bytes" else tmp_path / "0_0/meta.json").stat().st_size
    )
    sogstream.open(index, limits=sogstream.Limits(**{limit: needed})).read()
    with pytest.raises(sogstream.LimitError, match=rf"limits=Limits\({limit}="):
        sogstream.open(index, limits=sogstream.Limits(**{limit: needed - 1})).read()


def test_the_stated_limits():
    limits = sogstream.Limits()
    assert (limits.splats, limits.parts, limits.tree_depth) == (100_000_000, 100_000, 256)
    assert (limits.meta_bytes, limits.index_bytes) == (16 * 2**20, 512 * 2**20)


def test_a_tree_as_deep_as_the_limit(tmp_path):
    tree = {"lods": {"0": {"file": 0, "offset": 0, "count": 5}}}
    for _ in range(255):
        tree = {"children": [tree]}
    assert len(sogstream.open(write_streamed(tmp_path, [[make_scene(5)]], tree=tree))) == 5
    with pytest.raises(sogstream.LimitError, match="tree_depth"):
        sogstream.open(write_streamed(tmp_path, [[make_scene(5)]], tree={"children": [tree]}))


def test_json_of_another_name_has_the_same_limit(tmp_path):
    path = write_file(tmp_path / "room.json", small_scene().files()["meta.json"])
    with pytest.raises(sogstream.LimitError, match="meta_bytes"):
        sogstream.open(path, limits=sogstream.Limits(meta_bytes=1000))


@pytest.mark.parametrize("switches", [{}, {"framing": "chunked"}, {"gzip": "dynamic"}], ids=str)
def test_a_download_stops_at_the_limit(tmp_path, switches):
    write_file(tmp_path / "meta.json", b"{" + b" " * 1_000_000)
    with (
        Server(tmp_path, **switches) as server,
        pytest.raises(sogstream.LimitError, match="meta_bytes"),
    ):
        sogstream.open(server.url("meta.json"), limits=sogstream.Limits(meta_bytes=1000))


def test_the_largest_image_that_a_count_allows():
    image = saved(np.zeros((4, 16_385, 3), np.uint8), "PNG")  # 4 * 1 + 65536 texels
    bundle = zip_bytes(make_scene(1).files() | {"scales.webp": image})
    assert sogstream.open(bundle).read()["log_scales"].shape == (1, 3)


def test_zips_nested_without_end():
    bundle = small_scene().bundle_bytes()
    for _ in range(5):
        bundle = zip_bytes({"inner.zip": bundle})
    with pytest.raises(sogstream.LimitError, match="nested"):
        sogstream.open(bundle)
