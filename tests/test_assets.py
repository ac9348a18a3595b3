import hashlib
import json

import pytest

import sogstream
from tests.support.assets import ASSETS, DEMO, FIXTURES, SINGLE, STREAMED
from tests.support.reference import assert_matches_reference, read_ply_fields


def test_the_manifest_has_the_checksum_of_every_file():
    paths = [DEMO, *FIXTURES.rglob("*"), *(ASSETS / "archive").rglob("*")]
    found = {
        path.relative_to(ASSETS).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
        if path.is_file()
    }
    assert found == json.loads((ASSETS / "manifest.json").read_text())["sha256"]


def test_the_demo_is_small_and_valid():
    assert DEMO.stat().st_size < 2_000_000
    assert sogstream.validate(DEMO, deep=True) == []


def test_the_fixtures_cover_every_version_band_count_and_model():
    infos = [sogstream.open(source).info for source in SINGLE.values()]
    wanted = {(version, bands) for version in (1, 2, 3) for bands in range(4)} | {(3, 4)}
    assert {(info.version, info.sh_bands) for info in infos} == wanted
    assert {info.model for info in infos} == {"default", "antialiased", "2dgs"}


@pytest.mark.parametrize("name", SINGLE)
def test_every_field_has_the_values_of_the_reference(name):
    scene, expected = sogstream.open(SINGLE[name]), read_ply_fields(FIXTURES / f"{name}.ply")
    assert_matches_reference(scene.read(), expected)
    assert_matches_reference({field: scene[field].compute() for field in scene.fields}, expected)


@pytest.mark.parametrize(
    ("lod", "name"),
    [(0, "lod0"), (1, "lod1"), (2, "lod2"), (-1, "lod2"), ("environment", "environment")],
)
def test_every_level_has_the_values_and_the_order_of_the_reference(lod, name):
    expected = read_ply_fields(FIXTURES / f"streamed-{name}.ply")
    assert_matches_reference(sogstream.open(STREAMED, lod=lod).read(), expected)
