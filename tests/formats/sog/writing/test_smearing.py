"""SOG's 16-bit grid never smears a scene unasked."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

import sogstream
from tests.support.command import run
from tests.support.surfaces import ground

FAR = (500, 300, 100)


def joined(*scenes):
    return {name: np.concatenate([arrays[name] for arrays in scenes]) for name in scenes[0]}


def statue(count, at=(0, 0, 0), seed=0):
    arrays = ground(count, side=2, seed=seed)
    arrays["log_scales"] += np.log(0.01 * count**0.5, dtype=np.float32)  # about 0.01 wide
    return {**arrays, "means": arrays["means"] + np.float32(at)}


SMEARED = {
    "a far scene and a stray": lambda: joined(statue(3000, FAR), statue(1)),
    "faint splats": lambda: joined(
        {**statue(3000, FAR), "opacities": np.full(3000, 0.03)}, statue(1)
    ),
    "two objects": lambda: joined(statue(3000), statue(3000, FAR)),
    "a small far object": lambda: joined(statue(20_000), statue(200, FAR)),
    "three objects": lambda: joined(*(statue(1500, np.multiply(FAR, side)) for side in (-1, 0, 1))),
}


def errors(written, arrays):
    return cKDTree(arrays["means"]).query(written.read("means")["means"])[0]


@pytest.mark.parametrize("case", SMEARED)
def test_one_file_is_refused_with_the_remedies(case, tmp_path):
    with pytest.raises(sogstream.OptionError, match=r"expected error of 0\.0.*floaters.*streamed"):
        sogstream.from_arrays(SMEARED[case]()).to_sog(tmp_path / "a.sog")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("case", SMEARED)
def test_a_streamed_scene_stays_sharp(case, tmp_path):
    arrays = SMEARED[case]()
    sogstream.from_arrays(arrays).to_sog(tmp_path / "lod-meta.json", levels=3)
    written = sogstream.open(tmp_path)
    assert len(written) == len(arrays["means"])
    assert errors(written, arrays).max() < 0.002
    assert sogstream.validate(tmp_path, deep=True) == []
    assert len(list(tmp_path.glob("0_*"))) <= 3


@pytest.mark.parametrize(
    "arrays",
    [statue(3000, FAR), joined(statue(3000), statue(1, FAR))],
    ids=["far without a stray", "a far stray"],
)
def test_what_stays_sharp_is_written(arrays, tmp_path):
    sogstream.from_arrays(arrays).to_sog(tmp_path / "a.sog")
    assert np.median(errors(sogstream.open(tmp_path / "a.sog"), arrays)) < 0.0002


def test_a_caller_may_insist_and_copied_codes_are_never_refused(tmp_path):
    sogstream.from_arrays(SMEARED["two objects"]()).to_ply(tmp_path / "a.ply")
    assert "pass --allow-smear" in run("convert", tmp_path / "a.ply", tmp_path / "a.sog").stderr
    assert run("convert", tmp_path / "a.ply", tmp_path / "a.sog", "--allow-smear").returncode == 0
    half = sogstream.open(tmp_path / "a.sog")[::2]
    half.to_sog(tmp_path / "b.sog")
    np.testing.assert_array_equal(sogstream.open(tmp_path / "b.sog").means, half.means)


def test_sharp_files_that_lie_far_apart_are_not_joined_into_one(tmp_path):
    for name, at in ("near", (0, 0, 0)), ("far", FAR):
        sogstream.from_arrays(statue(3000, at)).to_sog(tmp_path / f"{name}.sog")
    with pytest.raises(sogstream.OptionError, match="smear"):
        sogstream.open_many(f"{tmp_path}/*.sog").to_sog(tmp_path / "both.sog")
