"""Files at HTTP URLs, on servers with and without range requests."""

from __future__ import annotations

from collections.abc import Callable
from urllib.parse import quote, unquote

from sogstream.errors import SourceError
from sogstream.sources.copies import Download, LocalCopy, TemporaryFile
from sogstream.sources.files import Fetched, File, Opened, Place, Version, not_a_file
from sogstream.sources.http_client import Client, public_name
from sogstream.sources.http_replies import NotModifiedError, RangeRefusedError, Reply

_SMALL_FILE = 2**17  # cheaper to take whole than to ask again for a part
_UPLOAD_SECONDS = 60  # files dated this little after their JSON are taken to have come with it


class HttpPlace(Place):
    remote = True

    def __init__(self, url: str, client: Client) -> None:
        self.url, self._client = url.partition("#")[0], client
        self.name = public_name(url)
        self._copy: LocalCopy | None = None  # set once the server has shown it serves no ranges

    @property
    def plain_name(self) -> str:
        return unquote(self.name)

    @property
    def parent(self) -> HttpPlace:
        return self._with_path(lambda path: path.rstrip("/").rpartition("/")[0] + "/")

    def child(self, path: str) -> HttpPlace:
        quoted = quote(path, errors="replace")
        return self._with_path(lambda folder: f"{folder.rstrip('/')}/{quoted}")

    def _with_path(self, change: Callable[[str], str]) -> HttpPlace:
        path, mark, query = self.url.partition("?")  # a token in the query covers the folder
        return HttpPlace(change(path) + mark + query, self._client)

    def neighbour(self, opened: Opened, path: str) -> File:
        return _Dated(self.parent.child(path), self, opened)

    def read(self, limit: int) -> Fetched:
        if self._copy is None:
            return self.read_again(limit)
        fetched = self.read_range(0, limit)
        self.check_size(fetched.version.size or 0, limit)
        return fetched

    def read_again(self, limit: int, unless: str | None = None) -> Fetched:
        body = _WholeBody(self, limit)
        reply = self._client.get(self.url, None, body, unless=unless)
        return Fetched(body.data, reply.version)

    def confirm(self, opened: Opened) -> Version:
        try:
            return super().confirm(opened)
        except NotModifiedError:
            return opened.version

    def read_range(self, start: int, stop: int | None) -> Fetched:
        if self.name.endswith("/"):
            raise not_a_file(self)
        fetched = self._ask(start, stop)
        if fetched is None and start < 0 and (probe := self._ask(0, 1)):
            size = probe.version.size or 0  # it serves ranges, but none counted from the end
            fetched = self._ask(max(0, size + start), size)
        if fetched is not None:
            return fetched
        self._copy = self._copy or LocalCopy()
        return self._copy.read_range(start, stop, self._download_copy)

    def _ask(self, start: int, stop: int | None) -> Fetched | None:
        """The range, or None if the server does not serve it."""
        data, version, wanted = bytearray(), None, None
        while self._copy is None:
            body = _RangeBody(tail=start < 0)
            try:
                asked = f"{start}" if stop is None else f"{start}-{stop - 1}"
                reply = self._client.get(self.url, asked, body)
            except RangeRefusedError:
                break
            if body.file is not None:
                self._copy = LocalCopy((body.file, reply.version))
            if reply.span is None or reply.compressed:
                break
            version, wanted = version or reply.version, range(reply.version.size or 0)[start:stop]
            if reply.version.differs_from(version):
                raise self.changed()
            if not reply.span or reply.span != wanted[: len(reply.span)]:
                raise SourceError(f"{self.name}: asked for bytes {asked}, but got {reply.span}")
            data = data + body.data if data else body.data
            if reply.span == wanted:
                return Fetched(data, version)
            start, stop = reply.span.stop, wanted.stop  # some servers cap the size of an answer
        return None

    def _download_copy(self) -> Download:
        body = _RangeBody(tail=False)
        reply = self._client.get(self.url, None, body)
        if body.file is None:
            raise SourceError(f"{self.name}: asked for the whole file, but got {reply.span}")
        return body.file, reply.version


class _WholeBody:
    def __init__(self, file: File, limit: int) -> None:
        self._file, self._limit = file, limit
        self.data = bytearray()

    def start(self, reply: Reply) -> bool:
        if reply.span is not None and len(reply.span) != reply.version.size:
            raise SourceError(f"{self._file.name}: asked for the whole file, but got a part")
        self._file.check_size(reply.length or 0, self._limit)
        self.data.clear()
        return True

    def write(self, data: bytes) -> None:
        self._file.check_size(len(self.data) + len(data), self._limit)
        self.data += data


class _RangeBody:
    """Keeps a range in memory, and a whole file sent in its place on disk."""

    def __init__(self, *, tail: bool) -> None:
        self._tail = tail
        self.data = bytearray()
        self.file: TemporaryFile | None = None

    def start(self, reply: Reply) -> bool:
        self.data.clear()
        self.file = None
        if reply.span is not None:
            return not reply.compressed  # a range of gzipped bytes is of no use
        if self._tail and reply.offers_ranges and (reply.length or 0) > _SMALL_FILE:
            return False
        self.file = TemporaryFile()
        return True

    def write(self, data: bytes) -> None:
        if self.file is None:
            self.data += data
        else:
            self.file.append(data)


class _Dated(File):
    """A file beside a JSON. Asking for every ETag at `open` would double the requests, so
    the JSON is looked at again only if the file's date does not vouch for it."""

    remote = True

    def __init__(self, file: HttpPlace, document: HttpPlace, opened: Opened) -> None:
        self.name = file.name
        self._file, self._document, self._opened = file, document, opened
        self._first: Version | None = None

    def read(self, limit: int) -> Fetched:
        return self._checked(self._file.read(limit))

    def read_range(self, start: int, stop: int | None) -> Fetched:
        return self._checked(self._file.read_range(start, stop))

    def _checked(self, fetched: Fetched) -> Fetched:
        self._first = self._first or fetched.version
        if fetched.version.differs_from(self._first):
            raise self.changed()
        then, modified = self._opened.version, fetched.version.modified
        if not _came_with(then, modified):
            now = self._document.confirm(self._opened)
            # A date in the server's own future is a wrong clock, not a new upload.
            since_open = (
                modified and then.seen and then.seen < modified <= (fetched.version.seen or 0)
            )
            if since_open and now.modified == then.modified:
                raise self.changed()
        return fetched


def _came_with(document: Version, modified: float | None) -> bool:
    """Whether a file of this date was there with the JSON when that was read."""
    if not (modified and document.modified and document.seen):
        return False
    latest = min(document.seen, document.modified + _UPLOAD_SECONDS)
    return modified <= document.modified or modified < latest
