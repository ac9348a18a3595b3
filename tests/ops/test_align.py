"""`align` undoes a known motion between two scans, and refuses what has no single answer."""

import numpy as np
import pytest

import sogstream
from tests.support.centres import scene_at
from tests.support.command import run
from tests.support.places import AXES, box, cloud, places_of, rectangle, room, splats, town, turn
from tests.support.synthetic import write_streamed

HERE = {"origin": (500_000, 5e6, 30), "up": "z"}


def scan(shape, seed=0, count=24_000):
    return sogstream.from_arrays(splats(shape, count, seed=seed)).with_info(up="z")


def halves(scene):
    """Two scans with no splat in common, which share 70% of their surface."""
    x = scene.read("means")["means"][:, 0]
    (low, high), is_even = np.quantile(x, [0.23, 0.77]), np.arange(len(x)) % 2 == 0
    return scene[is_even & (x < high)], scene[~is_even & (x > low)]


def astray(scene, heading=130, scale=1):
    rotation = turn(AXES["x"], 3) @ turn(AXES["z"], heading)
    return scene.transform(rotation, scale, scale * np.array([40, -25, 9]))


def miss(scene, truth):
    return np.linalg.norm(scene.means.compute() - truth.means.compute(), axis=1).max()


@pytest.fixture(scope="module")
def rooms():
    return halves(scan(room))


@pytest.mark.parametrize(("heading", "unit"), [(20, 1), (181, 1000), (275, 0.001)])
def test_any_heading_shift_and_unit(rooms, heading, unit):
    west, east = (half.transform(scale=unit) for half in rooms)
    moved = astray(rooms[0], heading, unit)
    found = moved.align(east)
    assert miss(moved.transform(found.matrix), west) < 0.01 * unit
    assert 0.65 < found.overlap < 0.85 and 0.003 < found.error / unit < 0.05


def test_a_sky_floaters_and_invalid_splats_do_not_count(rooms):
    def untidy(scene, seed):
        rng = np.random.default_rng(seed)
        sky = rng.normal(size=(2000, 3))
        sky *= 300 / np.linalg.norm(sky, axis=1, keepdims=True)
        means = [scene.means.compute(), sky, rng.uniform(-1, 8, (300, 3)), [[np.nan, 0, 0]]]
        return sogstream.from_arrays({"means": np.float32(np.vstack(means))}).with_info(up="z")

    matrix = astray(untidy(rooms[0], 0)).align(untidy(rooms[1], 1)).matrix
    assert miss(astray(rooms[0]).transform(matrix), rooms[0]) < 0.01


def test_a_small_scan_and_a_large_one():
    site = scan(town, count=120_000)
    part, whole = site[::2].crop((0, 0, -9), (45, 45, 99)), site[1::2]
    moved = astray(part)
    assert miss(moved.transform(moved.align(whole).matrix), part) < 0.05
    assert miss(moved.transform(np.linalg.inv(whole.align(moved).matrix)), part) < 0.05


@pytest.mark.parametrize("layout", [0, 1])
def test_a_yard_with_a_new_pile(layout):
    def yard(seed, count):
        rng = np.random.default_rng(layout)
        piles = [(10 + 13 * n, *rng.uniform((10, 4, 2), (30, 6, 3))) for n in range(4)]
        x, y = np.random.default_rng(seed).uniform(0, (60, 40), (30_000, 2)).T
        piles = [*piles, (30, 33, 6, 3)][:count]
        z = sum(top * (1 - np.hypot(x - a, y - b) / r).clip(0) for a, b, r, top in piles)
        return sogstream.from_arrays({"means": np.float32([x, y, z]).T}).with_info(up="z")

    moved = astray(later := yard(1, 5))
    assert miss(moved.transform(moved.align(yard(2, 4)).matrix), later) < 0.05


def test_scale(rooms):
    moved = astray(rooms[0], scale=37)
    assert miss(moved.transform(moved.align(rooms[1], scale=True).matrix), rooms[0]) < 0.01
    with pytest.raises(sogstream.OptionError, match="too little"):
        moved.align(rooms[1])


def test_other_ups_with_and_without_places(rooms):
    west, east = rooms
    moved = astray(west).upright().with_info(up=None)
    assert miss(moved.transform(moved.align(east).matrix), west) < 0.01
    moved = moved.with_info(up="-y", origin=(500_100, 5e6, 0))
    fitted = moved.transform(moved.align(east.with_info(**HERE)).matrix)
    np.testing.assert_allclose(places_of(fitted), places_of(west.with_info(**HERE)), 0, 0.01)
    with pytest.raises(sogstream.FormatError, match="no place"):
        moved.align(east)


def floor(rng, density):
    return [rectangle(rng, density, (0, 0, 0), (8, 0, 0), (0, 6, 0))]


def corridor(rng, density):
    return [box(rng, density, (0, 0, 0), (20, 2, 2.5))[face] for face in (0, 1, 4)]


def bare_room(rng, density):
    return floor(rng, density) + box(rng, density, (0, 0, 0), (8, 6, 2.5))


@pytest.mark.parametrize(
    ("shape", "reason"),
    [(floor, "slide|too little"), (corridor, "slide"), (bare_room, "two ways"), (cloud, "")],
)
def test_a_shape_without_one_answer_is_refused(shape, reason):
    first, second = halves(scan(shape))
    with pytest.raises(sogstream.OptionError, match=f"cannot align.*({reason})"):
        astray(first).align(second)


def test_unrelated_and_tiny_scenes_are_refused(rooms):
    with pytest.raises(sogstream.OptionError, match="too little"):
        rooms[0].align(scan(room, seed=5))
    with pytest.raises(sogstream.OptionError, match="too few splats"):
        rooms[0].align(rooms[1][:0])


def test_a_start_chooses_between_two_answers_but_does_not_stop_a_slide():
    whole = scan(bare_room)
    start = np.eye(4)
    start[:3] = np.column_stack([turn(AXES["z"], 2), (0.2, -0.1, 0.1)]).round(3)
    assert miss(whole.transform(whole[::2].align(whole[1::2], start=start).matrix), whole) < 0.01
    with pytest.raises(sogstream.OptionError, match="slide"):
        scan(floor).align(scan(floor, seed=1), start=start)
    with pytest.raises(sogstream.OptionError, match="4 x 4"):
        whole.align(whole, start=np.eye(3))


@pytest.fixture
def files(rooms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    astray(rooms[0]).upright().save("west.ply")
    rooms[1].with_info(**HERE).save("east.ply")


def test_the_command_takes_the_place_of_the_other(rooms, files):
    result = run("convert", "west.ply", "fitted.ply", "--align", "east.ply")
    assert "error 0.0" in result.stdout and "overlap 7" in result.stdout
    fitted = sogstream.open("fitted.ply")
    assert miss(fitted, rooms[0]) < 0.01
    assert (fitted.info.up, fitted.info.origin) == (HERE["up"], HERE["origin"])
    with pytest.raises(sogstream.DestinationError, match="source"):
        sogstream.convert("west.ply", "east.ply", align="east.ply", overwrite=True)


def test_a_batch_remembers_and_protects_the_other(rooms, files):
    def batch(other):
        [outcome] = sogstream.convert_many(
            ["west.ply"], "out", to="ply", align=other, overwrite=True
        )
        return outcome

    assert [batch("east.ply").status for _ in range(2)] == ["written", "skipped"]
    assert "overlap" in batch(rooms[1]).notes[0]
    assert "a source of this batch" in str(batch("out/west.ply").error)


def test_the_sky_of_a_streamed_scene_follows(rooms, tmp_path):
    west, east = (half.upright() for half in rooms)
    sky = scene_at(np.random.default_rng(0).normal(0, 50, (100, 3)))
    source = write_streamed(tmp_path / "a", [[scene_at(west.means.compute())]], environment=sky)
    result = tmp_path / "b/lod-meta.json"
    sogstream.convert(source, result, align=east.transform(translation=(1, 3, 2)))
    before, after = (sogstream.open(name, lod="environment").means for name in (source, result))
    np.testing.assert_allclose((after.mean(0) - before.mean(0)).compute(), (1, 3, 2), atol=0.05)
