"""What files state of their up and place, and what results keep of it."""

import json
import sys

import numpy as np
import pyarrow.parquet as pq
import pyproj
import pytest
import xarray as xr
import zarr

import sogstream
from tests.support.lcc2 import write_lcc2
from tests.support.places import places_of
from tests.support.splat_files import ply_bytes, spz_file, spz_frame, trainer_columns, trainer_file
from tests.support.synthetic import make_scene

ORIGIN = (352_796.83, 2_770_000.5, -3.0)
SCANNED = ["epsg 32651", "offsetx=352796.83", "shiftx 0", "offsety 2770000.5", "offsetz -3"]


def with_comments(*comments):
    return sogstream.open(trainer_file(200, comments=comments)[0])


def place_of(scene):
    return scene.info.up, scene.info.origin, scene.info.crs


@pytest.mark.parametrize(
    "comments, place",
    [
        (SCANNED, ("z", ORIGIN, "EPSG:32651")),
        (["epsg 0", *SCANNED[1:]], ("z", ORIGIN, None)),
        (["epsg 0", "offsetx 0", "offsety 0.0", "offsetz 0"], ("z", None, None)),
        (["Vertical Axis: z"], ("z", None, None)),
        (["Vertical axis: y"], (None, None, None)),
        (["Vertical Axis: z", "Vertical axis: y"], (None, None, None)),
        ([*SCANNED, "offsetx 5"], (None, None, None)),
        (["offsetx 1e999"], (None, None, None)),
    ],
)
def test_what_a_header_states(comments, place):
    scene = with_comments(*comments)
    assert (place_of(scene), scene.info.comments) == (place, tuple(comments))


def test_lcc2_has_z_up_and_an_spz_that_states_its_frame_has_minus_y(tmp_path):
    assert sogstream.open(write_lcc2(tmp_path, [[make_scene(20)]])).info.up == "z"
    assert sogstream.open(spz_file(9, flags=2, extensions=spz_frame(4))[0]).info.up == "-y"
    assert sogstream.open(spz_file(9)[0]).info.up is None


def in_doubles(centre, spread=50, **options):
    columns, _ = trainer_columns(2000)
    centres = centre + np.random.default_rng(0).uniform(-1, 1, (2000, 3)) * (
        spread,
        spread,
        spread / 50,
    )
    return ply_bytes(
        {"vertex": columns | dict(zip("xyz", centres.T, strict=True))}, **options
    ), centres


@pytest.mark.parametrize("spread", [2, 4000])
@pytest.mark.parametrize("centre", [(5e5, 5.3e6, 400), (3.5e6, 5.3e6, 400), (2e5, 3e5, 0)])
def test_doubles_keep_their_place_to_a_millimetre(centre, spread):
    data, centres = in_doubles(centre, spread)
    scene = sogstream.open(data)
    assert place_of(scene) == ("z", tuple(np.round(scene.info.origin)), None)
    np.testing.assert_allclose(places_of(scene), centres, rtol=0, atol=0.001)


def test_doubles_add_to_a_stated_offset_and_earth_centred_ones_are_refused():
    data, centres = in_doubles((3e4, 0, 0), comments=SCANNED)
    np.testing.assert_allclose(
        places_of(sogstream.open(data)), centres + ORIGIN, rtol=0, atol=0.001
    )
    with pytest.raises(sogstream.FormatError, match="seem to be degrees"):
        sogstream.open(in_doubles((121.37, 25.21, 20), spread=0.0002)[0])
    for centre in (4.2e6, 1.2e6, 4.63e6), (6_378_137, 0, 0):
        with pytest.raises(sogstream.FormatError, match="Earth-centred"):
            sogstream.open(in_doubles(centre)[0])


@pytest.mark.parametrize("name", ["a.zarr", "a.sog", "a/meta.json", "a/lod-meta.json", "a.ply"])
def test_results_keep_the_place_apart_from_the_extras_and_need_no_extra(
    name, tmp_path, monkeypatch
):
    for module in "pyproj", "rasterio":
        monkeypatch.setitem(sys.modules, module, None)
    extras = {"up": "x", "crs": "mine", "sogstream_origin": [1, 2, 3]}
    scene = with_comments("epsg 4326", *SCANNED[1:]).with_info(extras=extras).upright().recentre()
    scene.save(tmp_path / name)
    found = sogstream.open(tmp_path / name)
    assert (place_of(found), found.info.extras) == (("-y", scene.info.origin, "EPSG:4326"), extras)


def test_a_long_crs_survives_a_ply_header(tmp_path):
    crs = "+proj=tmerc +lat_0=45 +lon_0=15 +ellps=GRS80"
    scene = with_comments().with_info(
        up="z", origin=(1, 2, 3), crs=pyproj.CRS(crs).to_wkt(pretty=True)
    )
    scene.save(tmp_path / "a.ply")
    assert len(scene.info.crs) > 1024 and place_of(sogstream.open(tmp_path / "a.ply")) == place_of(
        scene
    )


def test_parquet_and_xarray_keep_the_place_and_a_users_attributes_state_nothing(tmp_path):
    scene = with_comments(*SCANNED)
    scene.save(tmp_path / "a.parquet")
    about = json.loads(pq.read_metadata(tmp_path / "a.parquet").metadata[b"sogstream"])
    assert (about["up"], tuple(about["origin"]), about["crs"]) == place_of(scene)
    scene.save(tmp_path / "a.zarr")
    with_comments().save(tmp_path / "b.zarr")
    zarr.open_group(tmp_path / "b.zarr").update_attributes({"up": "z", "origin": "a drone"})
    for dataset in scene.to_xarray(), xr.open_zarr(tmp_path / "a.zarr"):
        assert place_of(sogstream.from_arrays(dataset)) == place_of(scene)
    assert place_of(sogstream.open(tmp_path / "b.zarr")) == (None, None, None)


@pytest.mark.parametrize("name", ["a.ply", "a.sog", "a.zarr", "a/lod-meta.json"])
@pytest.mark.parametrize(
    "steps, gone",
    [
        ({"translate": (1, 0, 0)}, ()),
        ({"sh_bands": 0}, ("SH",)),
        ({"recentre": True}, ("epsg", "offset")),
        ({"rotate": (90, 0, 0)}, ("Vertical", "epsg", "offset")),
    ],
)
def test_a_comment_is_copied_only_while_it_is_true(name, steps, gone, tmp_path):
    comments = "mine", "Vertical Axis: z", "SH degree: 1", *SCANNED
    sogstream.convert(with_comments(*comments), tmp_path / name, **steps)
    expected = tuple(text for text in comments if not text.startswith(gone))
    assert sogstream.open(tmp_path / name).info.comments == expected


def test_comments_that_a_sog_kept_state_nothing_and_never_come_back_to_life(tmp_path):
    scene = sogstream.open(make_scene(50, comments=["Vertical Axis: z", *SCANNED]).bundle_bytes())
    scene.save(tmp_path / "a.ply")
    assert place_of(scene) == place_of(sogstream.open(tmp_path / "a.ply")) == (None, None, None)
    assert with_comments("Vertical axis: y").transform((90, 0, 0)).info.comments == ()
