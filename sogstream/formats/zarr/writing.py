"""Writing a store so that nothing is lost: what may be resumed or replaced, and what must stay."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace

import msgspec

from sogstream.engine.progress import Progress
from sogstream.errors import DestinationError, ExistsError, FormatError, SogError
from sogstream.formats.zarr import destination
from sogstream.formats.zarr.destination import MARKER, Marker, Survey, survey
from sogstream.formats.zarr.filling import Filling
from sogstream.formats.zarr.layout import Layout, packed_layout
from sogstream.formats.zarr.metadata import ROOT
from sogstream.formats.zarr.reading import StorePart
from sogstream.io.background import gather
from sogstream.io.locating import locate_destination
from sogstream.io.location import Location, is_same_or_parent
from sogstream.io.publishing import SCRATCH, is_fixed, locked, taken_over
from sogstream.io.writing import aside, copy_permissions, make_folder, move, prune, remove, write
from sogstream.model.view import View
from sogstream.text import brief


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
    if folder.is_local:  # a swap would replace a link, and not its store
        folder = locate_destination(folder.path, None)
    _check_is_apart(view, folder)
    if spatial:
        view.field("means")
    layout = (packed_layout if packed else Layout)(view, compress=compress, spatial=spatial)
    filling = Filling(layout, job, folder, progress)
    with locked(folder):
        undo_half_a_swap(folder)
        found = survey(folder, filling.paths)
        _check_may_write(found, filling, overwrite=overwrite)
        if found.finished and (view.remote or not folder.is_local):
            _check_is_not_an_alias(view, found)
        # With this job's root and marker, only the cleaning up was cut short.
        is_anothers = found.finished and not (found.marker and found.finished.job == job)
        if is_anothers or (found.marker and found.marker.replaces):
            replace_store(found, filling)
        else:
            _fill_in_place(found, filling)
        tidy(folder)


def _check_is_apart(view: View, folder: Location) -> None:
    address = folder.address
    if any(is_same_or_parent(address, origin) for origin in view.origins):
        raise ExistsError(f"{folder.name} is the source, or holds it; write elsewhere")
    stores = (origin.removesuffix(f"/{ROOT}") for origin in view.origins if origin.endswith(ROOT))
    if any(is_same_or_parent(store, address) for store in stores):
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
        if not is_own or (found.whole_root(filling.job) and not marker):
            raise ExistsError(f"{name} exists; pass overwrite to replace it")
    if found.ours and not found.folder.filesystem.deletes:
        raise ExistsError(f"{name} cannot delete, so it cannot be overwritten")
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


def replace_store(old: Survey, filling: Filling) -> None:
    if not (folder := old.folder).filesystem.keeps_scratch:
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
    if folder.filesystem.keeps_scratch:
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
            gather(copy, step, at=old.folder)


def _beside(folder: Location, purpose: str) -> Location | None:
    """On a disk, hidden folders are beside the store, so that copies of that stay clean."""
    return aside(folder, purpose) if folder.is_local and not is_fixed(folder) else None


def _swapped(staging: Location, found: Survey) -> bool:
    """Whether two renames could do it. A bind mount, for one, cannot be renamed."""
    folder = found.folder
    if (old := _beside(folder, "old")) is None:
        return False
    is_current = is_same_or_parent(folder.address, locate_destination(os.curdir, None).address)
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
    gather(lambda key: move(staging.child(key), folder.child(key)), others, at=folder)
    destination.check_is_claimed(folder, marker)
    move(staging.child(ROOT), folder.child(ROOT))
    prune(staging, others)


def _is_a_rivals(staging: Location, filling: Filling) -> bool:
    marker = survey(staging).marker
    return not staging.is_local and marker is not None and marker.run != filling.marker.run
