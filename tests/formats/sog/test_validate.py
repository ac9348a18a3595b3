"""`validate` reports everything at once, from Python and from the command line."""

import json

import pytest

import sogstream
from tests.formats.sog.editing import put, saved, small_scene
from tests.support import command
from tests.support.assets import DEMO, SINGLE, STREAMED
from tests.support.synthetic import label_texels, make_scene, write_file, write_streamed

FAULTS = [
    ("error", "model is 'other'"),
    ("error", "sh0.codebook has 257 entries"),
    ("error", "unknown type 'i8'"),
    ("error", "quats.webp: no such file"),
    ("error", "means_l.webp is truncated"),
    ("error", "means_u.webp is 16 x 2"),
    ("note", "scales.codebook[0] is null"),
    ("note", "scales.webp is a lossy WebP"),
]


@pytest.fixture
def broken(tmp_path):
    scene = small_scene()
    edits = {"model": "other", "sh0.codebook": [0] * 257, "scales.codebook.0": None}
    for path, value in (edits | {"blind.0.fields.0.type": "i8"}).items():
        put(scene.meta, path, value)
    del scene.images["quats.webp"]
    scene.images["means_u.webp"] = scene.images["means_u.webp"][:2]
    folder = scene.write_folder(tmp_path / "broken")
    write_file(folder / "means_l.webp", scene.files()["means_l.webp"][:-10])
    write_file(folder / "scales.webp", saved(scene.images["scales.webp"], "WEBP"))
    return folder


def assert_found(findings, expected):
    assert len(findings) == len(expected), findings
    for severity, text in expected:
        assert any(one.severity == severity and text in one.message for one in findings), text


def test_the_shipped_scenes_are_valid():
    for source in (*SINGLE.values(), STREAMED, DEMO):
        assert sogstream.validate(source, deep=True) == []


@pytest.mark.parametrize("deep", [False, True])
def test_all_findings_at_once(broken, deep):
    assert_found(sogstream.validate(broken, deep=deep), FAULTS)


def test_every_level_and_the_environment(tmp_path):
    part = make_scene(10)
    index = write_streamed(tmp_path, [[part, part], [part]], environment=part, model="other")
    index.write_text(index.read_text().replace("0_0/", "../"))
    for path in ("0_1/meta.json", "1_0/quats.webp", "env/sh0.webp"):
        (tmp_path / path).unlink()
    said = [
        "model is 'other'",
        "leaves the scene's folder",
        "0_1/meta.json",
        "1_0/quats",
        "env/sh0",
    ]
    assert_found(sogstream.validate(tmp_path), [("error", text) for text in said])


def test_deep_counts_odd_texels():
    scene = small_scene(2)
    scene.texels("quats.webp")[:3, 3] = 251
    scene.texels("shN_labels.webp")[:5] = label_texels([128, 129, 300, 65_535, 127])
    assert sogstream.validate(scene.bundle_bytes()) == []
    assert_found(
        sogstream.validate(scene.bundle_bytes(), deep=True),
        [("note", ": 3 bad rotation tags"), ("note", ": 4 labels past the palette of 128")],
    )


def test_only_deep_checks_the_crc():
    scene = small_scene()
    bundle = bytearray(scene.bundle_bytes())
    bundle[bundle.index(scene.files()["quats.webp"]) + 400] ^= 1
    assert sogstream.validate(bundle) == []
    assert_found(sogstream.validate(bundle, deep=True), [("error", "quats.webp fails its CRC")])


def test_the_command_goes_through_every_source(broken, tmp_path):
    result = command.run("validate", "--json", broken, tmp_path / "gone.sog", DEMO)
    assert (result.returncode, result.stderr) == (1, "")
    first, missing, valid = json.loads(result.stdout)
    assert_found([sogstream.Finding(**finding) for finding in first["findings"]], FAULTS)
    assert "no such file" in missing["findings"][0]["message"]
    assert valid == {"source": str(DEMO), "findings": []}


def test_notes_alone_are_success(tmp_path):
    scene = small_scene(2)
    scene.texels("quats.webp")[0, 3] = 0
    result = command.run("validate", "--deep", scene.write_bundle(tmp_path / "a.sog"))
    assert result.returncode == 0
    note, verdict = result.stdout.splitlines()
    assert note.startswith("note: ") and "1 bad rotation tags" in note
    assert verdict.endswith("a.sog: valid")
