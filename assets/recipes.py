"""What each fixture and each scene of the archive holds, and how splat-transform writes it."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from apartment import apartment
from island import island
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
    actions: tuple[str, ...] = ()  # what the tool does to the splats before it writes them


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


def archive_scenes() -> Iterator[Recipe]:
    """Scans as they come from trainers and scanners: in five formats, and not yet cleaned."""
    z_up, y_up, no_bands = ("-r", "90,0,0"), ("-r", "180,0,0"), ("-H", "0")
    whole = island()

    garden = as_trained("garden", thinned("garden", whole, 14_000))
    garden.means[[100, 2_000, 9_000]] = np.nan
    yield Recipe("park/garden.ply", garden, comments=("Vertical Axis: z",), actions=z_up)

    tree = as_trained("tree", thinned("tree", rows_of(whole, whole.means[:, 1] < -0.55), 10_000))
    yield Recipe("park/tree.spz", tree, actions=y_up)

    # The eastern scan has an origin, a heading and a unit of its own.
    astray = ("-s", "0.8", "-r", "0,0,35", "-t", "-4,2,0.4")
    for path, between, actions in (
        ("apartment/whole.sog", (-1, 9), ()),
        ("apartment/halves/west.compressed.ply", (-1, 5.2), ()),
        ("apartment/halves/east.splat", (3.2, 9), astray),
    ):
        scan = as_trained(path, apartment(seeded(path), *between))
        options = ("--sog-version", "2") if path.endswith(".sog") else ()
        yield Recipe(path, scan, options, actions=(*no_bands, *z_up, *actions))


def rows_of(splats: Splats, rows: np.ndarray) -> Splats:
    return Splats(**{name: one[rows] for name, one in vars(splats).items() if name != "blind"})


def thinned(name: str, splats: Splats, count: int) -> Splats:
    """Fewer splats in no order, enlarged to cover the same surfaces."""
    total = len(splats.means)
    fewer = rows_of(splats, seeded(name).permutation(total)[:count])
    fewer.log_scales += np.log(total / count) / 2
    return fewer


def as_trained(name: str, splats: Splats) -> Splats:
    """Add what training leaves behind: floaters in the air, and splats too faint to see."""
    rng, count = seeded(f"{name} flaws"), len(splats.means)
    extra = rng.choice(count, count // 25, replace=False)
    flawed = rows_of(splats, np.concatenate([np.arange(count), extra]))
    floaters, faint = np.split(np.arange(count, len(flawed.means)), [count // 100])
    low, high = splats.means.min(axis=0), splats.means.max(axis=0)
    places = rng.uniform(low - 0.8, high + 0.8, (10 * len(floaters), 3))
    in_the_air = (one for one in places if np.linalg.norm(splats.means - one, axis=1).min() > 0.55)
    flawed.means[floaters] = list(islice(in_the_air, len(floaters)))
    flawed.log_scales[floaters] = rng.normal(-4, 0.15, (len(floaters), 3))
    flawed.opacities[faint] = rng.uniform(0.002, 0.012, len(faint))
    return flawed
