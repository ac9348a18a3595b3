"""Writing a store so that nothing is lost: what may be replaced or resumed, and in what order.

A new store is written in place, with its root last. One that replaces another is finished in a
staging folder first, and its files are then moved in.
"""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress

import msgspec

from sogstream.errors import ExistsError, FormatError, SogError
from sogstream.io.background import gather
from sogstream.io.location import Location, holds
from sogstream.io.writing import aside, is_fixed, locked, make_folder, move, prune, remove
from sogstream.scene.progress import Progress
from sogstream.scene.view import View
from sogstream.store import destination
from sogstream.store.destination import SCRATCH, Marker, Survey, keeps_scratch, survey
from sogstream.store.filling import Filling
from sogstream.store.layout import Layout
from sogstream.store.metadata import ROOT
from sogstream.store.packing import packed_layout
from sogstream.store.parts import StorePart
from sogstream.text import brief


def finished_count(folder: Location, job: str) -> int | None:
    """The splats in this job's finished store, if it is whole and nothing is left over."""
    found = survey(folder)
    is_tidy = not any(key.startswith(SCRATCH) for key in found.ours)
    if found.root is None or not (is_tidy and found.is_whole(job)):
        return None
    return int(json.loads(found.root)["attributes"]["count"])


def write_store(
    view: View,
    folder: Location,
    progress: Progress,
    *,
    job: str,
    packed: bool,
    compress: bool,
    spatial: bool,
    overwrite: bool,
) -> None:
    """`job` is a fingerprint of the source and the options, which the store keeps."""
    _check_is_apart(view, folder)
    if spatial:
        view.field("means")
    layout = (packed_layout if packed else Layout)(view, compress=compress, spatial=spatial)
    filling = Filling(layout, job, folder, progress)
    with locked(folder):
        found = survey(folder, filling.paths)
        if found.marker and found.is_whole(job):  # only the cleaning up was cut short
            return _tidy(folder, found)
        _check_may_write(found, filling, overwrite=overwrite)
        if found.finished and (view.remote or not folder.is_local):
            _check_is_not_an_alias(view, found)
        is_replacing = found.finished or (found.marker and found.marker.replaces)
        if is_replacing and keeps_scratch(folder):
            _replace(found, filling)
        else:
            _fill_in_place(found, filling)


def _check_is_apart(view: View, folder: Location) -> None:
    address = folder.address
    if any(holds(address, origin) for origin in view.origins):
        raise ExistsError(f"{folder.name} is the source, or holds it; write elsewhere")
    stores = (origin.removesuffix(f"/{ROOT}") for origin in view.origins if origin.endswith(ROOT))
    if any(holds(store, address) for store in stores):
        raise ExistsError(f"{folder.name} is inside the source; write elsewhere")


def _check_is_not_an_alias(view: View, found: Survey) -> None:
    """One store can have many addresses, such as a bucket's and its CDN's, but has one root."""
    stores = {piece.part.store for piece in view.pieces if isinstance(piece.part, StorePart)}
    if any(found.has_root(store.root.fingerprint) for store in stores):
        raise ExistsError(
            f"{found.folder.name} is the source, or a copy that cannot be told from it; "
            "write elsewhere"
        )


def _check_may_write(found: Survey, filling: Filling, *, overwrite: bool) -> None:
    name, marker = found.folder.name, found.marker
    # This job's own store is written again if it has lost chunks.
    is_broken = (
        found.finished and found.finished.job == filling.job and not found.is_whole(filling.job)
    )
    if found.finished and not (overwrite or is_broken):
        raise ExistsError(f"{name} exists; pass overwrite to replace it")
    if not found.finished and marker and _may_resume(marker, filling.marker, found.folder):
        return
    found.refuse_foreign()
    # Without a lock, a marker alone may be that of a writer that has just started.
    is_taken = found.has_chunks or not found.folder.is_local
    if marker and not found.finished and is_taken and not overwrite:
        raise ExistsError(
            f"{name} is an unfinished store of another source or other options "
            f"({brief(marker.sources)}); let that conversion finish, or pass overwrite"
        )


def _may_resume(old: Marker, new: Marker, folder: Location) -> bool:
    if not old.request:  # a power cut emptied it
        return True
    # Bytes, and URLs that differ only in their query, share one name. Without a lock, a marker
    # with no part in common may therefore be that of a running writer of another scene.
    is_related = folder.is_local or old.pieces == new.pieces or set(old.pieces) & set(new.pieces)
    return old.request == new.request and bool(is_related)


def _fill_in_place(found: Survey, filling: Filling) -> None:
    folder = found.folder
    try:
        filling.fill(found)
    except BaseException as error:
        with suppress(SogError):
            left = survey(folder)
            # Nothing of a damaged part will serve a later run, and a marker alone is in the way.
            is_damaged = isinstance(error, FormatError) and len(filling.layout.view.pieces) == 1
            is_useless = is_damaged or not (left.has_chunks or folder.is_local)
            if is_useless and left.marker == filling.marker:
                destination.discard(folder, list(left.ours))
        raise
    _tidy(folder, found)


def _replace(old: Survey, filling: Filling) -> None:
    folder = old.folder
    # Without a lock, each request needs a folder of its own.
    staging = _beside(folder) or folder.child(f"{SCRATCH}/new-{filling.marker.request}")
    if folder.is_local:
        make_folder(staging)
        staging.writing(lambda _: shutil.copymode(folder.path, staging.path))  # private stays so
    try:
        found = survey(staging, filling.paths)
        # If moving in was cut short, some of a finished store's files are there already.
        is_moving = old.marker and old.marker.replaces and found.finished
        if not (found.finished and found.finished.job == filling.job and is_moving):
            filling.fill(found)
        now = survey(folder)
        now.refuse_foreign()
        arrays = {*filling.paths, *(now.finished.arrays if now.finished else ())}
        arrays.update(now.marker.arrays if now.marker else ())
        marker = msgspec.structs.replace(filling.marker, arrays=sorted(arrays), replaces=True)
        now.marker = now.marker if old.marker else None  # one that has appeared is a rival's
        destination.claim(now, marker)
    except SogError:
        with suppress(SogError):
            if not (old.marker and old.marker.replaces) and not _is_a_rivals(staging, filling):
                destination.discard(staging, list(staging.files()))
                prune(folder, [f"{SCRATCH}/"])
        raise
    wanted = filling.keys()
    remove(folder, [ROOT])
    remove(folder, [key for key in now.ours if key not in wanted and not key.startswith(SCRATCH)])
    staged = [key for key in staging.files() if key in wanted and key != ROOT]
    gather(lambda key: move(staging.child(key), folder.child(key)), staged, remote=folder.remote)
    destination.check_is_claimed(folder, marker)
    move(staging.child(ROOT), folder.child(ROOT))
    prune(staging, staged)
    _tidy(folder, None)


def _is_a_rivals(staging: Location, filling: Filling) -> bool:
    marker = survey(staging).marker
    return not staging.is_local and marker is not None and marker.run != filling.marker.run


def _beside(folder: Location) -> Location | None:
    """On a disk, the staging folder is beside the store, so that copies of that stay clean."""
    return aside(folder, "new") if folder.is_local and not is_fixed(folder) else None


def _tidy(folder: Location, found: Survey | None) -> None:
    """Remove all that is no part of the finished store, an abandoned overwrite included."""
    if (beside := _beside(folder)) and os.path.isdir(beside.path):
        shutil.rmtree(beside.path, ignore_errors=True)
    if found is None or any(key.startswith(SCRATCH) for key in found.ours):
        left = [f"{SCRATCH}/{key}" for key in folder.child(SCRATCH).files()]
        destination.discard(folder, left)
    else:
        destination.discard(folder, [])
