"""An S3 server on loopback (moto) with one bucket, dummy keys and a log of requests."""

import os
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest import mock

import s3fs
from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

KEY, SECRET = "dummy-key", "dummy-secret"
# A client that misses the storage options must still find neither real keys nor a real host.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}


@dataclass
class Request:
    method: str
    path: str  # /bucket/key
    query: str
    range: str | None
    if_none_match: str | None
    status: int | None = None
    bytes_sent: int = 0


@dataclass
class S3:
    # moto's buckets are shared by the whole process, so each server has a name of its own.
    bucket: str = field(default_factory=lambda: f"bucket-{uuid.uuid4().hex[:12]}")
    endpoint: str = ""
    requests: list = field(default_factory=list)
    before: Callable | None = None  # called with each Request; a status it returns is the answer

    @property
    def storage_options(self):
        return {"key": KEY, "secret": SECRET, "endpoint_url": self.endpoint}

    @property
    def fs(self):
        """A filesystem to set up and inspect the bucket with, which caches no listings."""
        return s3fs.S3FileSystem(**self.storage_options, use_listings_cache=False)

    @property
    def bytes_sent(self):
        return sum(request.bytes_sent for request in self.requests)

    def url(self, key=""):
        return f"s3://{self.bucket}/{key}"

    def put(self, key, data):
        self.fs.pipe_file(self.url(key), data)
        return self.url(key)

    def reset(self):
        """Forget the log."""
        self.requests = []


@contextmanager
def s3_server():
    """Yield an `S3` with an empty bucket and an empty log."""
    s3 = S3()
    app = _logged(create_backend_app("s3"), s3)
    with ExitStack() as stack:
        server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_QuietHandler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        s3.endpoint = f"http://127.0.0.1:{server.server_port}"

        inherited = {name: value for name, value in os.environ.items() if name[:4] != "AWS_"}
        environment = inherited | ENVIRONMENT | {"AWS_ENDPOINT_URL": s3.endpoint}
        stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        stack.callback(s3fs.S3FileSystem.clear_instance_cache)
        s3.fs.mkdir(s3.bucket)
        s3.reset()
        yield s3


class _QuietHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


def _logged(app, s3):
    def logged_app(environ, start_response):
        keys = ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "HTTP_RANGE", "HTTP_IF_NONE_MATCH")
        request = Request(*map(environ.get, keys))
        s3.requests.append(request)

        def start(status, *rest):
            request.status = int(status.split()[0])
            return start_response(status, *rest)

        if s3.before and (status := s3.before(request)):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start(f"{status} Refused", [("Content-Length", "0")])
            return []
        body = b"".join(app(environ, start))
        request.bytes_sent = len(body)
        return [body]

    return logged_app
