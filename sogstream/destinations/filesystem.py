"""A folder on any fsspec filesystem. Object stores write a key whole or not at all."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from sogstream.destinations.failures import attempt
from sogstream.destinations.folders import Chunk, Folder, folders_of, joined
from sogstream.errors import DestinationError, ExistsError, SourceError
from sogstream.redaction import without_secrets
from sogstream.sources.filesystem import FsspecPlace, connect, speaks
from sogstream.threads import gather

T = TypeVar("T")


def connect_to_write(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    if url.lower().startswith(("http://", "https://")):
        raise DestinationError(f"{without_secrets(url)} cannot be written: HTTP is read-only")
    try:
        return connect(url, options)
    except SourceError as error:
        raise DestinationError(str(error)) from None


class FsspecFolder(Folder):
    remote = True

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self._path = filesystem, path
        self.name = self.address = FsspecPlace(filesystem, path).address
        self.in_process = speaks(filesystem, "memory")

    def keys(self) -> list[str]:
        self._filesystem.invalidate_cache()
        found: list[str] = self._do(lambda: self._filesystem.find(self._path))
        if self._path in found:
            raise ExistsError(f"{self.name} is a file; expected a folder, or nothing")
        return [path.removeprefix(f"{self._path}/") for path in found if not path.endswith("/")]

    def read(self, key: str) -> bytes:
        data: bytes = self._do(lambda: self._filesystem.cat_file(f"{self._path}/{key}"))
        return data

    def write(self, key: str, parts: Iterable[Chunk]) -> None:
        path, data = f"{self._path}/{key}", joined(parts)

        def action() -> None:
            if self._filesystem.async_impl:  # an object store: no folders, and no half keys
                self._filesystem.pipe_file(path, data)
                return
            self._filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            file = self._filesystem.open(path, "wb", autocommit=False)
            with file:
                file.write(data)
            file.commit()

        self._do(action)

    def remove(self, keys: Sequence[str]) -> None:
        paths = [f"{self._path}/{key}" for key in keys]
        # `rm` would read brackets in a name as a pattern, and could remove a neighbour's files.
        gather(lambda path: self._do(lambda: self._filesystem.rm_file(path)), paths, remote=True)
        if not self._filesystem.async_impl:
            for folder in folders_of(keys):
                with suppress(OSError):  # not empty
                    self._filesystem.rmdir(f"{self._path}/{folder}")

    def _do(self, action: Callable[[], T]) -> T:
        return attempt(self.name, self._filesystem.storage_options, action)
