"""Writing a store: what is resumed, what is replaced, and what must stay.

Resuming checks each chunk, so those that a power cut left empty are written again. It tells a
changed source by a bundle's CRCs, or by a file's date or ETag; a folder over HTTP, by its
`meta.json` alone. An error removes an overwrite's staging folder, and after an interruption the
same call resumes in it. An overwrite in Icechunk is staged in scratch files.

On a disk, a lock refuses a second writer. Elsewhere, an unfinished store that shares no part with
the source may be a running writer's, so it needs `overwrite`, and on object stores the first to
create `job.json` wins. A writer with `overwrite` takes over. Should the other's last chunks then
land in its store, sogstream refuses them, because the root lists every chunk's checksum. Other Zarr
readers do not check that.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from sogstream import fingerprints
from sogstream.errors import ExistsError, FormatError, SogError
from sogstream.formats.records import CUT_SHORT, BatchRecord
from sogstream.formats.table import Request
from sogstream.formats.zarr.destination import Survey, clear, survey
from sogstream.formats.zarr.filling import Filling
from sogstream.formats.zarr.layout import Layout, packed_layout
from sogstream.formats.zarr.metadata import ROOT
from sogstream.formats.zarr.parts import StorePart
from sogstream.io.background import gather
from sogstream.io.locating import locate_destination
from sogstream.io.location import Location
from sogstream.io.publishing import is_scratch, refuse_foreign, reserved, staged, tidy
from sogstream.io.scratch import scratch_folder
from sogstream.io.writing import remove_if_empty
from sogstream.io.writing import write as write_bytes
from sogstream.model.view import View
from sogstream.ops.measuring import with_metadata_to_record
from sogstream.spelling import OVERWRITE
from sogstream.text import brief


def write(
    view: View,
    folder: Location,
    request: Request,
    *,
    packed: bool = False,
    compress: bool = False,
    spatial: bool = False,
) -> None:
    if spatial:
        view.field("means")  # raises if there are no centres to order by
    view = with_metadata_to_record(view)
    layout = (packed_layout if packed else Layout)(view, compress=compress, spatial=spatial)
    filling = Filling(layout, folder, request)
    with reserved(folder, view.origins) as resolved:
        found = survey(resolved, filling.paths)
        by_default, with_overwrite = _ACTIONS[state := _state_of(found, filling)]
        action = with_overwrite if request.overwrite else by_default
        if action in (_replace, _refuse_finished) and state is not State.HALF_REPLACED:
            resolved.filesystem.check_can_replace(resolved.path)
        action(found, filling)


def read_record(folder: Location) -> BatchRecord:
    """Only a store that is whole, with nothing left to tidy, gives its fingerprint."""
    found = survey(folder)
    if found.finished is None:
        return CUT_SHORT
    count = found.finished_count(found.finished.fingerprint)
    record = CUT_SHORT if count is None else BatchRecord(found.finished.fingerprint, count)
    return replace(record, by_batch=not found.written_outside_batch)


class State(Enum):
    """What is at the destination. "The same" means of the same source and options."""

    NOTHING = auto()
    SAME_UNFINISHED = auto()
    OTHER_UNFINISHED = auto()
    FINISHED = auto()
    SAME_UNTIDY = auto()  # whole, but its writer was stopped before it removed the marker
    SAME_DAMAGED = auto()  # finished, and has since lost files
    HALF_REPLACED = auto()
    FOREIGN = auto()
    COPY_OF_SOURCE = auto()


def _state_of(found: Survey, filling: Filling) -> State:
    if found.is_half_moved:
        state = State.HALF_REPLACED
    elif found.finished:
        state = _state_of_finished(found, filling)
    else:
        state = _state_of_unfinished(found, filling)
    # Resuming removes no other files, so they do not stand in its way.
    return State.FOREIGN if found.foreign and state is not State.SAME_UNFINISHED else state


def _state_of_finished(found: Survey, filling: Filling) -> State:
    view = filling.layout.view
    if found.root and (view.remote or not found.folder.is_local):
        # One store can have many addresses, such as a bucket's and its CDN's, but has one root.
        parts = (piece.part.original for piece in view.pieces)
        sources = {part.store for part in parts if isinstance(part, StorePart)}
        if fingerprints.fingerprint(found.root) in {store.root.fingerprint for store in sources}:
            return State.COPY_OF_SOURCE
    if found.whole_root(filling.fingerprint):
        return State.SAME_UNTIDY if found.marker else State.FINISHED
    is_same = found.finished and found.finished.fingerprint == filling.fingerprint
    return State.SAME_DAMAGED if is_same else State.FINISHED


def _state_of_unfinished(found: Survey, filling: Filling) -> State:
    old, new, has_lock = found.marker, filling.marker, found.folder.is_local
    if old is None or not old.request:  # a marker that a power cut emptied vouches for nothing
        return State.NOTHING
    # All scenes opened from bytes have one name, as do URLs that differ only in their query. So,
    # without a lock, a marker with no part in common may belong to another scene's running writer.
    is_related = has_lock or old.pieces == new.pieces or set(old.pieces) & set(new.pieces)
    if old.request == new.request and is_related:
        return State.SAME_UNFINISHED
    # Without a lock, a marker with no chunks may belong to a writer that has just started.
    return State.NOTHING if has_lock and not found.has_chunks else State.OTHER_UNFINISHED


def _fill(found: Survey, filling: Filling) -> None:
    """Write in place, keeping the chunks of an unfinished store that still fit."""
    folder = found.folder
    _check_can_delete(found)
    try:
        filling.fill(found)
    except BaseException as error:
        with suppress(SogError):
            left = survey(folder)
            # No later run can use a damaged part's chunks, and a lone marker would block a rerun.
            is_damaged = isinstance(error, FormatError) and len(filling.layout.view.pieces) == 1
            is_useless = is_damaged or not (left.has_chunks or folder.is_local)
            if is_useless and left.marker == filling.marker:
                clear(folder, [key for key in left.ours if not is_scratch(key)])
                tidy(folder)
                remove_if_empty(folder)
        raise
    tidy(folder)


def _replace(found: Survey, filling: Filling) -> None:
    """Write in a staging folder, so that the old store stays whole until the new one is."""
    _check_can_delete(found)
    if not found.folder.filesystem.keeps_scratch:
        return _replace_from_this_machine(found, filling)

    def old_files() -> Collection[str]:
        now = survey(found.folder, filling.paths)
        refuse_foreign(now.folder, now.foreign)
        return now.ours

    name = filling.marker.request
    with staged(found.folder, ROOT, filling.keys(), old_files, resume_as=name) as staging:
        filling.fill(survey(staging, filling.paths))


def _replace_from_this_machine(old: Survey, filling: Filling) -> None:
    """Stage on the local disk: Icechunk takes no scratch files, and the old store may be in use."""

    def copy(key: str) -> None:
        write_bytes(old.folder.child(key), [staging.child(key).read(sys.maxsize).data])

    with scratch_folder() as path:
        staging = locate_destination(path, None)
        filling.fill(survey(staging))
        clear(old.folder, list(old.ours))
        keys = filling.keys() - {ROOT}
        nodes = {key for key in keys if key.endswith(f"/{ROOT}")}
        for step in nodes, keys - nodes, {ROOT}:  # an array before its chunks
            gather(copy, step, at=old.folder)


def _check_can_delete(found: Survey) -> None:
    if found.ours:
        found.folder.filesystem.check_can_delete(found.folder.path)


def _tidy(found: Survey, _: Filling) -> None:
    tidy(found.folder)


Action = Callable[[Survey, Filling], None]


def _refuse(reason: str, remedy: str) -> Action:
    def refuse(found: Survey, _: Filling) -> None:
        sources = brief(found.marker.sources if found.marker else [])
        raise ExistsError(f"{found.folder.name} {reason.format(sources=sources)}; " + remedy)

    return refuse


def _refuse_foreign(found: Survey, _: Filling) -> None:
    refuse_foreign(found.folder, found.foreign)


_refuse_finished = _refuse("exists", "pass " + OVERWRITE + " to replace it")
_WAIT = "let that conversion finish, or pass " + OVERWRITE
_refuse_unfinished = _refuse(
    "is an unfinished store of another source or other options ({sources})", _WAIT
)
_refuse_half_replaced = _refuse(
    "is being replaced by another conversion, or one was cut short", _WAIT
)
_refuse_copy = _refuse("is the source, or a copy that cannot be told from it", "write elsewhere")

# What is done for each state of the destination: by default, and with `overwrite`.
_ACTIONS: dict[State, tuple[Action, Action]] = {
    # at the destination: (by default, with overwrite)
    State.NOTHING: (_fill, _fill),
    State.SAME_UNFINISHED: (_fill, _fill),
    State.OTHER_UNFINISHED: (_refuse_unfinished, _fill),
    State.FINISHED: (_refuse_finished, _replace),
    State.SAME_UNTIDY: (_tidy, _replace),
    State.SAME_DAMAGED: (_replace, _replace),
    State.HALF_REPLACED: (_refuse_half_replaced, _replace),
    State.FOREIGN: (_refuse_foreign, _refuse_foreign),
    State.COPY_OF_SOURCE: (_refuse_copy, _refuse_copy),
}
