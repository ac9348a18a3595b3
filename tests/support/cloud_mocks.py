"""Mocks of Azure Blob, GCS and a Hugging Face dataset on loopback, each over a dict of files.

They answer only the requests that adlfs, gcsfs and huggingface_hub make for small files.
Each takes `before`, which is called with every request; a Response that it returns is the answer.
"""

import base64
import contextlib
import hashlib
import json
import os
import re
import threading
from unittest import mock
from urllib.parse import unquote, urlsplit
from xml.sax.saxutils import escape

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

ACCOUNT, CONTAINER, REPOSITORY = "account", "scans", "datasets/acme/scans"
DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
COMMIT = "0" * 40


class _QuietHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextlib.contextmanager
def _serving(answer, before):
    lock = threading.Lock()

    @Request.application
    def app(request):
        request.get_data()
        with lock:
            return (before and before(request)) or answer(request)

    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_QuietHandler)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def _digest(data):
    return hashlib.sha1(data).hexdigest()


def _download(data, span, headers):
    """The answer to a GET or HEAD, with or without a range `a-b`."""
    headers = {"ETag": f'"{_digest(data)}"', "Last-Modified": DATE, **headers}
    if not (match := re.fullmatch(r"bytes=(\d+)-(\d*)", span or "")):
        return Response(data, 200, headers)
    start, stop = int(match[1]), min(int(match[2] or len(data)) + 1, len(data))
    if start >= stop:
        return Response(status=416)
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
    return Response(data[start:stop], 206, headers)


@contextlib.contextmanager
def azure_server(blobs, before=None, copy_states=("success",)):
    """Yield the connection string of an account with one container.

    A copy moves to the next of `copy_states` each time that its properties are asked for. Until
    it succeeds its target is empty, and it fails if its source is removed.
    """
    blocks, copies = {}, _Copies(blobs, copy_states)
    with _serving(lambda request: _azure(request, blobs, blocks, copies), before) as address:
        key = base64.b64encode(b"dummy-key").decode()
        connection = f"AccountName={ACCOUNT};AccountKey={key};BlobEndpoint={address}/{ACCOUNT}"
        # A client that misses the storage options must not go looking for credentials.
        with mock.patch.dict(os.environ, AZURE_STORAGE_CONNECTION_STRING=connection):
            yield connection


class _Copies:
    def __init__(self, blobs, states):
        self.blobs, self.states, self.running = blobs, states, {}

    def start(self, source, target):
        self.blobs[target], self.running[target] = b"", (source, list(self.states))
        return self.advance(target)

    def advance(self, target):
        if target not in self.running:
            return {}
        source, states = self.running[target]
        state = states.pop(0) if source in self.blobs else "failed"
        if state != "pending":
            del self.running[target]
        if state == "success":
            self.blobs[target] = self.blobs[source]
        return {"x-ms-copy-status": state}


def _azure(request, blobs, blocks, copies):
    def refusal(status, code):
        return Response(status=status, headers={"x-ms-error-code": code})

    def blob_name(path):
        return path.removeprefix(f"/{ACCOUNT}/{CONTAINER}").lstrip("/")

    name, operation = blob_name(request.path), request.args.get("comp")
    if operation == "list":
        return _blob_list(request, blobs)
    if not name:
        exists = refusal(409, "ContainerAlreadyExists")
        return exists if request.method == "PUT" else Response(headers={"Last-Modified": DATE})
    if request.method == "PUT":
        if operation == "block":
            blocks[name, request.args["blockid"]] = request.data
            return Response(status=201)
        if request.headers.get("If-None-Match") == "*" and name in blobs:
            return refusal(409, "BlobAlreadyExists")
        if source := request.headers.get("x-ms-copy-source"):
            if (source := blob_name(unquote(urlsplit(source).path))) not in blobs:
                return refusal(404, "BlobNotFound")
            return Response(status=202, headers=copies.start(source, name))
        if operation == "blocklist":
            listed = re.findall(r"<Latest>(.*?)</Latest>", request.data.decode())
            blobs[name] = b"".join(blocks.pop((name, block)) for block in listed)
        else:
            blobs[name] = request.data
        return Response(status=201)
    if name not in blobs:
        return refusal(404, "BlobNotFound")
    if request.method == "DELETE":
        del blobs[name]
        return Response(status=202)
    span = request.headers.get("x-ms-range")
    copy = copies.advance(name) if request.method == "HEAD" else {}
    return _download(blobs[name], span, {"x-ms-blob-type": "BlockBlob", **copy})


def _blob_list(request, blobs):
    prefix, entries = request.args.get("prefix", ""), {}
    for name in sorted(name for name in blobs if name.startswith(prefix)):
        first, slash, _ = name.removeprefix(prefix).partition("/")
        if slash and request.args.get("delimiter"):
            folder = f"{prefix}{first}/"
            entries[folder] = f"<BlobPrefix><Name>{escape(folder)}</Name></BlobPrefix>"
        else:
            entries[name] = (
                f"<Blob><Name>{escape(name)}</Name><Properties>"
                f"<Last-Modified>{DATE}</Last-Modified><Etag>{_digest(blobs[name])}</Etag>"
                f"<Content-Length>{len(blobs[name])}</Content-Length>"
                "<BlobType>BlockBlob</BlobType></Properties></Blob>"
            )
    body = (
        f'<?xml version="1.0" encoding="utf-8"?><EnumerationResults ContainerName="{CONTAINER}">'
        f"<Prefix>{escape(prefix)}</Prefix><Delimiter>/</Delimiter>"
        f"<Blobs>{''.join(entries.values())}</Blobs><NextMarker/></EnumerationResults>"
    )
    return Response(body, content_type="application/xml")


@contextlib.contextmanager
def gcs_server(objects, before=None, location_type="region"):
    """Yield the storage options of a project with one bucket, which can be read and uploaded to."""
    uploads = {}
    with _serving(lambda asked: _gcs(asked, objects, uploads, location_type), before) as address:
        # The first keeps gcsfs from using gRPC, and the second makes its defaults lead here too.
        settings = {
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "STORAGE_EMULATOR_HOST": address,
        }
        with mock.patch.dict(os.environ, settings):
            yield {"endpoint_url": address, "token": "anon", "project": "dummy"}


def _gcs(request, objects, uploads, location_type):
    def described(name):
        data = objects[name]
        return {"name": name, "size": str(len(data)), "etag": _digest(data), "generation": "1"}

    if request.path.startswith("/upload/"):
        if (name := request.args.get("upload")) is None:
            uploads[name := request.json["name"]] = b""
            return Response(headers={"Location": f"{request.base_url}?upload={name}"})
        uploads[name] += request.data
        if request.headers.get("Content-Range", "").endswith("*"):
            return Response(status=308, headers={"Range": f"bytes=0-{len(uploads[name]) - 1}"})
        objects[name] = uploads.pop(name)
        return _json(described(name))
    operation, _, name = request.path.partition(f"/b/{CONTAINER}/")[2].partition("/")
    if operation == "storageLayout":
        return _json({"locationType": location_type})
    if not name:
        prefix = request.args.get("prefix", "")
        return _json({"items": [described(name) for name in objects if name.startswith(prefix)]})
    if name not in objects:
        return Response(status=404)
    if request.args.get("alt") == "media":
        return _download(objects[name], request.headers.get("Range"), {})
    return _json(described(name))


def _json(value):
    return Response(json.dumps(value), content_type="application/json")


@contextlib.contextmanager
def hugging_face_server(files, home, before=None):
    """Yield the endpoint of a hub with one dataset. The client keeps its own files in `home`."""
    with _serving(lambda request: _hub(request, files), before) as endpoint:
        # The client reads these when it is imported, so that its defaults lead here too.
        settings = {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "HF_TOKEN": "dummy-token"}
        switches = {f"HF_HUB_DISABLE_{name}": "1" for name in ("TELEMETRY", "XET", "PROGRESS_BARS")}
        with (
            mock.patch.dict(os.environ, settings | switches),
            mock.patch("huggingface_hub.constants.ENDPOINT", endpoint),
            mock.patch(
                "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE",
                endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            ),
        ):
            yield endpoint


def _hub(request, files):
    missing = Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
    if request.path.startswith(prefix := f"/{REPOSITORY}/resolve/main/"):
        if (name := request.path.removeprefix(prefix)) not in files:
            return missing
        return _download(files[name], request.headers.get("Range"), {"X-Repo-Commit": COMMIT})
    if not (match := re.fullmatch(rf"/api/{REPOSITORY}(?:/([\w-]+)/main/?(.*))?", request.path)):
        return missing

    operation, folder = match.groups()
    if operation == "tree":
        prefix = f"{folder}/" if folder else ""
        deep = request.args.get("recursive", "").lower() == "true"
        found = [
            entry
            for name, entry in _tree(files).items()
            if name.startswith(prefix) and (deep or "/" not in name.removeprefix(prefix))
        ]
        return _json(found) if found or not folder else missing
    if operation == "paths-info":
        tree = _tree(files)
        names = request.json["paths"] if request.is_json else request.form.getlist("paths")
        return _json([tree[name] for name in names if name in tree])
    if operation == "preupload":
        how = {"uploadMode": "regular", "shouldIgnore": False}
        return _json({"files": [{"path": file["path"], **how} for file in request.json["files"]]})
    if operation == "commit":
        for change in map(json.loads, request.data.splitlines()):
            if change["key"] == "file":
                files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
            elif (
                change["key"] == "deletedFile" and files.pop(change["value"]["path"], None) is None
            ):
                return missing
        url = f"{request.host_url}{REPOSITORY}/commit/{COMMIT}"
        return _json({"commitUrl": url, "commitOid": COMMIT})
    return _json({"id": REPOSITORY.removeprefix("datasets/"), "sha": COMMIT})


def _tree(files):
    """The hub's description of every file and folder, by path."""
    tree = {}
    for name, data in files.items():
        tree[name] = {"type": "file", "path": name, "size": len(data), "oid": _digest(data)}
        while name := name.rpartition("/")[0]:
            tree[name] = {"type": "directory", "path": name, "oid": COMMIT}
    return tree
