"""Making a result appear whole or not at all: `write_file` and `write_folder`.

Both guard the source, keep a second writer out, and let an earlier result go only when the new one
is finished. A writer that can resume uses the two steps of `write_folder`, `reserved` and `staged`.

A new file keeps the old one's permissions on a disk that allows it, and on SFTP; elsewhere the
server chooses them. An upload's parts have one size, as Cloudflare R2 requires. On `hf://` each
file is a commit, and each file of a folder three. Replacing a folder on a bucket copies files
within it, and a copy that Azure leaves pending fails after ten minutes without progress.

On a disk, a folder is staged in `.NAME.sogstream-new` and synced, and two renames put it in place.
After a kill between them, `open` names `.NAME.sogstream-old`, and the next writer puts that back.
On a bucket, a server or a mount point it is staged in `sogstream-unfinished/`, inside the folder,
and moved file by file; one move is tried first, so a bucket that cannot copy keeps its old folder.
A disk also goes file by file if the folder is the current one, cannot be renamed, or holds a file
manager's files such as `.DS_Store`.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import signal
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sogstream.errors import (
    DestinationError,
    ExistsError,
    NotFoundError,
    OptionError,
    SogError,
    SourceError,
)
from sogstream.io.background import gather
from sogstream.io.filesystem import Entry, FolderError, is_litter
from sogstream.io.location import Location, is_same_or_parent
from sogstream.io.origins import Origin, SourceGuard
from sogstream.io.writing import (
    aside,
    copy_permissions,
    create,
    is_streamed,
    make_folder,
    move,
    prune,
    remove,
    remove_if_empty,
    upload_in_pieces,
    upload_when_finished,
    write,
)
from sogstream.limits import Limits
from sogstream.spelling import OVERWRITE
from sogstream.text import brief

SCRATCH = "sogstream-unfinished"  # the files below this folder are no part of a finished result
MOVING = f"{SCRATCH}/moving.json"  # lists the old and the new files while the new ones move in
_LOCK = ".sogstream-lock"  # the lock's name if it must go inside the folder
_SYNCS = 16  # files synced at once, so that the disk commits them together


# Files


def write_file(
    file: Location, fill: Callable[[BinaryIO], None], *, overwrite: bool, origins: Iterable[Origin]
) -> None:
    """Publish what `fill` writes to the open file, which is seekable unless `is_streamed`."""
    check_may_write(file, overwrite=overwrite, origins=origins)
    upload = upload_in_pieces if is_streamed(file) else upload_when_finished
    try:
        with _draft_on_disk(file) if file.is_local else upload(file, overwrite) as opened:
            fill(opened)
            check_may_write(file, overwrite=overwrite)  # a file may have appeared meanwhile
        return
    except SogError:
        raise
    except OSError as error:
        failure = DestinationError(f"{file.name} cannot be written: {file.cause(error)}")
    raise failure  # outside `except`, so that no error with secrets is chained to this one


def check_may_write(file: Location, *, overwrite: bool, origins: Iterable[Origin] = ()) -> None:
    """Refuse to replace a folder or a source's file, and any other file without `overwrite`."""
    try:
        file.entry()
    except FolderError:
        raise ExistsError(f"{file.name} is a folder; expected a file's name") from None
    except NotFoundError:
        return
    except SourceError as error:
        raise DestinationError(error.message) from None
    SourceGuard(origins).refuse_touching(file)
    if not overwrite:
        raise ExistsError(f"{file.name} exists; pass " + OVERWRITE + " to replace it")


@contextmanager
def _draft_on_disk(file: Location) -> Iterator[BinaryIO]:
    draft = aside(file, "partial").path  # always this name, so a rerun clears a killed run's draft
    with _locked(file):
        try:
            with open(draft, "wb") as opened:
                with suppress(FileNotFoundError):
                    copy_permissions(file.path, draft)
                yield opened
            if os.path.exists(file.path):
                _sync(draft)
            os.replace(draft, file.path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)


# Folders


@dataclass(frozen=True)
class Drafts:
    """Where a folder's new files wait until all are made. Any worker can write here."""

    folder: Location

    def write(self, files: Mapping[str, bytes]) -> None:
        def write_one(path: str) -> None:
            write(self.folder.child(path), [files[path]])

        gather(write_one, list(files), at=self.folder)


@contextmanager
def write_folder(
    folder: Location,
    root: str,
    recognise: Callable[[Location, Collection[str]], Collection[str]],
    *,
    overwrite: bool,
    origins: Iterable[Origin],
) -> Iterator[tuple[Drafts, list[str]]]:
    """Publish the drafts that the caller writes, and whose paths it adds to the list.

    `root` is the JSON file that readers open first. `recognise` is given a folder and its files,
    and returns those of an earlier result in this format. No other file is ever removed.
    """

    def old_files() -> set[str]:
        files = files_in(folder)
        old, moving = set(recognise(folder, files)), half_moved(folder, files)
        refuse_foreign(folder, [path for path in files if path not in old and path not in moving])
        if old and not moving:
            folder.filesystem.check_can_replace(folder.path)
        if old and not overwrite:
            raise ExistsError(f"{folder.name} exists; pass " + OVERWRITE + " to replace it")
        if moving and not (overwrite or folder.is_local):
            raise ExistsError(
                f"{folder.name} is being written by another conversion, or one was cut short; "
                "let that conversion finish, or pass " + OVERWRITE
            )
        return old | moving

    paths: list[str] = []
    with reserved(folder, origins) as resolved:
        old_files()
        try:
            with staged(resolved, root, paths, old_files) as staging:
                yield Drafts(staging), paths
        except TakenOverError:
            # The files of two runs may be mixed. An empty root stops readers, but no overwrite.
            write(folder.child(root), [b""])
            raise


@contextmanager
def reserved(folder: Location, origins: Iterable[Origin]) -> Iterator[Location]:
    """Guard the source, lock the folder, and undo a swap that was killed half way.

    Yields the folder with its links resolved, because a swap would replace a link itself.
    """
    folder = _resolved(folder)
    SourceGuard(origins).refuse_touching(folder)
    with _locked(folder):
        _undo_half_a_swap(folder)
        yield folder


@contextmanager
def staged(
    folder: Location,
    root: str,
    paths: Collection[str],
    old_files: Callable[[], Collection[str]],
    *,
    resume_as: str | None = None,
) -> Iterator[Location]:
    """Yield a staging folder, and afterwards put its `paths` in the place of `old_files()`.

    An error removes the staging folder. So does an interruption, unless `resume_as` is given: the
    next run with the same `resume_as` then gets the same staging folder.
    """
    area = aside(folder, "new") if _has_room_beside(folder) else folder.child(SCRATCH)
    # Tasks of an earlier run, and rivals where there is no lock, write to other staging folders.
    staging = area.child(f"new-{resume_as or os.urandom(8).hex()}")
    takes_over = has_marker(folder, MOVING)
    try:
        if folder.is_local:
            folder.writing(lambda _: _prepare_staging(staging, folder))
        yield staging
        old = {path for path in old_files() if not is_scratch(path)}
        check_arrived(staging, paths, folder.name)
        if folder.is_local and old:
            folder.writing(lambda _: _make_durable(staging, paths, folder, old))
    except BaseException as error:
        is_kept = isinstance(error, TakenOverError) or not isinstance(error, Exception)
        if not (resume_as and is_kept):
            discard(staging)
        raise

    def publish() -> None:
        if not folder.writing(lambda _: _swap(staging, folder, old)):
            _move_in(staging, folder, root, paths, old, takes_over=takes_over)
        tidy(folder)

    _without_interruption(publish)


def tidy(folder: Location) -> None:
    """Remove all that is no part of the finished result, an abandoned overwrite included."""
    if _has_room_beside(folder):
        _release_old(folder)
        area = aside(folder, "new")
        shutil.rmtree(area.path, ignore_errors=True)
        if os.path.exists(area.path):
            warnings.warn(f"{area.name} is left over and cannot be removed", stacklevel=1)
    if folder.is_local:
        shutil.rmtree(folder.child(SCRATCH).path, ignore_errors=True)
    elif folder.filesystem.keeps_scratch:
        scratch = [f"{SCRATCH}/{path}" for path in folder.child(SCRATCH).files()]
        # The markers go last, so that no other writer starts while files are being removed.
        remove(folder, [path for path in scratch if path.count("/") > 1])
        remove(folder, [path for path in scratch if path.count("/") == 1])


def _prepare_staging(staging: Location, folder: Location) -> None:
    """Make a local staging folder. The lock proves that any others were left by dead runs."""
    make_folder(staging)
    for name in os.listdir(staging.parent.path):
        if name.startswith("new-") and name != staging.base_name:
            discard(staging.parent.child(name))
    if os.path.isdir(folder.path):
        copy_permissions(folder.path, staging.parent.path)
        copy_permissions(folder.path, staging.path)


def discard(scratch: Location) -> None:
    """Remove a scratch folder as far as possible, and its parent if that is then empty."""
    with suppress(SogError):
        if scratch.is_local:
            shutil.rmtree(scratch.path, ignore_errors=True)
        else:
            remove(scratch, list(scratch.files()))
            remove_if_empty(scratch)
        remove_if_empty(scratch.parent)


def check_arrived(folder: Location, paths: Collection[str], name: str) -> None:
    if missing := set(paths) - set(folder.files()):
        raise DestinationError(
            f"{name} lacks {len(missing)} files that were written, such as {min(missing)}: "
            "it was taken over by another conversion, or a cluster wrote elsewhere; "
            "every worker must reach the same destination"
        )


def _make_durable(
    staging: Location, paths: Collection[str], folder: Location, old: Collection[str]
) -> None:
    """Sync the new files, so that a power cut cannot take both results, and keep permissions."""
    folders = [inner for inner, _, _ in os.walk(staging.path)]
    files = [staging.child(path).path for path in paths]
    with ThreadPoolExecutor(_SYNCS) as pool:
        list(pool.map(_sync, [*files, *folders]))
    for path in paths:
        if path in old:
            with suppress(FileNotFoundError):
                copy_permissions(folder.child(path).path, staging.child(path).path)


def _sync(path: str) -> None:
    is_windows = os.name == "nt"  # Windows syncs only files that are open for writing
    if is_windows and os.path.isdir(path):
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network disks cannot sync
            raise
    finally:
        os.close(descriptor)


def _swap(staging: Location, folder: Location, old: set[str]) -> bool:
    """Put the staging folder in place by renaming whole folders. Return whether that worked."""
    if not _has_room_beside(folder):
        return False
    if exists := os.path.isdir(folder.path):
        is_current = is_same_or_parent(folder.address, Location(folder.filesystem, ".").address)
        others = [path for path in folder.files() if path not in old and not is_scratch(path)]
        if is_current or others or not old:  # the user still needs this very folder
            return False
    try:
        if exists:
            _release_old(folder)
            os.rename(folder.path, aside(folder, "old").path)
        os.rename(staging.path, folder.path)
    except OSError:  # a bind mount, for example, cannot be renamed
        return False
    finally:
        _undo_half_a_swap(folder)
    if exists:
        with suppress(PermissionError):  # a folder may allow writing but not reading
            _sync(folder.parent.path)
    return True


def set_aside(folder: Location) -> Location | None:
    """Where the old result is, if a writer was killed between the two renames of a swap."""
    if not folder.is_local:
        return None
    folder = _resolved(folder)
    old = aside(folder, "old")
    return old if os.path.isdir(old.path) and not os.path.lexists(folder.path) else None


def _release_old(folder: Location) -> None:
    """Move a replaced result among the drafts, so that a folder named "old" is always whole."""
    if os.path.isdir(old := aside(folder, "old").path):
        released = aside(folder, "new").child(f"old-{os.urandom(8).hex()}")
        make_folder(released.parent)
        folder.writing(lambda _: os.rename(old, released.path))


def _undo_half_a_swap(folder: Location) -> None:
    if old := set_aside(folder):
        folder.writing(lambda _: os.rename(old.path, folder.path))


def _move_in(
    staging: Location,
    folder: Location,
    root: str,
    paths: Collection[str],
    old: set[str],
    *,
    takes_over: bool,
) -> None:
    """Move the files one by one. No JSON file is ever beside the data of another result."""
    listed = {"run": os.urandom(8).hex(), "paths": sorted({*old, *paths})}
    claim = Claim(folder, MOVING, json.dumps(listed).encode())
    try:
        # A filesystem that cannot move files fails here, before anything old is touched.
        ready = staging.child(f"{root}.ready")
        move(staging.child(root), ready)
        claim.take(from_another=takes_over)
        # A rival that finished meanwhile has removed this run's files.
        check_arrived(staging, {*paths, ready.base_name} - {root}, folder.name)
    except DestinationError:
        with suppress(SogError):
            if not takes_over and claim.is_held:
                remove(folder, [MOVING])
        discard(staging)
        raise

    def move_one(path: str) -> None:
        move(ready if path == root else staging.child(path), folder.child(path))

    old_documents = {path for path in old if path.endswith(".json")}
    documents = {path for path in paths if path.endswith(".json")} - {root}
    try:
        if folder.is_local and old:
            folder.writing(lambda _: _sync(folder.child(MOVING).path))
        remove(folder, [path for path in old_documents if "/" not in path])
        remove(folder, [path for path in old_documents if "/" in path])
        remove(folder, sorted(old - old_documents - set(paths)))
        for step in set(paths) - documents - {root}, documents, {root}:
            claim.check()
            gather(move_one, sorted(step), at=folder)
        claim.check()
    except DestinationError as error:
        claim.check()
        raise DestinationError(
            f"{error}; the rest of the new result is in {staging.name}, "
            "and once the cause is gone, the same call with " + OVERWRITE + " writes it again"
        ) from None
    prune(staging.parent, [f"{staging.base_name}/{path}" for path in paths])


def _without_interruption(step: Callable[[], None]) -> None:
    """Hold back cancellation and the first Ctrl-C or SIGTERM until the step is done.

    A second signal gets through, so that a stalled server cannot trap the user.
    """
    received: list[int] = []

    def hold_back(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            raise KeyboardInterrupt

    try:
        with ExitStack() as handlers:
            is_main = threading.current_thread() is threading.main_thread()
            for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
                if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, hold_back)
            Context().run(step)  # a new context knows of no cancellation
    finally:
        if received:
            signal.raise_signal(received[-1])


# What is in a destination folder


def files_in(folder: Location) -> dict[str, Entry]:
    """List the files at a destination, except the lock and what an operating system leaves."""
    try:
        files = folder.files()
        if not files and folder.path and folder.exists():
            raise ExistsError(f"{folder.name} is a file; expected a folder, or nothing")
    except SourceError as error:
        raise DestinationError(error.message) from None
    return {
        path: entry
        for path, entry in files.items()
        if path != _LOCK and not is_litter(path) and not path.startswith("lost+found/")
    }


def is_scratch(path: str) -> bool:
    return path.startswith(f"{SCRATCH}/")


def nonempty_files_in(folder: Location) -> set[str]:
    """A power cut can leave a finished result's files empty, and those count as lost."""
    return {path for path, entry in files_in(folder).items() if entry.size != 0}


def text_of(file: Location) -> bytes | None:
    """Return the bytes of a small file at a destination, or None if the file is missing."""
    try:
        with suppress(NotFoundError):
            return bytes(file.read(Limits().index_bytes).data)
    except SourceError as error:
        raise DestinationError(error.message) from None
    return None


def half_moved(folder: Location, files: Collection[str]) -> set[str]:
    """Return the files that a running or killed writer is replacing one by one."""
    if MOVING not in files:
        return set()
    with suppress(ValueError, LookupError, TypeError):
        listed = json.loads(text_of(folder.child(MOVING)) or b"")["paths"]
        return {MOVING, *listed}.intersection(files)
    return {MOVING}


def has_marker(folder: Location, marker: str) -> bool:
    with suppress(SogError):
        # Some web servers answer with a page for any file that they lack.
        return bytes(folder.child(marker).head(1).data) in (b"{", b"", b"\0")
    return False


def refuse_foreign(folder: Location, paths: Iterable[str]) -> None:
    """Refuse a folder that holds any of these files, which are no part of an earlier result."""
    if foreign := sorted(path for path in paths if not is_scratch(path)):
        raise ExistsError(
            f"{folder.name} holds other files, which sogstream did not write and never removes, "
            f"such as {brief(foreign[:3])}; move them, or write elsewhere"
        )


def _resolved(folder: Location) -> Location:
    if not folder.is_local:
        return folder
    return Location(folder.filesystem, os.path.realpath(folder.path).replace(os.sep, "/"))


def _has_room_beside(location: Location) -> bool:
    """Whether hidden files can go beside a location: on a disk, but not at a mount point."""
    if not (location.is_local and os.path.isdir(location.path)):
        return location.is_local
    return not os.path.ismount(location.path) and os.access(location.parent.path, os.W_OK)


# Keeping a second writer out


@contextmanager
def _locked(location: Location) -> Iterator[None]:
    """Lock a local destination; others have no lock. A killed process's lock is freed."""
    if not location.is_local:
        yield
        return
    from filelock import FileLock, Timeout

    lock = FileLock(_lock_file(location), blocking=False)

    def acquire(_: object) -> object:
        try:
            # A refused neighbour may remove the empty folder just after filelock has made it.
            with suppress(FileNotFoundError, FileExistsError):
                return lock.acquire()
            return lock.acquire()
        except Timeout:
            raise DestinationError(
                f"{location.name} is being written by another conversion"
            ) from None

    with _removing_new_parents(lock.lock_file):
        location.writing(acquire)
        try:
            yield
        finally:
            with suppress(OSError):  # filelock notices if the file that it waited for has gone
                os.remove(lock.lock_file)
            lock.release()


@contextmanager
def _removing_new_parents(path: str) -> Iterator[None]:
    """A refusal leaves no trace, so remove the empty folders that were made for a path."""
    missing = [parent for parent in Path(path).parents if not os.path.lexists(parent)]
    try:
        yield
    except OptionError:
        with suppress(OSError):
            for parent in missing:
                parent.rmdir()
        raise


def remove_stale_lock(location: Location) -> None:
    """Remove the lock file of a writer that was killed just as it finished."""
    if location.is_local and os.path.exists(_lock_file(location)):
        with suppress(DestinationError), _locked(location):
            pass


def _lock_file(location: Location) -> str:
    return (aside(location, "lock") if _has_room_beside(location) else location.child(_LOCK)).path


class TakenOverError(DestinationError):
    """Another writer has claimed the folder, so the files there are no longer this run's."""


@dataclass(frozen=True)
class Claim:
    """A marker file whose text names the run that may change a folder, where there is no lock."""

    folder: Location
    marker: str
    text: bytes

    def take(self, *, from_another: bool) -> None:
        """Write the marker. If two runs both found no marker, only one of them succeeds."""
        file = self.folder.child(self.marker)
        if from_another or self.folder.is_local:
            write(file, [self.text])
        elif not create(file, self.text):
            raise ExistsError(f"{self.folder.name} is being written by another conversion")

    @property
    def is_held(self) -> bool:
        return text_of(self.folder.child(self.marker)) == self.text

    def check(self) -> None:
        if not self.is_held:
            raise TakenOverError(f"{self.folder.name} was taken over by another conversion")
