"""A small bucket as customers fill it: nested, mixed, with clashing names and litter."""

from tests.support.lcc2 import write_lcc2
from tests.support.synthetic import make_scene, write_file, write_streamed

# Each scene's path, its result's without a suffix, and its count. They are in `find`'s order.
SCENES = [
    ("acme/2024/scene.sog", "acme/2024/scene", 11),
    ("acme/city", "acme/city", 26),
    ("acme/site.v2", "acme/site.v2", 14),
    ("zenith/My Scan [1].SOG", "zenith/My Scan [1]", 15),
    ("zenith/scene.sog", "zenith/scene", 16),
    ("zenith/tower", "zenith/tower", 17),
    ("zenith/xgrids", "zenith/xgrids", 18),
]
COUNTS = [count for *_, count in SCENES]


def write_bucket(root):
    def scene(count, **options):
        return make_scene(count, seed=count, **options)

    scene(11).write_bundle(root / "acme/2024/scene.sog")
    write_streamed(root / "acme/city", [[scene(12), scene(14)], [scene(5)]], environment=scene(3))
    scene(14, version=1).write_folder(root / "acme/site.v2")
    scene(15, version=3, bands=1, model="2dgs").write_bundle(root / "zenith/My Scan [1].SOG")
    scene(16, centre=(10, 20, 30)).write_bundle(root / "zenith/scene.sog")
    write_streamed(root / "zenith/tower", [[scene(17)], [scene(4)]], bundled=True)
    write_lcc2(root / "zenith/xgrids", [[scene(18)], [scene(6)]])
    for litter in ("README.txt", "acme/settings.json", "acme/._scene.sog", "__MACOSX/a/b.sog"):
        write_file(root / litter, b"{}")
    return root


def upload(s3, folder, prefix):
    for path in folder.rglob("*"):
        if path.is_file():
            s3.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())
    return s3.url(prefix)


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]
