"""PLY and Parquet files appear whole or not at all."""

import fsspec
import pytest

import sogstream
from tests.support.kinds import make_parts
from tests.support.synthetic import write_streamed

pytestmark = pytest.mark.parametrize("kind", ["ply", "parquet"])


def write(scene, kind, path, **options):
    getattr(scene, f"to_{kind}")(path, **options)


def test_a_file_is_replaced_only_when_asked(cases, tmp_path, kind):
    path, scene = tmp_path / f"out.{kind}", cases["bundle"].scene
    path.write_bytes(b"old")
    with pytest.raises(FileExistsError, match="overwrite"):
        write(scene, kind, path)
    assert path.read_bytes() == b"old"
    write(scene, kind, path, overwrite=True)
    assert path.read_bytes()[:3] in (b"ply", b"PAR")


@pytest.mark.parametrize("before", [{}, {"out": b"old"}], ids=["new", "overwrite"])
def test_a_failure_in_the_last_part_leaves_the_folder_as_it_was(tmp_path, kind, before):
    scene = sogstream.open(write_streamed(tmp_path / "scan", [make_parts()]), chunks=10)
    (tmp_path / "scan/0_3/quats.webp").write_bytes(b"damaged")
    folder = tmp_path / "results"
    folder.mkdir()
    for name, data in before.items():
        (folder / name).write_bytes(data)
    with pytest.raises(sogstream.SogError, match="quats"):
        write(scene, kind, folder / "out", overwrite=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_url_gets_the_bytes_that_a_new_local_folder_does(cases, tmp_path, kind):
    url, path = f"memory://{tmp_path.name}/out.{kind}", tmp_path / "new" / f"out.{kind}"
    write(cases["selection"].scene, kind, url)
    write(cases["selection"].scene, kind, path)
    with fsspec.open(url) as file:
        assert file.read() == path.read_bytes()


def test_each_image_is_fetched_once(site, tmp_path, no_cache, kind):
    write(sogstream.open(site.url("lod-meta.json"), chunks=30), kind, tmp_path / "out")
    fetched = site.images()
    assert len(fetched) == 8 + 7 + 5 + 7 and set(fetched.values()) == {1}
