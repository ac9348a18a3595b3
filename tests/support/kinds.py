"""One Scene of every kind, each with what the oracle says it holds."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import sogstream
from tests.support import oracle
from tests.support.synthetic import make_scene, write_streamed

KINDS = ("bundle", "streamed", "many", "selection", "float store", "packed store")
CHUNKS = 100
LABEL = [[("label", "u16"), ("confidence", "unorm8")]]
STORED = ("means", "quats", "log_scales", "opacities", "sh0", "shN")


class Case(NamedTuple):
    scene: sogstream.Scene
    expected: dict
    source: Path | None = None  # if `open` gives this scene


def make_parts():
    """Side by side along x, and unlike in all that parts may differ in."""
    return [
        make_scene(230, version=3, bands=2, seed=1, blind=LABEL, centre=(0, 0, 0)),
        make_scene(1, version=2, bands=1, seed=2, centre=(3, 0, 0), palette=7),
        make_scene(101, version=1, bands=0, seed=3, centre=(6, 0, 0)),
        make_scene(170, version=2, bands=2, seed=4, centre=(9, 0, 0), palette=300),
    ]


def joined(parts, *, numbered=False):
    """The oracle's fields end to end, with zeros for what a part lacks."""
    decoded = [oracle.decode(part) for part in parts]
    names = dict.fromkeys([*STORED, *(name for fields in decoded for name in fields)])
    result = {}
    for name in names:
        if present := [fields[name] for fields in decoded if name in fields]:
            row = max(values.shape[1:] for values in present)
            padded = [np.zeros((part.count, *row), present[0].dtype) for part in parts]
            for target, fields in zip(padded, decoded, strict=True):
                if name in fields:
                    target[tuple(map(slice, fields[name].shape))] = fields[name]
            result[name] = np.concatenate(padded)
    if numbered:
        counts = [part.count for part in parts]
        result["scene_id"] = np.arange(len(parts), dtype=np.uint32).repeat(counts)
    return result


def rows_of(fields, rows):
    return {name: values[rows] for name, values in fields.items()}


def columns_of(fields):
    """The columns of a table, under the names that the manual gives."""
    named = {
        "means": "xyz",
        "quats": [f"quat_{axis}" for axis in "wxyz"],
        "log_scales": [f"log_scale_{axis}" for axis in "xyz"],
        "scales": [f"scale_{axis}" for axis in "xyz"],
        "opacities": ["opacity"],
        "opacity_logits": ["opacity_logit"],
        "sh0": [f"sh0_{channel}" for channel in "rgb"],
        "colors": [f"color_{channel}" for channel in "rgb"],
        "shN": [f"shN_{index}_{channel}" for index in range(24) for channel in "rgb"],
        "covariances": [f"cov_{row}{column}" for row in "xyz" for column in "xyz"],
    }
    columns = {}
    for name, values in fields.items():
        flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
        columns.update(zip(named.get(name, [name]), flat.T, strict=False))
    return columns


def make_cases(folder):
    parts = make_parts()
    paths = [part.write_bundle(folder / f"{index}.sog") for index, part in enumerate(parts)]
    index = write_streamed(folder / "streamed", [parts, parts[2:]])
    many, everything = sogstream.open_many(paths, chunks=CHUNKS), joined(parts, numbered=True)
    mask = np.arange(len(many)) % 3 != 1
    many.to_zarr(folder / "float.zarr")
    many.to_zarr(folder / "packed.zarr", packed=True)

    def opened(source, expected):
        return Case(sogstream.open(source, chunks=CHUNKS), expected, source)

    return {
        "bundle": opened(paths[0], joined(parts[:1])),
        "streamed": opened(index, joined(parts)),
        "many": Case(many, everything),
        "selection": Case(many[mask][-5:3:-1], rows_of(rows_of(everything, mask), np.s_[-5:3:-1])),
        "float store": opened(folder / "float.zarr", everything),
        "packed store": opened(folder / "packed.zarr", everything),
    }
