"""Whatever is done to a file, the outcome is a scene or a SogError."""

import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sogstream
from tests.formats.sog.editing import REMOVE, put, saved, small_scene
from tests.support.reference import assert_same
from tests.support.synthetic import make_lod_meta, make_scene, zip_bytes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EXAMPLES = settings(max_examples=50)
AWKWARD = [REMOVE, None, True, 0, -1, 1, 2, 3, 0.5, 2**64, 10**400, 1e308, -1e308, float("nan")]
AWKWARD += [float("inf"), "", "\ud800", "\0", "x" * 300, "meta.json", "sh0.webp", [], {}, [[]]]
VALUES = st.sampled_from(AWKWARD) | st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)
FILES = small_scene().files()


def streamed_files():
    parts = [make_scene(6), make_scene(4)]
    index = make_lod_meta([parts], [["a.sog", "b.sog"]]) | {"environment": "a.sog"}
    files = {"a.sog": parts[0].bundle_bytes(), "b.sog": parts[1].bundle_bytes()}
    return files | {"lod-meta.json": json.dumps(index).encode()}


SCENES = {f"version {version}": small_scene(version).files() for version in (1, 2, 3)}
SCENES["streamed"] = streamed_files()


def outcome(bundle):
    """The values, or None if the scene is refused; and then `validate` must say so too."""
    findings = sogstream.validate(bundle, deep=True)
    try:
        scene = sogstream.open(bundle)
        assert repr(scene).isprintable()
        return scene.read()
    except sogstream.SogError as error:
        assert str(error).isprintable()
        assert any(finding.severity == "error" for finding in findings), error
        return None


def paths(value, path=()):
    """The path of every value in a document, but for the middles of long lists."""
    if isinstance(value, list):
        value = {index: value[index] for index in (0, 1, len(value) - 1) if 0 <= index < len(value)}
    for key, child in value.items() if isinstance(value, dict) else ():
        yield (*path, key)
        yield from paths(child, (*path, key))


@pytest.mark.parametrize("kind", SCENES)
@EXAMPLES
@given(data=st.data())
def test_json_values(kind, data):
    *_, (name, text) = SCENES[kind].items()
    document = json.loads(text) | {"model": "default", "extras": {"a": 1}, "comments": ["a"]}
    for _ in range(data.draw(st.integers(1, 2))):
        put(document, data.draw(st.sampled_from(list(paths(document)))), data.draw(VALUES))
    outcome(zip_bytes(SCENES[kind] | {name: json.dumps(document).encode()}))


def spliced(data, original, within):
    """The bytes with a few of them, at one of these positions, replaced by a few others."""
    start = data.draw(st.sampled_from(within))
    new = data.draw(st.binary(min_size=1, max_size=4) | st.sampled_from([b"\xff" * 4, bytes(4)]))
    removed = data.draw(st.sampled_from([len(new), len(new), 0, len(original)]))
    return original[:start] + new + original[start + removed :]


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("meta.json", FILES["meta.json"]),
        ("sh0.webp", FILES["sh0.webp"]),
        ("sh0.webp", saved(small_scene().images["sh0.webp"], "WEBP")),
        ("sh0.webp", saved(small_scene().images["sh0.webp"], "PNG")),
    ],
    ids=["JSON", "WebP", "lossy WebP", "PNG"],
)
@EXAMPLES
@given(data=st.data())
def test_the_bytes_of_a_file(name, original, data):
    outcome(zip_bytes(FILES | {name: spliced(data, original, range(100))}))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
class TestBundleBytes:
    def assert_same_or_refused(self, bundle, damaged):
        if (values := outcome(damaged)) is not None:
            assert_same(values, sogstream.open(bundle).read())

    @EXAMPLES
    @given(data=st.data())
    def test_a_flipped_bit(self, compression, data):
        bundle = zip_bytes(FILES, compression=compression)
        damaged = bytearray(bundle)
        damaged[data.draw(st.sampled_from(range(len(bundle))))] ^= 1 << data.draw(st.integers(0, 7))
        self.assert_same_or_refused(bundle, damaged)

    @EXAMPLES
    @given(data=st.data())
    def test_a_damaged_directory(self, compression, data):
        bundle = zip_bytes(FILES, compression=compression)
        directory = range(bundle.index(b"PK\1\2"), len(bundle))
        self.assert_same_or_refused(bundle, spliced(data, bundle, directory))
