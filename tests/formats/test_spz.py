"""SPZ, versions 1 to 4."""

import gzip
import struct

import numpy as np
import pytest

import sogstream
from sogstream.ops.harmonics import basis
from tests.formats.sog.test_refusals import assert_refused
from tests.support.splat_files import assert_close, spz_extension, spz_file, spz_frame

FRAMES = "LDB RDB LUB RUB LDF RDF LUF RUF LFD RFD LFU RFU LBD RBD LBU RBU".split()  # noqa: SIM905
IN_PLY = {"R": (1, 0, 0), "L": (-1, 0, 0), "D": (0, 1, 0), "U": (0, -1, 0)}
IN_PLY |= {"F": (0, 0, 1), "B": (0, 0, -1)}


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize(("version", "bands"), [(1, 1), (2, 0), (2, 3), (3, 2), (4, 0), (4, 4)])
def test_values(version, bands, gzipped):
    data, fields = spz_file(500, bands, version=version, gzipped=gzipped)
    scene = sogstream.open(data)
    assert (scene.info.format, scene.info.sh_bands, scene.info.model) == ("spz", bands, "default")
    assert_close(scene.read(), fields)


@pytest.mark.parametrize("bits", [0, 8, 21])
def test_fractional_bits_and_antialiasing(bits):
    data, fields = spz_file(9, bits=bits, flags=1)
    assert sogstream.open(data).info.model == "antialiased"
    assert_close(sogstream.open(data).read(), fields)


@pytest.mark.parametrize("frame", FRAMES)
def test_a_stated_frame_becomes_a_ply_files(frame):
    """Each splat keeps its shape, and its colour as seen from any of its sides."""
    number = FRAMES.index(frame) + 1
    extensions = spz_extension(0xADBE0002, bytes(12)) + spz_frame(number) + spz_extension(7, b"?")
    data, stored = spz_file(30, 4, version=3 + number % 2, extensions=extensions)
    scene, axes = sogstream.open(data), np.transpose([IN_PLY[letter] for letter in frame])
    found = scene.read([*scene.fields, "covariances"])
    shapes = sogstream.from_arrays(stored).read("covariances")["covariances"]
    np.testing.assert_array_equal(found["means"], stored["means"] @ axes.T)
    np.testing.assert_allclose(found["covariances"], axes @ shapes @ axes.T, 1e-4, 1e-9)
    sides = np.random.default_rng(0).normal(size=(40, 3))
    sides /= np.linalg.norm(sides, axis=1, keepdims=True)
    seen = basis(sides @ axes.T, 4) @ found["shN"]
    np.testing.assert_allclose(seen, basis(sides, 4) @ stored["shN"], atol=1e-5)


def test_y_up_only_changes_signs():
    data, stored = spz_file(30, 3, extensions=spz_frame(4))
    signs = np.array([int(f"{sign}1") for sign in "--+-++-+-+--+-+"], "f4")[:, None]
    found = sogstream.open(data).read()
    np.testing.assert_array_equal(found["shN"], stored["shN"] * signs)
    np.testing.assert_allclose(found["quats"], stored["quats"] * (1, 1, -1, -1), atol=1e-7)


def test_validate_tells_how_to_turn_a_file_that_states_no_frame():
    [note] = sogstream.validate(spz_file(5)[0])
    assert note.severity == "note" and "rotate=(180, 0, 0)" in note.message


@pytest.mark.parametrize("version", [3, 4])
def test_validate_names_the_extensions_that_are_skipped(version):
    extensions = spz_extension(0xADBE0002, bytes(12)) + spz_frame(4) + spz_extension(7, b"?")
    _, note = sogstream.validate(spz_file(5, version=version, extensions=extensions)[0])
    assert note.severity == "note" and "['0xADBE0002', '0x00000007'] are skipped" in note.message


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


PLAIN, FOUR = spz_file(200, gzipped=False)[0], spz_file(200, version=4)[0]
GZIPPED = gzip.compress(PLAIN)
REFUSED = {
    "version is 5": patched(PLAIN, 4, b"\5"),
    "5 bands": patched(PLAIN, 12, b"\5"),
    "level-of-detail tree": patched(PLAIN, 14, b"\x80"),
    "frame 17": spz_file(3, extensions=spz_frame(17))[0],
    "truncated.*extension": spz_file(3, extensions=spz_frame(4)[:-1])[0],
    "truncated.*gzip": GZIPPED[:-20],
    f"truncated.*{len(PLAIN) - 1:,} bytes.*{len(PLAIN):,}": gzip.compress(PLAIN[:-1]),
    f"truncated.*{len(FOUR) - 1:,} bytes.*{len(FOUR):,}": FOUR[:-1],
    "too few splats": gzip.compress(patched(PLAIN, 8, b"\x64")),
    "too few splats or bands": patched(spz_file(7, 2, gzipped=False)[0], 12, b"\1"),
    "truncated.*10 bytes": FOUR[:10],
    "damaged gzip.*CRC": patched(GZIPPED, len(GZIPPED) - 8, b"1234"),
    "5 streams; expected 6": patched(FOUR, 15, b"\5"),
    "stream 0 states 7 bytes": patched(FOUR, 40, struct.pack("<Q", 7)),
    "zstd stream does not inflate": patched(FOUR, 128, b"1234"),
}


@pytest.mark.parametrize("said", REFUSED)
def test_refusals(said):
    assert_refused(REFUSED[said], said)
