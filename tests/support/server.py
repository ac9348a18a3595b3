"""An HTTP server on loopback that logs its requests and has the habits of real servers.

with Server(folder, ranges=False) as server:
    server.switches.latency = 0.05
    server.script(faults.status(503), faults.reset(), path="scan.sog")
    fetch(server.url("scan.sog"))
    assert len(server.requests) == 3
"""

import contextlib
import dataclasses
import re
import socket
import socketserver
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import quote, unquote

from tests.support.responses import Switches, respond

WRITE_SIZE = 65_536


@dataclasses.dataclass
class Request:
    method: str
    target: str  # exactly as sent
    headers: Message = dataclasses.field(repr=False)  # `get` ignores case
    status: int | None = None  # None if no response began
    bytes_sent: int = 0  # of the body

    @property
    def path(self):
        """The file asked for, unquoted and relative to the folder."""
        return unquote(re.sub(r"^\w+://[^/]*", "", self.target.partition("?")[0])).lstrip("/")

    @property
    def query(self):
        return self.target.partition("?")[2]

    @property
    def range(self):
        return self.headers.get("Range")

    @property
    def proxied(self):
        return not self.target.startswith("/")


class Server(socketserver.ThreadingTCPServer):
    """Serves `folder` inside a `with` block. Keywords are `Switches`. It connects to nothing."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder, **switches):
        self.folder = Path(folder)
        self.switches = Switches(**switches)
        self.requests = []
        self.stopping = threading.Event()
        self.connections = set()
        self._faults = []
        self._lock = threading.Lock()
        super().__init__(("127.0.0.1", 0), _Handler)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def url(self, path=""):
        """The URL of a file in the folder. The path is quoted, so add any query afterwards."""
        return f"http://127.0.0.1:{self.server_address[1]}/{quote(str(path))}"

    @property
    def bytes_sent(self):
        return sum(request.bytes_sent for request in self.requests)

    def reset(self):
        """Forget the log and any unused faults; the switches stay."""
        with self._lock:
            self.requests, self._faults = [], []

    def script(self, *faults, path=None):
        """Answer the next requests (for `path`, if given) with these faults; None is no fault."""
        with self._lock:
            self._faults += [(path, fault) for fault in faults]

    def take_fault(self, request):
        with self._lock:
            for index, (path, fault) in enumerate(self._faults):
                if path in (None, request.path):
                    del self._faults[index]
                    return fault
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # clients may hang up when they like
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        switches = self.server.switches
        # `self.path` has had its leading slashes merged.
        self.entry = Request(self.command, self.requestline.split()[1], self.headers)
        self.server.requests.append(self.entry)
        if switches.before:
            switches.before(self.entry)
        self.pause(switches.latency)
        response = respond(self.entry, self.server.folder, switches)
        if fault := self.server.take_fault(self.entry):
            fault(self, response)
        else:
            self.send(response)

    do_HEAD = do_GET

    def pause(self, seconds):
        self.server.stopping.wait(seconds)

    def send(self, response):
        self.send_head(response)
        self.send_body(response.body)
        self.end_body()

    def send_head(self, response):
        self.entry.status = response.status
        self.framing = self.server.switches.framing
        framing_header = {
            "length": {"Content-Length": len(response.body)},
            "chunked": {"Transfer-Encoding": "chunked"},
            "close": {"Connection": "close"},
        }[self.framing]
        self.send_response(response.status)
        for name, value in (response.headers | framing_header).items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_body(self, data):
        if self.command == "HEAD":
            return
        for start in range(0, len(data), WRITE_SIZE):
            piece = data[start : start + WRITE_SIZE]
            # Counted first, so that the log is complete once the client has its answer.
            self.entry.bytes_sent += len(piece)
            if self.framing == "chunked":
                piece = b"%x\r\n%b\r\n" % (len(piece), piece)
            self.wfile.write(piece)

    def end_body(self):
        if self.framing == "chunked" and self.command != "HEAD" and self.entry.status != 304:
            self.wfile.write(b"0\r\n\r\n")
