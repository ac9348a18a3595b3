"""Where each scene of a batch goes."""

import posixpath
from collections.abc import Sequence
from urllib.parse import unquote

from sogstream.errors import OptionError
from sogstream.io.locating import Unreachable
from sogstream.io.location import Location, holds
from sogstream.scene.finding import DOCUMENT_NAMES
from sogstream.scene.listing import Found
from sogstream.sog.containers import BUNDLE_SUFFIXES, JSON_SUFFIXES

_SOURCE_SUFFIXES = (*BUNDLE_SUFFIXES, ".zarr", ".lcc2")


def paired(scenes: Sequence[Found], folder: Location, to: str) -> list[tuple[Found, str]]:
    """The scenes to convert, each with the path of its result in the folder."""
    if folder.is_local and any(folder.child(name).exists() for name in DOCUMENT_NAMES):
        raise OptionError(f"{folder.name} is a scene or a store; a batch needs a folder of its own")
    home, homes = folder.address, {}
    pairs = []
    for scene in scenes:
        # Many scenes share a folder, and finding an address may ask the disk.
        parent = scene.location.parent
        if (key := (id(parent.via), parent.path)) not in homes:
            homes[key] = parent.address
        address = f"{homes[key]}/{scene.location.base_name}"
        root = address.removesuffix(f"/{scene.path}")
        if scene.path is None or holds(home, root) or not holds(home, address):  # else a result
            pairs.append((scene, f"{_stem(scene)}.{to}", address))
    # On a rerun, a batch into its own folder also finds the results of its other scenes.
    results = {f"{home}/{path}" for _, path, address in pairs if f"{home}/{path}" != address}
    kept = [(scene, path) for scene, path, address in pairs if address not in results]
    _check_are_apart(kept)
    return kept


def _check_are_apart(pairs: Sequence[tuple[Found, str]]) -> None:
    taken: dict[str, Found] = {}
    for scene, path in pairs:
        if isinstance(scene.location.via, Unreachable):
            continue
        if (other := taken.setdefault(path.lower(), scene)) is not scene:  # some disks ignore case
            advice = "rename one" if scene.path else "keep their folders with -r (recursive=True)"
            raise OptionError(
                f"{other.location.name} and {scene.location.name} have one name, and would both be "
                f"written to {path}; {advice}, or convert them to different folders"
            )


def _stem(scene: Found) -> str:
    path = scene.path
    if path is None:
        name = scene.location.name.partition("::")[0].replace("\\", "/")
        path = posixpath.normpath(name if scene.location.via.listable else unquote(name))
        path = posixpath.dirname(path) if path.lower().endswith(JSON_SUFFIXES) else path
        path = posixpath.basename(path)
    path = "/".join(filter(None, path.split("/")))  # an object's key may have `//` in it
    stem, suffix = posixpath.splitext(path)
    return stem if suffix.lower() in _SOURCE_SUFFIXES else path
