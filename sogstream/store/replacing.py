"""Replacing a store. The new one is finished in a staging folder, and only then takes over."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace

import msgspec

from sogstream.errors import DestinationError, SogError
from sogstream.io.background import gather
from sogstream.io.folders import SCRATCH, taken_over
from sogstream.io.locating import locate_destination
from sogstream.io.location import Location, holds
from sogstream.io.locks import is_fixed
from sogstream.io.writing import aside, copy_permissions, make_folder, move, prune, remove, write
from sogstream.store import destination
from sogstream.store.destination import MARKER, Marker, Survey, survey
from sogstream.store.filling import Filling
from sogstream.store.metadata import ROOT


def replace_store(old: Survey, filling: Filling) -> None:
    if not (folder := old.folder).via.keeps_scratch:
        return _replace_from_this_machine(old, filling)
    # Without a lock, each request needs a folder of its own.
    staging = _beside(folder, "new") or folder.child(f"{SCRATCH}/new-{filling.marker.request}")
    if folder.is_local:
        make_folder(staging)
        staging.writing(lambda _: copy_permissions(folder.path, staging.path))
    try:
        filling.fill(survey(staging, filling.paths))
        now = survey(folder, filling.paths)
        now.refuse_foreign()
        if _swapped(staging, now):
            return
        # A marker that has appeared meanwhile is a rival's, and is not taken over.
        marker = _claim(replace(now, marker=now.marker if old.marker else None), staging, filling)
    except Exception:
        with suppress(SogError):
            # Once an earlier run has removed the old root, these files are all that there is.
            if old.finished and not _is_a_rivals(staging, filling):
                destination.discard(staging, list(staging.files()))
                prune(folder, [f"{SCRATCH}/"])
        raise
    try:
        _move_in(staging, now, marker, filling.keys())
    except DestinationError as error:
        raise DestinationError(
            f"{error}; the rest of the new store is in {staging.name}, "
            "and the same call finishes it"
        ) from None


def undo_half_a_swap(folder: Location) -> None:
    """A writer that was killed between its two renames left the old store under a hidden name."""
    old, new = _beside(folder, "old"), aside(folder, "new")
    if old and [os.path.lexists(one.path) for one in (old, folder, new)] == [True, False, True]:
        folder.writing(lambda _: os.rename(old.path, folder.path))


def tidy(folder: Location) -> None:
    """Remove all that is no part of the finished store, an abandoned overwrite included."""
    for hidden in filter(None, (_beside(folder, "new"), _beside(folder, "old"))):
        shutil.rmtree(hidden.path, ignore_errors=True)
        if os.path.exists(hidden.path):
            warnings.warn(f"{hidden.name} is left over and cannot be removed", stacklevel=1)
    if folder.via.keeps_scratch:
        destination.discard(folder, [f"{SCRATCH}/{key}" for key in folder.child(SCRATCH).files()])


def _replace_from_this_machine(old: Survey, filling: Filling) -> None:
    """Icechunk has no room for a staging folder, and a user's arrays may still have to read it."""

    def copy(key: str) -> None:
        write(old.folder.child(key), [staging.child(key).read(sys.maxsize).data])

    with tempfile.TemporaryDirectory(prefix="sogstream-") as path:
        filling.fill(survey(staging := locate_destination(path, None)))
        destination.clear(old.folder, list(old.ours))
        keys = filling.keys() - {ROOT}
        nodes = {key for key in keys if key.endswith(f"/{ROOT}")}
        for step in nodes, keys - nodes, {ROOT}:  # an array before its chunks
            gather(copy, step, remote=old.folder.remote)


def _beside(folder: Location, purpose: str) -> Location | None:
    """On a disk, hidden folders are beside the store, so that copies of that stay clean."""
    return aside(folder, purpose) if folder.is_local and not is_fixed(folder) else None


def _swapped(staging: Location, found: Survey) -> bool:
    """Whether two renames could do it. A bind mount, for one, cannot be renamed."""
    folder = found.folder
    if (old := _beside(folder, "old")) is None:
        return False
    is_current = holds(folder.address, locate_destination(os.curdir, None).address)
    if is_current or set(folder.files()) != set(found.ours):  # these would go with the old folder
        return False
    shutil.rmtree(old.path, ignore_errors=True)
    try:
        with suppress(OSError):
            os.rename(folder.path, old.path)
            os.rename(staging.path, folder.path)
            return True
        return False
    finally:
        undo_half_a_swap(folder)


def _claim(now: Survey, staging: Location, filling: Filling) -> Marker:
    arrays = {
        path for one in (filling.marker, now.finished, now.marker) if one for path in one.arrays
    }
    marker = msgspec.structs.replace(filling.marker, arrays=sorted(arrays), replaces=True)
    destination.claim(now, marker)
    if not filling.keys() <= set(staging.files()):  # a rival that finished first has tidied up
        remove(now.folder, [] if now.marker else [MARKER])
        raise taken_over(now.folder)
    return marker


def _move_in(staging: Location, old: Survey, marker: Marker, keys: set[str]) -> None:
    """The old root goes first, and the new one comes last."""
    folder, others = old.folder, sorted(keys - {ROOT})
    remove(folder, [ROOT])
    remove(folder, [key for key in old.ours if key not in keys and not key.startswith(SCRATCH)])
    gather(lambda key: move(staging.child(key), folder.child(key)), others, remote=folder.remote)
    destination.check_is_claimed(folder, marker)
    move(staging.child(ROOT), folder.child(ROOT))
    prune(staging, others)


def _is_a_rivals(staging: Location, filling: Filling) -> bool:
    marker = survey(staging).marker
    return not staging.is_local and marker is not None and marker.run != filling.marker.run
