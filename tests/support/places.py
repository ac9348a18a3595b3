"""Made-up rooms, sites and objects. They are in metres, with z up and the floor at z = 0.

A shape is a list of faces, each a pair of points and their normals. `splats` makes a scene's arrays
of it. Colours and sizes are random, so that only the shape shows which way is up.
"""

import numpy as np

import sogstream

AXES = {
    sign + name: np.eye(3)[index] * (-1 if sign else 1)
    for index, name in enumerate("xyz")
    for sign in ("", "-")
}


def turn(axis, degrees):
    """The matrix of a rotation about an axis."""
    cross, angle = np.cross(np.eye(3), axis / np.linalg.norm(axis)), np.radians(degrees)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def turn_between(start, end):
    """The matrix that takes one of the `AXES` to another."""
    axis = np.cross(start, end)
    return turn(axis if axis.any() else np.roll(start, 1), np.degrees(np.arccos(start @ end)))


def degrees_between(first, second):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second))


def splats(shape, count=20_000, *, flat=True, seed=0, **options):
    """About `count` splats on a shape's surface, which lie in that surface if they are `flat`."""
    area = sum(len(points) for points, _ in shape(np.random.default_rng(seed), 10, **options)) / 10
    rng = np.random.default_rng(seed)
    faces = shape(rng, count / area, **options)
    points, normals = map(np.concatenate, zip(*faces, strict=True))
    colours = np.concatenate([np.tile(rng.normal(0, 0.5, 3), (len(face), 1)) for face, _ in faces])
    size, count = 0.7 * (area / count) ** 0.5, len(points)
    x, y, z = np.where(normals[:, 2:] < 0, -normals, normals).T
    quats = np.stack([1 + z, -y, x, 0 * z], axis=1)
    arrays = {
        "means": points + rng.normal(0, size / 20, (count, 3)),
        "quats": quats / np.linalg.norm(quats, axis=1, keepdims=True),
        "log_scales": rng.normal(np.log(size), 0.2, (count, 1)) - [0, 0, 3 * flat],
        "opacities": rng.uniform(0.6, 1, count),
        "sh0": colours + rng.normal(0, 0.2, (count, 3)),
    }
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def rectangle(rng, density, corner, first, second):
    normal = np.cross(first, second)
    area = np.linalg.norm(normal)
    shares = rng.spawn(1)[0].random((round(density * area), 2))  # `rng` then ignores the density
    return corner + shares @ np.array([first, second]), np.tile(normal / area, (len(shares), 1))


def box(rng, density, corner, size):
    """Four sides and then a top."""
    x, y, z = np.diag(size)
    faces = (0, x, z), (y, x, z), (0, y, z), (x, y, z), (z, x, y)
    return [rectangle(rng, density, np.add(corner, start), *edges) for start, *edges in faces]


def ball(rng, density, centre=(0, 0, 0), radius=1):
    normals = rng.spawn(1)[0].normal(size=(round(density * 4 * np.pi * radius**2), 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return [(centre + radius * normals, normals)]


def cloud(rng, density):
    [(points, normals)] = ball(rng, density)
    return [(rng.normal(size=points.shape), normals)]


def yard(rng, density, width=6, depth=5):
    """A floor with boxes on it."""
    faces = [rectangle(rng, density, (0, 0, 0), (width, 0, 0), (0, depth, 0))]
    for _ in range(5):
        size = rng.uniform(0.4, (1.5, 1.5, 1.1))
        faces += box(rng, density, (*rng.uniform(0, (width, depth) - size[:2]), 0), size)
    return faces


def room(rng, density, *, ceiling=True):
    """Boxes, a table and a cupboard, within four walls."""
    width, depth, height = rng.uniform((4, 3, 2.4), (9, 7, 3.2))
    return [
        *yard(rng, density, width, depth),
        rectangle(rng, density, (1, 1, 0.75), (1.6, 0, 0), (0, 0.9, 0)),
        *box(rng, density, (0, 0.5, 0), (0.5, 1.2, 1.9)),
        *box(rng, density, (0, 0, 0), (width, depth, height))[: 4 + ceiling],
    ]


def town(rng, density, hills=0):
    """Buildings on a ground that rises and falls by `hills`."""
    points, normals = rectangle(rng, density, (0, 0, 0), (80, 0, 0), (0, 80, 0))
    points[:, 2] = hills * np.sin(points[:, 0] / 9) * np.cos(points[:, 1] / 13)
    faces = [(points, normals)]
    for _ in range(9):
        faces += box(rng, density, (*rng.uniform(0, 65, 2), -hills), rng.uniform(6, (15, 15, 20)))
    return faces


def street(rng, density, slope=6, *, houses=True):
    """It climbs along x by `slope` degrees, between houses, or else between walls and trees."""
    rise = np.tan(np.radians(slope))
    faces = [rectangle(rng, density, (0, -7, 0), (60, 0, 60 * rise), (0, 14, 0))]
    for x in range(0, 60, 12):
        for side in -1, 1:
            corner, height = (x, 10 * side - 3, x * rise), rng.uniform(6, 12)
            if houses:
                faces += box(rng, density, corner, (10, 6, height))
            else:
                edges = (12, 0, 12 * rise), (0, 0, 6)
                faces += [rectangle(rng, density, (x, 7 * side, x * rise), *edges)]
                faces += box(rng, density, (x, 4 * side, x * rise), (0.3, 0.3, 4))
                faces += ball(rng, density, (x, 4 * side, x * rise + 5), 1.2)
    return faces


def snowman(rng, density):
    """A statue without a floor."""
    balls = (0.5, 0.5), (1.25, 0.35), (1.75, 0.2)
    return [face for z, radius in balls for face in ball(rng, density, (0, 0, z), radius)]


def dome(rng, density):
    [(points, normals)] = ball(rng, density, radius=30)
    return [(points[points[:, 2] > 0], normals[points[:, 2] > 0])]


# For each axis that may point up, the matrix that turns it to -y.
UPRIGHTING = {
    up: turn(np.eye(3)[axis], degrees).round()
    for up, axis, degrees in [
        ("-y", 0, 0),
        ("z", 0, 90),
        ("y", 0, 180),
        ("-z", 0, -90),
        ("x", 2, -90),
        ("-x", 2, 90),
    ]
}


def places_of(scene):
    """East, north and height of each centre, as the manual defines them."""
    x, y, z = UPRIGHTING[scene.info.up or "-y"] @ scene.read("means")["means"].T
    return np.column_stack([x, z, -y]) + (scene.info.origin or 0)


def floor_of(scene, up):
    """The floor that `straighten` finds, as `normal @ x == height`, or None if it refuses."""
    try:
        level = scene.with_info(up=up).straighten()
    except sogstream.OptionError:
        return None
    before, after = (
        each.read("means", slice(2000))["means"].astype(float) for each in (scene, level)
    )
    before, after = (means[np.isfinite(before).all(axis=1)] for means in (before, after))
    *normal, shift = np.linalg.lstsq(
        np.column_stack([before, np.ones(len(before))]), after @ AXES[up]
    )[0]
    return np.array(normal) / np.linalg.norm(normal), -shift
