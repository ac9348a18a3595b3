"""HTTPS, FTP, SFTP and WebDAV servers on loopback. Each serves one folder and nothing above it."""

import contextlib
import functools
import os
import socket
import socketserver
import ssl
import threading
from pathlib import Path

import paramiko
import trustme
from cheroot import wsgi
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer
from wsgidav.wsgidav_app import WsgiDAVApp

from tests.support.server import Server

USER, PASSWORD = "scanner", "dummy-password"


class HttpsServer(Server):
    """A `Server` behind TLS. Clients must trust its `authority`."""

    def __init__(self, folder, **switches):
        super().__init__(folder, **switches)
        self.authority = trustme.CA()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert("127.0.0.1").configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def url(self, path=""):
        return super().url(path).replace("http", "https", 1)

    def client_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.authority.configure_trust(context)
        return context


@contextlib.contextmanager
def ftp_server(accounts, *, permissions="elradfmw", idle_seconds=300):
    """Yield the port. `accounts` maps each user to the folder that is their root."""

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout, timeout = 0, idle_seconds

    for user, folder in accounts.items():
        Handler.authorizer.add_user(user, PASSWORD, str(folder), perm=permissions)
    server = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            server.ioloop.loop(0.05, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield server.address[1]
    finally:
        stopping.set()
        thread.join()


@contextlib.contextmanager
def webdav_server(folder):
    """Yield the base URL."""
    app = WsgiDAVApp(
        {
            "provider_mapping": {"/": str(folder)},
            "simple_dc": {"user_mapping": {"*": True}},
            "logging": {"enable": False},
            "verbose": 0,
        }
    )
    server = wsgi.Server(("127.0.0.1", 0), app, request_queue_size=128)
    server.expiration_interval = 0.05  # how soon it sees that it must stop
    server.prepare()
    threading.Thread(target=server.serve, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.bind_addr[1]}"
    finally:
        server.stop()


@contextlib.contextmanager
def sftp_server(folder):
    """Yield the port."""
    host_key, transports = paramiko.ECDSAKey.generate(), []

    class Connection(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport = paramiko.Transport(self.request)
            transports.append(transport)
            transport.add_server_key(host_key)
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _Chroot, Path(folder))
            transport.start_server(server=_Login())
            transport.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            for transport in transports:
                transport.close()


class _Login(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        known = (username, password) == (USER, PASSWORD)
        return paramiko.AUTH_SUCCESSFUL if known else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


def _with_status(method):
    """SFTP answers with a status code where Python raises, or returns nothing."""

    @functools.wraps(method)
    def answer(*arguments):
        try:
            result = method(*arguments)
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        return paramiko.SFTP_OK if result is None else result

    return answer


class _OpenFile(paramiko.SFTPHandle):
    def stat(self):
        return paramiko.SFTPAttributes.from_stat(os.fstat(self.readfile.fileno()))


class _Chroot(paramiko.SFTPServerInterface):
    """The folder as `/`, with OpenSSH's behaviour."""

    def __init__(self, server, folder):
        super().__init__(server)
        self.folder = folder

    def local(self, path):
        return self.folder / self.canonicalize(path).lstrip("/")

    @_with_status
    def list_folder(self, path):
        describe = paramiko.SFTPAttributes.from_stat
        return [describe(entry.lstat(), entry.name) for entry in self.local(path).iterdir()]

    @_with_status
    def stat(self, path):
        return paramiko.SFTPAttributes.from_stat(self.local(path).stat())

    @_with_status
    def lstat(self, path):
        return paramiko.SFTPAttributes.from_stat(self.local(path).lstat())

    @_with_status
    def chattr(self, path, attr):
        self.local(path).chmod(attr.st_mode)
        return paramiko.SFTP_OK

    @_with_status
    def open(self, path, flags, attr):
        mode = "wb" if flags & os.O_WRONLY else "r+b" if flags & os.O_RDWR else "rb"
        handle = _OpenFile(flags)
        descriptor = os.open(self.local(path), flags, 0o666)
        handle.readfile = handle.writefile = os.fdopen(descriptor, mode, buffering=0)
        return handle

    @_with_status
    def remove(self, path):
        self.local(path).unlink()

    @_with_status
    def posix_rename(self, old, new):
        self.local(old).replace(self.local(new))

    def rename(self, old, new):
        return paramiko.SFTP_FAILURE if self.local(new).exists() else self.posix_rename(old, new)

    @_with_status
    def mkdir(self, path, attr):
        self.local(path).mkdir()

    @_with_status
    def rmdir(self, path):
        self.local(path).rmdir()
