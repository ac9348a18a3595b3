"""A caller follows the work through `progress`, and cancels it by raising."""

from functools import partial

import pytest

import sogstream
from tests.support.surfaces import ground


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("progress") / "ground.ply"
    sogstream.from_arrays(ground(3000)).to_ply(path)
    return path


def cancel(error, fraction):
    raise error


@pytest.mark.parametrize("error", [TimeoutError("late"), MemoryError(), StopIteration()], ids=repr)
@pytest.mark.parametrize(
    "name", ["a.ply", "a.sog", "a.zarr", "a.parquet", "a.png", "a/meta.json", "a/lod-meta.json"]
)
def test_the_callers_exception_comes_out_as_it_is_and_leaves_nothing(source, name, error, tmp_path):
    with pytest.raises(type(error)) as caught:
        sogstream.convert(source, tmp_path / name, progress=partial(cancel, error))
    assert caught.value is error
    if name == "a.zarr":  # its chunks stay, for the same call to go on from
        with pytest.raises(sogstream.FormatError, match="unfinished"):
            sogstream.open(tmp_path / name)
    else:
        assert not list(tmp_path.iterdir())


def test_a_batch_is_cancelled_too(source, tmp_path):
    with pytest.raises(TimeoutError):
        sogstream.convert_many([source], tmp_path, progress=partial(cancel, TimeoutError()))


@pytest.mark.parametrize("step", [{"remove_floaters": True}, {"simplify": 0.5}], ids=str)
def test_slow_steps_report_before_the_writing_starts(source, step, tmp_path):
    before = []

    def record(fraction):
        if not list(tmp_path.iterdir()):
            before.append(fraction)

    sogstream.convert(source, tmp_path / "a.ply", progress=record, **step)
    assert len(before) >= 2 and before[-1] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "step",
    [
        lambda scene: 1 / 0,
        lambda scene: scene["missing"],
        lambda scene: scene.assign(a=scene.opacities.map_blocks(lambda _: 1 / 0, dtype="f4")),
    ],
)
def test_an_error_in_apply_gives_its_file_and_line(source, step, tmp_path):
    [outcome] = sogstream.convert_many([source], tmp_path, apply=step)
    assert f"{__file__}:{step.__code__.co_firstlineno} " in str(outcome.error)
