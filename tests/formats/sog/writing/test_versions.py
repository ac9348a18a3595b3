"""The version never rises unasked, and nothing but `scene_id` is left out unasked."""

import numpy as np
import pytest

import sogstream
from tests.formats.sog.writing.checks import assert_near, decoded, load, random_arrays
from tests.support.assets import SINGLE, STREAMED
from tests.support.reference import assert_same
from tests.support.splat_files import ply_bytes, trainer_columns
from tests.support.surfaces import ground
from tests.support.synthetic import make_scene, write_streamed

STORED = ("means", "quats", "log_scales", "opacities", "sh0", "shN")
BOTH_REMEDIES = r"version=2.*version=3"
NEEDS_VERSION_3 = {
    "opacities above 1": lambda scene: scene.assign(opacities=scene.opacities * 1.5),
    "height": lambda scene: scene.assign(height=scene.means[:, 1]),
    "fourth band": lambda scene: scene.select(sh_bands=4),
}


def small(extras=None, **options):
    made = make_scene(60, **options)
    made.meta["extras"] = extras
    return sogstream.open(made.bundle_bytes())


def as_version_2_holds(scene):
    values = scene.read([name for name in scene.fields if name in STORED])
    values["opacities"] = values["opacities"].clip(0, 1)
    return values | ({"shN": values["shN"][:, :15]} if "shN" in values else {})


@pytest.mark.parametrize("name", ["out.sog", "out"])
@pytest.mark.parametrize("what", NEEDS_VERSION_3)
def test_what_version_2_cannot_hold_is_refused_and_both_remedies_work(what, name, tmp_path):
    scene, path = NEEDS_VERSION_3[what](small(bands=1)), tmp_path / name
    with pytest.raises(sogstream.OptionError, match=f"{what}.*{BOTH_REMEDIES}"):
        scene.to_sog(path)
    assert not list(tmp_path.iterdir())
    for version, wanted in {2: as_version_2_holds(scene), 3: scene.read()}.items():
        scene.to_sog(path, version=version, overwrite=True)
        assert load(path).meta["version"] == version
        assert_near(decoded(path), wanted)


@pytest.mark.parametrize("name", ["blind", "v3-sh4", "antialiased", "opacity-above-one"])
def test_version_2_of_a_version_3_file_keeps_its_extras(name, tmp_path):
    scene = sogstream.open(SINGLE[name])
    scene.to_sog(tmp_path / "out.sog", version=2)
    meta = load(tmp_path / "out.sog").meta
    assert (meta["version"], meta.get("extras")) == (2, scene.info.extras)
    assert not {"blind", "opacity"} & set(meta)
    assert_near(decoded(tmp_path / "out.sog"), as_version_2_holds(scene))


def test_version_2_takes_any_field_and_any_opacity(tmp_path):
    arrays = random_arrays(50)
    arrays["opacities"][7] = 1.9
    scene = sogstream.from_arrays(arrays | {"flag": np.ones(50, bool), "normal": arrays["means"]})
    with pytest.raises(sogstream.OptionError, match=BOTH_REMEDIES):
        scene.to_sog(tmp_path / "out.sog")
    scene.to_sog(tmp_path / "out.sog", version=2)
    assert_near(decoded(tmp_path / "out.sog"), as_version_2_holds(scene))


@pytest.mark.parametrize(("version", "ids"), [(None, False), (2, False), (3, True)])
def test_joined_version_2_scenes_stay_version_2_without_their_ids(version, ids, tmp_path):
    sogstream.open_many([small(), small(seed=1)]).to_sog(tmp_path / "out.sog", version=version)
    again = sogstream.open(tmp_path / "out.sog")
    assert (again.info.version, "blind_scene_id" in again.fields) == (version or 2, ids)


@pytest.mark.parametrize(
    ("each", "joined"),
    [
        ([{"crs": 1, "up": "z"}, {"up": "z", "crs": 1}], {"crs": 1, "up": "z"}),
        ([[5, 5], [5, 5]], [5, 5]),
        ([{"crs": 1}], {"crs": 1}),
        ([{"crs": 1}, None], [{"crs": 1}, None]),
        ([None, None], None),
    ],
)
def test_equal_extras_stay_as_they_are_when_scenes_are_joined(each, joined, tmp_path):
    sogstream.open_many([small(extras) for extras in each]).to_sog(tmp_path / "out.sog")
    sogstream.open(tmp_path / "out.sog").to_sog(tmp_path / "again.sog")
    info = sogstream.open(tmp_path / "again.sog").info
    assert (info.version, info.extras) == (2, joined)


def test_a_streamed_scene_follows_the_same_rule(tmp_path):
    out = tmp_path / "out/lod-meta.json"
    source = write_streamed(tmp_path / "in", [[make_scene(50, bands=1)]])
    with pytest.raises(sogstream.OptionError, match=f"fourth band.*{BOTH_REMEDIES}"):
        sogstream.convert(source, out, sh_bands=4)
    sogstream.convert(STREAMED, out, sog_version=2)
    for level in (0, 2, "environment"):
        scene, again = (sogstream.open(one, lod=level) for one in (STREAMED, out))
        assert (again.info.version, again.info.extras) == (2, scene.info.extras)
        assert list(again.fields) == list(as_version_2_holds(scene))
        assert_same(again.read("means"), scene.read("means"))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "int32", "int64", "uint64"])
def test_integer_labels_of_any_width_go_into_version_3(dtype, tmp_path):
    labels = np.linspace(0, min(np.iinfo(dtype).max, 2**32 - 1), 200).astype(dtype)
    scene = sogstream.from_arrays({**ground(200), "label": labels})
    scene.to_sog(tmp_path / "a.sog", version=3)
    np.testing.assert_array_equal(sogstream.open(tmp_path / "a.sog")["label"], labels)


@pytest.mark.parametrize("value", [-1, 2**32])
def test_a_label_past_uint32_is_refused(value, tmp_path):
    scene = sogstream.from_arrays({**ground(20), "label": np.full(20, value)})
    with pytest.raises(sogstream.OptionError, match=f"'label' reaches from {value} "):
        scene.to_sog(tmp_path / "a.sog", version=3)


@pytest.mark.parametrize("name", ["a.sog", "a/lod-meta.json"])
def test_colour_bytes_beside_the_harmonics_do_not_stop_sog(name, tmp_path):
    columns, fields = trainer_columns(300, bands=0)
    columns |= dict.fromkeys(["red", "green", "blue"], np.full(300, 9, np.uint8))
    sogstream.convert(ply_bytes({"vertex": columns}), tmp_path / name)
    written = sogstream.open(tmp_path / name)
    assert (written.info.version, written.fields[-1]) == (2, "sh0")
    np.testing.assert_allclose(
        np.sort(written.sh0.compute(), 0), np.sort(fields["sh0"], 0), atol=0.05
    )
