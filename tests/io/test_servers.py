"""Whatever a server's habits, the values are those of the local file."""

import base64
import functools
import http.server
import pickle
import threading
import zipfile

import fsspec
import pytest

import sogstream
from tests.io.conftest import in_folder
from tests.support.reference import assert_same
from tests.support.server import Server
from tests.support.synthetic import write_file, zip_bytes

SIGNATURE = "X-Amz-Credential=a%2Fb%2fc&Signature=x%3D%7E+y~*,;[1]::z&empty=&flag"
BASIC = "Basic " + base64.b64encode(b"me:p@ss/word").decode()
HABITS = {
    "ordinary": {},
    "no ranges": {"ranges": False},
    "no HEAD": {"head": 403},
    "suffix ignored": {"suffix_ranges": False},
    "suffix 416": {"suffix_ranges": 416},
    "suffix 400": {"suffix_ranges": 400},
    "suffix 501": {"suffix_ranges": 501},
    "gzip on the fly": {"gzip": "dynamic", "framing": "chunked"},
    "stored gzipped": {"gzip": "stored"},
    "chunked": {"framing": "chunked"},
    "no length, no ranges": {"framing": "close", "ranges": False},
    "no validators": {"etag": False, "last_modified": False},
    "403 for what is missing": {"missing": 403},
    "listings": {"listing": True},
}


def read(url, **options):
    return sogstream.open(url, storage_options=options).read()


@pytest.mark.parametrize("name", ["scan.sog", "scan"])
@pytest.mark.parametrize("habit", HABITS)
def test_habits(site, expected, habit, name):
    with Server(site, **HABITS[habit]) as server:
        assert_same(read(server.url(name)), expected)


@pytest.mark.parametrize("name", ["scan.sog", "scan", "scan/", "scan/meta.json"])
def test_pythons_own_server(site, expected, name):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert_same(read(f"http://127.0.0.1:{server.server_port}/{name}"), expected)
        finally:
            server.shutdown()


def test_a_server_that_caps_its_answers(server, expected):
    def cap(request):
        start, stop = request.range.removeprefix("bytes=").split("-")
        if start:
            request.headers.replace_header(
                "Range", f"bytes={start}-{min(int(stop), int(start) + 19_999)}"
            )

    server.switches.before = cap
    assert_same(read(server.url("scan.sog")), expected)


@pytest.mark.parametrize("name", ["scan.sog", "scan/", "scan/meta.json"])
def test_a_signature_is_sent_byte_for_byte(server, expected, name):
    server.switches.query = SIGNATURE
    assert_same(read(f"{server.url(name)}?{SIGNATURE}#fragment"), expected)
    assert {request.query for request in server.requests} == {SIGNATURE}


def test_a_path_is_sent_byte_for_byte(server, files, expected):
    write_file(server.folder / "a/b c~é.sog", zip_bytes(files))
    assert_same(read(server.url() + "a%2Fb c%7Eé.sog"), expected)
    assert {request.target for request in server.requests} == {"/a%2Fb%20c%7E%C3%A9.sog"}


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_to_a_signed_url(site, server, expected, status):
    server.switches.query = SIGNATURE
    redirects = {"/latest": f"{server.url('scan.sog')}?{SIGNATURE}"}
    with Server(site, redirects=redirects, redirect_status=status) as front:
        assert_same(read(front.url("latest")), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Authorization": BASIC}},
        {"client_kwargs": {"headers": {"Authorization": BASIC}}},
        {"http": {"headers": {"authorization": BASIC}}},
        {"auth": ("me", "p@ss/word")},
        None,
    ],
    ids=["headers", "client_kwargs", "by protocol", "auth", "in the URL"],
)
def test_credentials(server, expected, options, tmp_path, monkeypatch):
    netrc = write_file(tmp_path / "netrc", b"machine 127.0.0.1 login other password other")
    monkeypatch.setenv("NETRC", str(netrc))  # must not get in the way
    server.switches.headers = {"Authorization": BASIC}
    url = server.url("scan/").replace("://", "://" if options else "://me:p%40ss%2Fword@")
    assert_same(read(url, **options or {}), expected)


@pytest.mark.parametrize(
    "option", [{"retries": "3"}, {"timeout": "3"}, {"headers": 3}, {"auth": "a"}]
)
def test_a_bad_option_is_named(server, option):
    with pytest.raises(sogstream.OptionError, match=next(iter(option))):
        read(server.url("scan.sog"), **option)


def test_proxy_variables(site, server, expected, monkeypatch):
    with Server(site, proxy=True, headers={"Proxy-Authorization": BASIC}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url().replace("://", "://me:p%40ss%2Fword@"))
        assert_same(read(server.url("scan.sog")), expected)
        assert not server.requests
        proxy.reset()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert_same(read(server.url("scan.sog")), expected)
        assert not proxy.requests


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("member", ["a/scan.sog", "b", "b/meta.json"])
def test_a_scene_inside_a_larger_zip(server, files, expected, member, compression):
    bundle = zip_bytes(files)
    members = {"a/scan.sog": bundle, **in_folder("b", files), "other.sog": bundle}
    write_file(server.folder / "all.zip", zip_bytes(members, compression=compression))
    server.switches.query, server.switches.headers = SIGNATURE, {"X-Key": "1"}
    url = f"zip://{member}::{server.url('all.zip')}?{SIGNATURE}"
    scene = sogstream.open(url, storage_options={"http": {"headers": {"X-Key": "1"}}})
    assert_same(pickle.loads(pickle.dumps(scene)).read(), expected)
    assert server.bytes_sent < len(bundle) + 32_000


@pytest.mark.parametrize(
    ("chain", "name"),
    [
        ("simplecache::", "scan.sog"),
        ("simplecache::", "scan/meta.json"),
        ("filecache::", "scan.sog"),
        ("zip://meta.json::simplecache::", "scan.sog"),
    ],
)
def test_a_cache_spares_the_second_download(server, expected, tmp_path, chain, name):
    options = {chain.split("::")[-2]: {"cache_storage": str(tmp_path / "cache")}}
    assert_same(read(chain + server.url(name), **options), expected)
    server.reset()
    assert_same(read(chain + server.url(name), **options), expected)
    assert not server.requests


@pytest.mark.parametrize("name", ["scan.sog", "scan", "scan/", "scan/meta.json"])
def test_s3(s3, site, expected, name):
    s3.fs.put(str(site), s3.url("published"), recursive=True)
    assert_same(read(s3.url(f"published/{name}"), **s3.storage_options), expected)


@pytest.mark.parametrize("chain", ["zip://in/scan.sog::", "simplecache::"])
def test_chains_to_s3(s3, files, expected, chain):
    url = s3.put("chained.zip", zip_bytes({"in/scan.sog": zip_bytes(files)}))
    assert_same(read(chain + url, s3=s3.storage_options), expected)


def test_another_fsspec_filesystem(files, expected):
    memory = fsspec.filesystem("memory")
    memory.pipe(in_folder("/sources", files))
    try:
        assert_same(read("memory://sources"), expected)
    finally:
        memory.rm("/sources", recursive=True)
