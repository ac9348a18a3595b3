"""What each fixture holds, and the options that splat-transform writes it with."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from procedural import Splats, random_splats

EXTRAS = {
    "crs": "EPSG:32633",
    "origin": [500123.25, 4649776.5, 212.125],
    "site": {"name": "Île d'essai", "surveyed": False, "permit": None},
}
COMMENTS = ("procedural test scene", "units: metres")
# The tool splits at medians and closes a part past 1,024 splats. Four equal clouds, each
# just past that at level 0, therefore get a part each.
STREAMED_COUNTS = (4 * 1031, 4 * 359, 4 * 101)
ENVIRONMENT_COUNT = 311


@dataclass(frozen=True)
class Recipe:
    path: str
    splats: Splats
    options: tuple[str, ...] = ()
    comments: tuple[str, ...] = ()
    extras: dict | None = None


def seeded(name: str) -> np.random.Generator:
    """A generator for each name, so that adding a fixture changes no other."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def cloud(name: str, count: int, bands: int) -> Splats:
    return random_splats(seeded(name), count, bands)


def with_extreme_opacities(splats: Splats) -> Splats:
    splats.opacities[5::97] = 0
    splats.opacities[7::89] = 1
    return splats


def version1_scenes() -> Iterator[tuple[str, Splats]]:
    for bands, count in enumerate((701, 613, 487, 419)):
        yield f"v1-sh{bands}", cloud(f"v1-sh{bands}", count, bands)


def single_scenes() -> Iterator[Recipe]:
    for path, version, bands, count in (
        ("v2-sh0.sog", 2, 0, 1237),
        ("v2-sh1/meta.json", 2, 1, 811),
        ("v2-sh2.sog", 2, 2, 593),
        ("v2-sh3.sog", 2, 3, 541),
        ("v3-sh0/meta.json", 3, 0, 1409),
        ("v3-sh1.sog", 3, 1, 877),
        ("v3-sh2/meta.json", 3, 2, 619),
        ("v3-sh3.sog", 3, 3, 743),
        ("v3-sh4.sog", 3, 4, 347),
    ):
        splats = with_extreme_opacities(cloud(path, count, bands))
        yield Recipe(path, splats, ("--sog-version", str(version)))

    flat = cloud("flat-axis", 331, 0)
    flat.means[:, 1] = 1.5
    yield Recipe("flat-axis.sog", flat)

    discs = cloud("2dgs", 409, 1)
    discs.log_scales = discs.log_scales[:, :2]
    yield Recipe("2dgs.sog", discs, comments=("SplatRenderMode: 2dgs",))

    yield Recipe(
        "antialiased.sog",
        cloud("antialiased", 383, 1),
        comments=("SplatRenderMode: mip", *COMMENTS),
        extras=EXTRAS,
    )

    yield blind_scene()

    dense = with_extreme_opacities(cloud("opacity-above-one", 457, 0))
    dense.opacities[::3] = np.linspace(1.01, 1.5625, len(dense.opacities[::3]))
    yield Recipe("opacity-above-one.sog", dense)


def blind_scene() -> Recipe:
    rng, count = seeded("blind"), 523

    def unsigned(bits: int) -> np.ndarray:
        values = rng.integers(0, 2**bits, count, dtype=np.uint32)
        values[:2] = 0, 2**bits - 1
        return values

    def spanning(low: float, high: float) -> np.ndarray:
        return rng.permutation(np.linspace(low, high, count))

    splats = random_splats(rng, count, bands=0)
    splats.blind = {
        "label": unsigned(8),
        "instance": unsigned(16),
        "confidence": spanning(0, 1),
        "segment": unsigned(24),
        "temperature": spanning(-20, 45),
        "source_id": unsigned(32),
        "depth": spanning(-8, 120),
        "weight": spanning(0, 1),
        "time": rng.normal(0, 1000, count),
        "height": spanning(-5, 250.5),
    }
    images = (
        "label:u8,instance:u16,confidence:unorm8",
        "segment:u24,temperature:unorm8[-20,45]",
        "source_id:u32",
        "depth:f16,weight:unorm16",
        "time:f32",
        "height:unorm16[-5,250.5]",
    )
    options = tuple(word for fields in images for word in ("--sog-blind", fields))
    return Recipe("blind.sog", splats, options)


def streamed_level(level: int) -> Splats:
    """Four clouds with gaps between them, each with its own `label`."""
    count = STREAMED_COUNTS[level]
    splats = cloud(f"streamed-lod{level}", count, bands=1)
    centres = np.array([(-20, 0, -14), (-20, 1, 14), (20, 2, -14), (20, 3, 14)])
    labels = np.arange(count, dtype=np.uint32) % len(centres)
    splats.means += centres[labels]
    splats.log_scales += 0.4 * level
    splats.blind = {"label": labels + 1}
    return splats


def streamed_environment() -> Splats:
    """A far shell of large splats around the levels."""
    splats = cloud("streamed-environment", ENVIRONMENT_COUNT, bands=1)
    directions = seeded("sky").normal(size=splats.means.shape)
    splats.means = 200 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    splats.log_scales += 5
    splats.blind = {"label": np.zeros(ENVIRONMENT_COUNT, np.uint32)}
    return splats
