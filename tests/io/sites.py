"""A folder on each kind of filesystem, which tests fill and inspect without sogstream."""

import tarfile
from contextlib import contextmanager

import fsspec

from tests.support import cloud_mocks, file_servers
from tests.support.file_servers import PASSWORD, USER
from tests.support.server import Server
from tests.support.synthetic import write_file

WRITABLE = ["local", "memory", "s3", "ftp", "sftp", "webdav", "azure", "hf"]
READABLE = [*WRITABLE, "http", "https", "tar"]


class Site:
    """`url(key)` and `options` are for sogstream. `put` and `files` go round it."""

    def __init__(self, base, options=None):
        self.base, self.options = base, options or {}

    def url(self, key):
        return f"{self.base}/{key}"

    def cached(self, key, folder):
        """The URL and the options that read `key` through a cache in `folder`."""
        options = {"simplecache": {"cache_storage": str(folder)}}
        protocol = fsspec.core.split_protocol(self.url(key))[0] or "file"
        return f"simplecache::{self.url(key)}", options | {protocol: self.options}


class OnDisk(Site):
    def __init__(self, folder, base, options=None):
        super().__init__(base, options)
        self.folder = folder

    def put(self, files):
        for key, data in files.items():
            write_file(self.folder / key, data)

    def files(self, key):
        return files_in(self.folder / key)


class InTar(OnDisk):
    def url(self, key):
        return f"tar://{key}::{self.base}"

    def put(self, files):
        super().put(files)
        with tarfile.open(self.base, "w") as archive:
            for path in sorted(self.folder.iterdir()):
                archive.add(path, path.name)


class InDict(Site):
    def __init__(self, contents, base, options):
        super().__init__(base, options)
        self.contents = contents

    def put(self, files):
        self.contents.update(files)

    def files(self, key):
        return {
            name.removeprefix(f"{key}/"): data
            for name, data in self.contents.items()
            if name.startswith(f"{key}/")
        }


class OnFsspec(Site):
    def __init__(self, fs, base, options=None):
        super().__init__(base, options)
        self.fs = fs

    def put(self, files):
        self.fs.pipe({self.url(key): data for key, data in files.items()})

    def files(self, key):
        names = self.fs.find(self.url(key))
        return {name.partition(f"/{key}/")[2]: self.fs.cat_file(name) for name in names}


def files_in(folder, prefix=""):
    """Name -> bytes of every file below a local folder, hidden ones too."""
    return {
        prefix + path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


@contextmanager
def start(kind, folder, request):
    """Yield a Site of this kind. `folder` is empty, and its own."""
    contents = {}
    match kind:
        case "local":
            yield OnDisk(folder, str(folder))
        case "memory":
            fs = fsspec.filesystem("memory")
            yield OnFsspec(fs, f"memory://{folder.name}")
            fs.rm(f"memory://{folder.name}", recursive=True)
        case "tar":
            yield InTar(folder, str(folder.with_suffix(".tar")))
        case "http":
            with Server(folder, listing=True) as server:
                yield OnDisk(folder, server.url().rstrip("/"))
        case "https":
            with file_servers.HttpsServer(folder, listing=True) as server:
                yield OnDisk(folder, server.url().rstrip("/"), {"ssl": server.client_context()})
        case "s3":
            s3 = request.getfixturevalue("s3")
            yield OnFsspec(s3.fs, s3.url(folder.name), s3.storage_options)
        case "ftp":
            with file_servers.ftp_server({USER: folder}) as port:
                yield OnDisk(folder, f"ftp://{USER}:{PASSWORD}@127.0.0.1:{port}")
        case "sftp":
            with file_servers.sftp_server(folder) as port:
                options = {"look_for_keys": False, "allow_agent": False}
                yield OnDisk(folder, f"sftp://{USER}:{PASSWORD}@127.0.0.1:{port}", options)
        case "webdav":
            with file_servers.webdav_server(folder) as address:
                (folder / "files").mkdir()
                yield OnDisk(folder / "files", "webdav://files", {"base_url": address})
        case "azure":
            with cloud_mocks.azure_server(contents) as connection:
                options = {"connection_string": connection}
                yield InDict(contents, f"az://{cloud_mocks.CONTAINER}", options)
        case "hf":
            with cloud_mocks.hugging_face_server(contents, folder) as endpoint:
                options = {"endpoint": endpoint, "token": "dummy-token"}
                yield InDict(contents, f"hf://{cloud_mocks.REPOSITORY}", options)
