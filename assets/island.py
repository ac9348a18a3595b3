"""The demo scene: a floating island with a blossoming tree, rocks and a pond. Here y is up."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from procedural import Splats, normalized
from surfaces import SUN, Surface, lit, to_splats

UP = np.array([0.0, 1.0, 0.0])
TREE_FOOT = np.array([-0.45, 0.3, -0.35])
CROWN_CENTRE = TREE_FOOT + np.array([0.15, 1.75, 0.0])
POND_CENTRE = np.array([0.65, 0.75])
WATER_LEVEL = 0.02
# x, z and radius.
ROCKS = (
    (1.45, -0.25, 0.36),
    (1.05, -0.1, 0.2),
    (1.62, 0.25, 0.16),
    (-1.35, 0.75, 0.22),
    (-1.08, 0.98, 0.12),
    (-0.12, 1.2, 0.11),
)


def island() -> Splats:
    rng = np.random.default_rng(7)
    rocks = [rock(rng, *place) for place in ROCKS]
    return to_splats([*meadow(rng), pond(), cliff(rng), *rocks, *tree(rng)])


def ripple(points: np.ndarray, frequency: float) -> np.ndarray:
    """Smooth noise, roughly from -1 to 1."""
    waves = np.random.default_rng(3).normal(size=(points.shape[1], 8))
    return np.sin(points @ waves * frequency + np.arange(8)).sum(axis=1) / 4


def blend(first: tuple, second: tuple, amount: np.ndarray) -> np.ndarray:
    return first + np.subtract(second, first) * np.clip(amount, 0, 1)[:, None]


def sunflower(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Radii and angles that cover the unit disc evenly."""
    index = np.arange(count) + 0.5
    return np.sqrt(index / count), index * np.pi * (3 - np.sqrt(5))


def outline(angles: np.ndarray) -> np.ndarray:
    radii = 2.1 + 0.12 * np.sin(3 * angles + 1) + 0.06 * np.sin(7 * angles)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def on_ground(xz: np.ndarray) -> np.ndarray:
    hill = 0.36 * np.exp(-((xz - TREE_FOOT[::2]) ** 2).sum(axis=1) / 1.1)
    hollow = 0.3 * np.exp(-((((xz - POND_CENTRE) ** 2).sum(axis=1) / 0.5) ** 2))
    return np.insert(xz, 1, 0.08 + hill - hollow + 0.03 * ripple(xz, 2.5), axis=1)


def sunlight(points: np.ndarray) -> np.ndarray:
    """How much sun passes the crown, which casts the dappled shadow of a ball."""
    distance = np.linalg.norm(np.cross(points - CROWN_CENTRE, SUN), axis=1)
    return np.clip((distance - 0.75 + 0.3 * ripple(points, 7)) / 0.5, 0.15, 1)


def meadow(rng: Generator) -> Iterator[Surface]:
    radii, angles = sunflower(15_000)
    xz = radii[:, None] * outline(angles)
    xz = xz[on_ground(xz)[:, 1] > WATER_LEVEL - 0.03]
    points = on_ground(xz)
    along_x, along_z = (on_ground(xz + step) - points for step in 0.01 * np.eye(2))
    normals = normalized(np.cross(along_z, along_x))
    grass = blend((0.25, 0.5, 0.22), (0.55, 0.7, 0.28), 0.5 + 0.5 * ripple(points, 3))
    colors = lit(
        blend((0.8, 0.72, 0.52), grass, points[:, 1] / 0.03 - 1), normals, sunlight(points)
    )
    yield Surface(points, normals, colors, 0.029, 0.023, along_x)

    dry = np.flatnonzero(points[:, 1] > WATER_LEVEL + 0.04)
    roots = rng.choice(dry, 9_000, replace=False)
    facing, lean = rng.normal(size=(2, len(roots), 3))
    blades = colors[roots] * rng.uniform(0.85, 1.25, (len(roots), 1))
    tips = points[roots] + 0.025 * UP
    yield Surface(tips, facing * (1, 0.2, 1), blades, 0.028, 0.005, UP + 0.25 * lean)

    beds = rng.choice(dry[ripple(points[dry], 4) > 0.3], 900, replace=False)
    petals = rng.choice([(1, 0.98, 0.92), (1, 0.85, 0.3), (1, 0.72, 0.8)], len(beds))
    facing, grain = rng.normal(size=(2, len(beds), 3))
    yield Surface(points[beds] + 0.07 * UP, UP + 0.6 * facing, petals, 0.012, 0.01, grain)


def pond() -> Surface:
    radii, angles = sunflower(4_500)
    xz = POND_CENTRE + 0.95 * radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    depth = WATER_LEVEL - on_ground(xz)[:, 1]
    xz, depth = xz[depth > 0], depth[depth > 0]
    rings = 0.03 * np.sin(38 * np.linalg.norm(xz - POND_CENTRE - 0.1, axis=1))
    colors = blend((0.55, 0.82, 0.8), (0.2, 0.5, 0.72), depth / 0.16) + rings[:, None]
    points = np.insert(xz, 1, WATER_LEVEL, axis=1)
    return Surface(points, UP, colors, 0.03, 0.018, np.array([1.0, 0, 0]), sheen=0.25)


def cliff(rng: Generator) -> Surface:
    def underside(radii: np.ndarray, angles: np.ndarray) -> np.ndarray:
        rim = on_ground(outline(angles))
        points = rim * radii[:, None] - np.outer(1.35 * (1 - radii) ** 0.8, UP)
        crags = 0.13 * ripple(points * (1, 0.4, 1), 4.5) + 0.04 * ripple(points, 11)
        return points * (1 + np.outer(crags * np.minimum(1, 8 * (1 - radii)), (1, 1, 1)))

    radii, angles = sunflower(17_000)
    points = underside(radii, angles)
    around = underside(radii, angles + 1e-3) - points
    normals = normalized(np.cross(underside(radii - 1e-3, angles) - points, -around))
    strata = 0.5 + 0.3 * np.sin(22 * points[:, 1] + 2 * ripple(points, 2))
    stone = blend((0.5, 0.38, 0.32), (0.82, 0.68, 0.52), rng.normal(strata, 0.08))
    colors = lit(
        blend((0.3, 0.48, 0.22), stone, 30 * (1 - radii) + ripple(points, 9) - 0.6), normals
    )
    return Surface(points, normals, colors, 0.038, 0.027, around)


def rock(rng: Generator, x: float, z: float, radius: float) -> Surface:
    radii, angles = sunflower(int(300 + 22_000 * radius**2))
    heights = 1 - 1.5 * radii**2
    girth = np.sqrt(1 - heights**2)
    directions = np.column_stack([girth * np.cos(angles), heights, girth * np.sin(angles)])
    # Each ray ends at the first of some random planes, which cuts facets.
    facets = normalized(rng.normal(size=(40, 3)))
    nearness = directions @ facets.T * rng.uniform(1, 1.3, len(facets))
    normals = normalized(facets[nearness.argmax(axis=1)] + 0.3 * directions)
    points = on_ground(np.array([[x, z]])) + radius * directions / nearness.max(axis=1)[:, None]
    stone = blend((0.5, 0.5, 0.53), (0.7, 0.68, 0.65), 0.5 + 0.5 * ripple(points, 16))
    colors = lit(stone, normals, 0.4 + 0.6 * sunlight(points))
    return Surface(points, normals, colors, 0.018, 0.013, rng.normal(size=points.shape))


def tree(
    rng: Generator,
    start: np.ndarray = TREE_FOOT,
    heading: np.ndarray = UP,
    depth: int = 0,
) -> Iterator[Surface]:
    length, radius = 0.85 * 0.76**depth, 0.13 * 0.58**depth
    bend = 0.16 * rng.normal(size=3)
    count = int(80 + 17_000 * length * radius)
    along = rng.uniform(size=(count, 1))
    tangents = normalized(heading + 2 * along * bend)
    normals = normalized(np.cross(tangents, rng.normal(size=(count, 3))))
    axis = start + length * along * (heading + along * bend)
    points = axis + radius * 0.58**along * normals
    bark = blend((0.24, 0.16, 0.14), (0.46, 0.33, 0.26), rng.uniform(size=count))
    yield Surface(points, normals, lit(bark, normals), 0.035, 0.005 + 0.06 * radius, tangents)

    end = start + length * (heading + bend)
    if depth >= 2:
        yield blossom(rng, end)
    if depth < 3:
        forks = 4 if depth == 0 else 3
        side = normalized(np.cross(heading, rng.normal(size=3)))
        for angle in np.arange(forks) * 2 * np.pi / forks:
            outward = np.cos(angle) * side + np.sin(angle) * np.cross(heading, side)
            yield from tree(rng, end, normalized(heading + 0.85 * outward + 0.1 * UP), depth + 1)


def blossom(rng: Generator, centre: np.ndarray) -> Surface:
    tufts = rng.normal(0, (0.14, 0.08, 0.14), (14, 3))
    outward, tilt, grain = normalized(rng.normal(size=(3, 620, 3)))
    offsets = rng.choice(tufts, len(outward)) + outward * rng.uniform(0.04, 0.11, (len(outward), 1))
    points = centre + offsets
    shape = normalized(0.6 * outward + normalized(offsets) + normalized(points - CROWN_CENTRE))
    paleness = rng.normal(0.5 + 0.4 * shape @ SUN, 0.16)
    colors = blend((0.8, 0.4, 0.56), (1.0, 0.9, 0.92), paleness)
    return Surface(points, outward + 0.7 * tilt, colors, 0.018, 0.012, grain, opacity=0.85)
