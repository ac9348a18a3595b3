"""Checking that a cluster's workers see the client's local files.

Each task makes the check for itself, because workers may differ, and may join at any time.
"""

from __future__ import annotations

import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from sogstream.errors import ClusterError, DestinationError
from sogstream.io.location import Location
from sogstream.io.origins import Origin

Paths = tuple[str, ...]

_MOST_FOLDERS = 8  # each costs every task a `stat`

_required: ContextVar[Paths] = ContextVar("required", default=())


def unshared(path: str) -> ClusterError:
    return ClusterError(
        f"a worker does not see {path} as the client does, so they do not share that disk; "
        "use a disk or a bucket that all of them reach, or run without the cluster"
    )


def check_sees(paths: Paths) -> None:
    for path in paths:
        if not os.path.exists(path):
            raise unshared(path)


def source_paths(origins: Iterable[Origin]) -> Paths:
    """One local source for each folder, of those that this process sees."""
    paths = {posixpath.dirname(each.paths[0]): each.paths[0] for each in origins if each.is_local}
    return tuple(filter(os.path.exists, islice(paths.values(), _MOST_FOLDERS)))


@contextmanager
def requiring(origins: Iterable[Origin] = (), drafts: Location | None = None) -> Iterator[None]:
    """Tasks that are made inside must see these sources, and this run's own folder of drafts."""
    written = (drafts.path,) if drafts and drafts.is_local else ()
    token = _required.set((*source_paths(origins), *written))
    try:
        yield
    finally:
        _required.reset(token)


def required() -> Paths:
    return _required.get()


@contextmanager
def marking(folder: Location) -> Iterator[Paths]:
    """Yield a new empty file at a local destination, which a worker's own folder would lack."""
    with ExitStack() as stack:
        marks: Paths = ()
        if folder.is_local:
            home = Path(folder.path)
            nearest = next(filter(os.path.isdir, (home, *home.parents)), home)
            try:
                mark = tempfile.NamedTemporaryFile(prefix=".sogstream-", dir=nearest)  # noqa: SIM115
                marks = (stack.enter_context(mark).name,)
            except OSError as error:
                if nearest != home:
                    cause = folder.cause(error)
                    raise DestinationError(f"{folder.name} cannot be written: {cause}") from None
                marks = (folder.path,)  # the workers may have rights that the client lacks
        yield marks
