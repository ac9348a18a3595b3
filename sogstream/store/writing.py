"""Writing a store so that nothing is lost: what may be replaced or resumed, and in what order.

A new store is written in place, with its root last. One that replaces another is finished in a
staging folder first, and its files are then moved in.
"""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace

import msgspec

from sogstream.errors import DestinationError, ExistsError, FormatError, SogError
from sogstream.io.background import gather
from sogstream.io.folders import SCRATCH
from sogstream.io.location import Location, holds
from sogstream.io.writing import aside, is_fixed, locked, make_folder, move, prune, remove
from sogstream.scene.progress import Progress
from sogstream.scene.view import View
from sogstream.store import destination
from sogstream.store.destination import Marker, Survey, survey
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
        _check_may_write(found, filling, overwrite=overwrite)
        if found.finished and (view.remote or not folder.is_local):
            _check_is_not_an_alias(view, found)
        # With this job's root and marker, only the cleaning up was cut short.
        is_anothers = found.finished and not (found.marker and found.finished.job == job)
        if folder.keeps_scratch and (is_anothers or (found.marker and found.marker.replaces)):
            _replace(found, filling)
        else:
            _fill_in_place(found, filling)
        _tidy(folder)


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
    if found.finished and not overwrite:
        # This job's own store is finished again if it has lost chunks, or was not cleaned up.
        is_own = found.finished.job == filling.job
        if not is_own or (found.is_whole(filling.job) and not marker):
            raise ExistsError(f"{name} exists; pass overwrite to replace it")
    if not found.finished and marker and _may_resume(marker, filling.marker, found.folder):
        return
    found.refuse_foreign()
    # Without a lock, a marker alone may be that of a writer that has just started.
    is_taken = found.has_chunks or not found.folder.is_local
    if marker and marker.request and not found.finished and is_taken and not overwrite:
        raise ExistsError(
            f"{name} is an unfinished store of another source or other options "
            f"({brief(marker.sources)}); let that conversion finish, or pass overwrite"
        )


def _may_resume(old: Marker, new: Marker, folder: Location) -> bool:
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


def _replace(old: Survey, filling: Filling) -> None:
    folder = old.folder
    # Without a lock, each request needs a folder of its own.
    staging = _beside(folder) or folder.child(f"{SCRATCH}/new-{filling.marker.request}")
    if folder.is_local:
        make_folder(staging)
        staging.writing(lambda _: shutil.copymode(folder.path, staging.path))  # private stays so
    try:
        filling.fill(survey(staging, filling.paths))
        now = survey(folder, filling.paths)
        now.refuse_foreign()
        arrays = {
            path for one in (filling.marker, now.finished, now.marker) if one for path in one.arrays
        }
        marker = msgspec.structs.replace(filling.marker, arrays=sorted(arrays), replaces=True)
        # A marker that has appeared meanwhile is a rival's, and is not taken over.
        destination.claim(replace(now, marker=now.marker if old.marker else None), marker)
    except Exception:
        with suppress(SogError):
            if not _is_a_rivals(staging, filling):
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


def _beside(folder: Location) -> Location | None:
    """On a disk, the staging folder is beside the store, so that copies of that stay clean."""
    return aside(folder, "new") if folder.is_local and not is_fixed(folder) else None


def _tidy(folder: Location) -> None:
    """Remove all that is no part of the finished store, an abandoned overwrite included."""
    if (beside := _beside(folder)) and os.path.isdir(beside.path):
        shutil.rmtree(beside.path, ignore_errors=True)
    if folder.keeps_scratch:
        destination.discard(folder, [f"{SCRATCH}/{key}" for key in folder.child(SCRATCH).files()])
