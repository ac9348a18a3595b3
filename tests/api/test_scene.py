"""The Scene as an object: its metadata, its mistakes, its reprs and its pickles."""

import dataclasses
import inspect
import pickle
import sys
from html.parser import HTMLParser

import pytest

import sogstream
from tests.support.assets import SINGLE
from tests.support.reference import assert_same
from tests.support.synthetic import make_scene


def test_info_is_a_frozen_record_of_the_metadata():
    info = sogstream.open(SINGLE["antialiased"]).info
    assert (info.count, info.version, info.model, info.sh_bands) == (383, 3, "antialiased", 1)
    assert (info.generator, info.lod_counts) == ("splat-transform v3.13.1", None)
    assert info.extras["site"] == {"name": "Île d'essai", "surveyed": False, "permit": None}
    assert info.comments == ("procedural test scene", "units: metres")
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.count = 0


def test_a_scene_pickles(case):
    copy = pickle.loads(pickle.dumps(case.scene))
    assert copy.info == case.scene.info
    assert copy.means.name == case.scene.means.name
    assert_same(copy.read(), case.scene.read())


def test_a_pickle_holds_addresses_and_no_images(tmp_path):
    scene = sogstream.open(make_scene(50_000).write_bundle(tmp_path / "scene.sog"))
    scene.means.compute()
    assert len(pickle.dumps(scene)) < 50_000


def test_reprs_and_pickles_fetch_nothing(site):
    scene = sogstream.open(site.url("lod-meta.json") + "?token=hunter2")
    site.reset()
    texts = repr(scene), scene._repr_html_(), repr(scene.means), str(scene.means.dask.keys())
    pickle.loads(pickle.dumps(scene))
    assert site.requests == []
    assert "502 splats" in texts[0] and "level 0" in texts[0]
    assert not any("hunter2" in text for text in texts)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_notebook_table_lists_each_field_with_its_shape_and_type(case):
    cells = Page(case.scene._repr_html_()).texts
    for name, values in case.expected.items():
        assert cells[cells.index(name) + 1 :][:2] == [str(values.shape), str(values.dtype)]


def test_the_notebook_table_escapes_its_text(tmp_path):
    synthetic = make_scene(3, version=3, blind=[[("<i>", "u8")]], comments=["<u>"])
    page = Page(sogstream.open(synthetic.write_bundle(tmp_path / "<b>.sog"))._repr_html_())
    assert page.tags == {"table", "caption", "tr", "th", "td"}
    assert "<b>.sog" in page.texts[0]


@pytest.mark.parametrize("method", ["__getitem__", "read", "iter_chunks", "select"])
def test_a_misspelt_field_suggests_the_nearest(cases, method):
    with pytest.raises(sogstream.FieldError, match="did you mean 'opacities'"):
        getattr(cases["bundle"].scene, method)("opacity")


def test_a_field_that_a_scene_lacks_is_no_attribute(cases):
    scene = cases["bundle"].scene
    assert hasattr(cases["many"].scene, "scene_id") and not hasattr(scene, "scene_id")
    assert "means" in dict(inspect.getmembers(scene))
    with pytest.raises(sogstream.FieldError, match="no field 'scene_id'") as caught:
        _ = scene.scene_id
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda scene: scene[3], TypeError, r"\[i:i\+1\]"),
        (lambda scene: scene[["means", "sh0"]], TypeError, "select"),
        (lambda scene: scene[:, 0], TypeError, "a slice or a mask"),
        (lambda scene: scene[[1, 2]], sogstream.OptionError, "expected bool"),
        (lambda scene: scene[[True]], sogstream.OptionError, r"shape \(230,\)"),
        (lambda scene: scene.crop((0, 0), (1, 1)), sogstream.OptionError, "three numbers"),
        (lambda scene: scene.crop([float("nan")] * 3, [1] * 3), sogstream.OptionError, "nan"),
        (lambda scene: scene.crop([-(10**400)] * 3, [1] * 3), sogstream.OptionError, "corner"),
        (lambda scene: scene.select([]), sogstream.OptionError, "no field"),
        (lambda scene: scene.select(sh_bands=5), sogstream.OptionError, "0 to 4"),
    ],
)
def test_mistakes_are_named(cases, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(cases["bundle"].scene)


def test_public_names_have_docstrings():
    members = [getattr(sogstream, name) for name in sogstream.__all__]
    members += [one for name, one in vars(sogstream.Scene).items() if not name.startswith("_")]
    assert [member for member in members if not member.__doc__] == []


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("xarray", lambda scene: scene.to_xarray()),
        ("pandas", lambda scene: scene.to_dataframe()),
        ("pyarrow", lambda scene: scene.to_parquet("memory://unwritten.parquet")),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(cases, monkeypatch, module, call):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sogstream.MissingExtraError, match=f"pip install {module}"):
        call(cases["bundle"].scene)
