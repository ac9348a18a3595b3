"""The scenes of these tests, and how they are compared."""

import threading
from contextlib import contextmanager

import numpy as np

import sogstream
from tests.support import oracle
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_streamed

# Of one size and with the same names, so that a mixture of the two would read without an error.
FIRST = make_scene(60, seed=1)
SECOND = make_scene(60, seed=2, centre=(5, 0, 0))
# Its bundle is longer than the tail that `open` fetches.
LARGE = make_scene(4000, bands=1, seed=3)
# Each file of a remote store costs several requests, so most stores here hold two fields.
FIELDS = ["means", "opacities"]


def as_scene(synthetic, fields=FIELDS, chunks=30):
    return sogstream.open(synthetic.bundle_bytes(), chunks=chunks).select(fields)


def holds(scene, *parts):
    """Whether each field of a Scene is that of these synthetic scenes, one after the other."""
    expected = [oracle.decode(part) for part in parts]
    found = scene.read([name for name in scene.fields if name != "scene_id"])
    return len(scene) == sum(part.count for part in parts) and all(
        np.allclose(values, np.concatenate([part[name] for part in expected]), 1e-5, 1e-6)
        for name, values in found.items()
    )


def in_folder(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def failing_scene(folder):
    """A scene of two parts that opens, but whose last image cannot be read."""
    lod_meta = write_streamed(folder, [[SECOND, FIRST]])
    (folder / "0_1/sh0.webp").unlink()
    return sogstream.open(lod_meta).select(FIELDS)


@contextmanager
def held_back(folder, synthetic):
    """Yield a scene's URL and two events: it sets `asked`, and sends no image until `released`."""
    asked, released = threading.Event(), threading.Event()

    def hold(request):
        if request.path.endswith(".webp"):
            asked.set()
            released.wait(60)

    synthetic.write_folder(folder)
    with Server(folder, before=hold) as server:
        try:
            yield server.url("meta.json"), asked, released
        finally:
            released.set()


def errors_of(source, **options):
    findings = sogstream.validate(source, **options)
    return [finding.message for finding in findings if finding.severity == "error"]
