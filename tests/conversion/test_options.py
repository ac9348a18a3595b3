"""Options that reach a conversion in less usual forms."""

import dask
import pytest
from zarr.storage import FsspecStore

import sogstream
from tests.support import command
from tests.support.assets import FIXTURES, SINGLE
from tests.support.reference import assert_same


def test_a_batchs_fields_may_be_a_generator(tmp_path):
    fields = (name for name in ["means", "opacities"])
    outcomes = sogstream.convert_many(FIXTURES / "v2-*.sog", tmp_path, fields=fields)
    written = [sogstream.open(outcome.destination).fields for outcome in outcomes]
    assert written == [("means", "opacities")] * 3


@pytest.mark.parametrize(
    ("name", "to", "said"), [("a.ply", "zarr", r"\.zarr"), ("a", "csv", "csv")]
)
def test_a_format_must_exist_and_agree_with_the_suffix(tmp_path, name, to, said):
    with pytest.raises(sogstream.OptionError, match=said):
        sogstream.convert(SINGLE["v2-sh0"], tmp_path / name, to=to)
    assert not list(tmp_path.iterdir())


def test_progress_under_the_synchronous_scheduler(tmp_path):
    seen = []
    with dask.config.set(scheduler="synchronous"):
        sogstream.open(SINGLE["v2-sh0"]).to_zarr(tmp_path / "a.zarr", progress=seen.append)
    assert 0 < seen[0] < seen[-1] == 1


def test_a_cached_filesystem_is_not_taken_for_the_disk(tmp_path):
    scene, url = sogstream.open(SINGLE["v2-sh0"]), f"memory://{tmp_path}/a.zarr"
    scene.to_zarr(FsspecStore.from_url(f"filecache::{url}"))
    assert not (tmp_path / "a.zarr").exists()
    assert_same(sogstream.open(url).read(), scene.read())


def test_limits_on_the_command_line():
    results = [
        command.run("info", SINGLE["v2-sh0"], "--limits", limits)
        for limits in ('{"splats": 2e3}', '{"splats": 1e3}', '{"spots": 1}')
    ]
    assert [result.returncode for result in results] == [0, 1, 2]
    assert "over the limit of 1,000" in results[1].stderr


def test_stores_with_no_field_in_common_are_not_joined(tmp_path):
    for name in ("means", "quats"):
        sogstream.convert(SINGLE["v2-sh0"], tmp_path / f"{name}.zarr", fields=name)
    with pytest.raises(sogstream.FormatError, match="no field in common"):
        sogstream.open_many(tmp_path / "*.zarr")
