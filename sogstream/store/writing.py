"""Writing a store so that nothing is lost: what may be resumed or replaced, and what must stay."""

from __future__ import annotations

from contextlib import suppress

from sogstream.errors import ExistsError, FormatError, SogError
from sogstream.io.locating import locate_destination
from sogstream.io.location import Location, holds
from sogstream.io.locks import locked
from sogstream.scene.progress import Progress
from sogstream.scene.view import View
from sogstream.store import destination
from sogstream.store.destination import Marker, Survey, survey
from sogstream.store.filling import Filling
from sogstream.store.layout import Layout
from sogstream.store.metadata import ROOT
from sogstream.store.packing import packed_layout
from sogstream.store.parts import StorePart
from sogstream.store.replacing import replace_store, tidy, undo_half_a_swap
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
        if not is_own or (found.whole_root(filling.job) and not marker):
            raise ExistsError(f"{name} exists; pass overwrite to replace it")
    if found.ours and not found.folder.via.deletes:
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
