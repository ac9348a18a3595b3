"""How alike two scenes look. A scene is a Scene, or its arrays as `read` gives them."""

import numpy as np

import sogstream


def as_scene(scene):
    return scene if isinstance(scene, sogstream.Scene) else sogstream.from_arrays(scene)


def cameras(scene, distances=(1.0, 1.8, 3.5), each=3):
    """(eye, target) pairs around the scene, at these multiples of its radius."""
    means = as_scene(scene).read("means")["means"]
    centre = np.median(means, axis=0).astype(float)
    radius = np.quantile(np.linalg.norm(means - centre, axis=1), 0.9)
    found = []
    for number, distance in enumerate(np.repeat(distances, each)):
        turn, tilt = 2.4 * number + 0.5, 0.15 + 0.25 * (number % 3)
        away = np.array([np.cos(turn), -np.tan(tilt), np.sin(turn)]) * np.cos(tilt)
        found.append((tuple((centre + distance * radius * away).tolist()), tuple(centre.tolist())))
    return found


def pictures(scene, cameras, size=(384, 384)):
    """(cameras, height, width, 4), from 0 to 1: the colour over black, and the coverage."""
    scene = as_scene(scene)
    pixels = np.array([scene.render(*camera, size=size) for camera in cameras], np.float32) / 255
    pixels[..., :3] *= pixels[..., 3:]
    return pixels


def psnr(reference, other):
    """The mean of the pictures' figures in dB, each over the pixels that either picture covers.

    Pictures without a fourth channel cover where they are not black.
    """
    figures = []
    for first, second in zip(reference, other, strict=True):
        is_covered = np.maximum(first, second).max(axis=2) > 0.05
        errors = (first - second)[is_covered, :3]
        figures.append(-10 * np.log10(max(np.mean(errors**2), 1e-10)))
    return float(np.mean(figures))
