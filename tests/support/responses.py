"""The test server's switches, and the response that they give to a request."""

import gzip
import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import quote


@dataclass
class Response:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@dataclass(slots=True)  # so that a misspelt switch is an error
class Switches:
    ranges: bool = True  # False ignores Range, as `python -m http.server` does
    suffix_ranges: bool | int = True  # False ignores `bytes=-N`; a status refuses it
    head: bool | int = True  # a status refuses HEAD, and False is 405
    etag: bool = True
    last_modified: bool = True
    # Whatever the client accepts. "dynamic" always answers 200; with "stored", as on S3, ranges
    # apply to the gzipped bytes.
    gzip: str | None = None
    framing: str = "length"  # or, with no Content-Length, "chunked" or "close"
    latency: float = 0  # seconds added to each request
    query: str | None = None  # the raw query that every request needs, or 403
    headers: dict = field(default_factory=dict)  # those that every request needs, or 401
    missing: int = 404
    listing: bool = False
    redirects: dict = field(default_factory=dict)  # start of a raw target -> URL that replaces it
    redirect_status: int = 302
    proxy: bool = False  # serve absolute-form targets from the folder, whatever their host
    before: Callable | None = None  # called with each Request before it is answered


def respond(request, folder, switches):
    if request.proxied and not switches.proxy:
        return Response(400)
    if request.method == "HEAD" and switches.head is not True:
        return Response(switches.head or 405)
    if switches.query is not None and request.query != switches.query:
        return Response(403)
    if any(request.headers.get(name) != value for name, value in switches.headers.items()):
        return Response(401)
    for prefix, url in switches.redirects.items():
        if request.target.startswith(prefix):
            location = url + request.target.removeprefix(prefix)
            return Response(switches.redirect_status, {"Location": location})

    path = folder / request.path
    if ".." not in request.path.split("/"):
        if path.is_file():
            return _file(request, path, switches)
        if path.is_dir() and switches.listing:
            return _listing(path)
    return Response(switches.missing)


def _listing(folder):
    names = sorted(entry.name + "/" * entry.is_dir() for entry in folder.iterdir())
    links = "".join(f'<a href="{quote(name)}">{html.escape(name)}</a>\n' for name in names)
    return Response(200, {"Content-Type": "text/html"}, f"<!DOCTYPE html>\n{links}".encode())


def _file(request, path, switches):
    stat = path.stat()
    headers = {"Content-Type": "application/octet-stream"}
    if switches.etag:
        headers["ETag"] = f'"{stat.st_ino:x}-{stat.st_mtime_ns:x}-{stat.st_size:x}"'
    if switches.last_modified:
        headers["Last-Modified"] = formatdate(stat.st_mtime, usegmt=True)
    if request.headers.get("If-Match", "*") not in ("*", headers.get("ETag")):
        return Response(412)
    if request.headers.get("If-None-Match", "") == headers.get("ETag"):
        return Response(304, headers)

    size, gzipped = stat.st_size, None
    if switches.gzip:
        headers["Content-Encoding"] = "gzip"
        gzipped = gzip.compress(path.read_bytes(), compresslevel=1, mtime=0)
        size = len(gzipped)

    status, start, stop = 200, 0, size
    if switches.ranges and switches.gzip != "dynamic":
        headers["Accept-Ranges"] = "bytes"
        validators = (None, headers.get("ETag"), headers.get("Last-Modified"))
        if request.headers.get("If-Range") in validators:
            status, start, stop = _span(request.range, size, switches.suffix_ranges)
    if status >= 400:
        return Response(status, {"Content-Range": f"bytes */{size}"} if status == 416 else {})
    if status == 206:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"

    if gzipped:
        return Response(status, headers, gzipped[start:stop])
    with path.open("rb") as file:
        file.seek(start)
        return Response(status, headers, file.read(stop - start))


def _span(header, size, suffix_ranges):
    """The status, start and stop that answer a Range header."""
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", header or ""):
        start = int(match[1])
        stop = min(int(match[2]) + 1, size) if match[2] else size
    elif suffix_ranges and (match := re.fullmatch(r"bytes=-(\d+)", header or "")):
        if suffix_ranges is not True:
            return suffix_ranges, 0, 0
        start, stop = max(size - int(match[1]), 0), size
    else:
        return 200, 0, size
    return 206 if start < stop else 416, start, stop
