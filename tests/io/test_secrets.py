"""No token or password is shown, stored, or sent to another host."""

import base64
import logging
import pickle

import pytest

import sogstream
from sogstream.redaction import without_secrets
from tests.support import command, faults
from tests.support.reference import assert_same
from tests.support.server import Server

SECRET = "hunter2"
OPTIONS = {"headers": {"X-Api-Key": SECRET}, "cookies": {"session": SECRET}, "retries": 0}


def signed(url):
    return f"{url.replace('://', f'://me:{SECRET}@')}?by=me@home&token={SECRET}"


def assert_clean(*things):
    text = repr(things)
    assert SECRET not in text
    assert base64.b64encode(f"me:{SECRET}".encode()).decode() not in text


def assert_clean_error(error):
    """Hidden links of the chain count too: error trackers follow them."""
    assert_clean(pickle.dumps(error))
    while error is not None:
        assert_clean(str(error), error, vars(error))
        error = error.__cause__ or error.__context__


def not_http(handler, _):
    handler.wfile.write(f"nonsense {handler.entry.target}\r\n\r\n".encode())
    handler.close_connection = True


@pytest.mark.parametrize("chain", ["", "zip://meta.json::", "simplecache::"])
@pytest.mark.parametrize(
    "fault",
    [*map(faults.status, (403, 404, 418, 503)), faults.reset(), faults.short_body(), not_http],
    ids=["403", "404", "418", "503", "reset", "short", "not HTTP"],
)
def test_errors(server, caplog, chain, fault):
    caplog.set_level(logging.DEBUG)
    server.script(*[fault] * 10)
    source = chain + signed(server.url("scan.sog"))
    with pytest.raises(sogstream.SourceError, match=r"scan\.sog") as caught:
        sogstream.open(source, storage_options=OPTIONS)
    assert_clean_error(caught.value)
    assert_clean(sogstream.validate(source, storage_options=OPTIONS), caplog.text)


@pytest.mark.parametrize(
    "source",
    [
        f"http://me:{SECRET}/{SECRET}@127.0.0.1/scan.sog",
        f"http://me:{SECRET}#{SECRET}@127.0.0.1/scan.sog",
        f"http://me:{SECRET}?{SECRET}@127.0.0.1/scan.sog",
        f"http://127.0.0.1:port/scan.sog?token={SECRET}",
        f"htp://me:{SECRET}@127.0.0.1/scan.sog?token={SECRET}",
        f"127.0.0.1/scan.sog?token={SECRET}",
        f"blockcache::http://127.0.0.1/scan.sog?token={SECRET}",
    ],
)
def test_mistyped_urls(source):
    with pytest.raises(sogstream.SogError) as caught:
        sogstream.open(source)
    assert_clean_error(caught.value)


def test_a_token_with_a_line_break(server):
    with pytest.raises(sogstream.SourceError, match="storage_options") as caught:
        sogstream.open(server.url("scan.sog"), storage_options={"headers": {"A": f"{SECRET}\n"}})
    assert_clean_error(caught.value)


def test_s3_errors(s3):
    options = s3.storage_options | {"secret": SECRET, "token": SECRET}
    for extra in ({}, {"misspelt": SECRET}):
        with pytest.raises(sogstream.SourceError) as caught:
            sogstream.open(s3.url("absent.sog"), storage_options=options | extra)
        assert_clean_error(caught.value)


@pytest.mark.parametrize(
    "text", ["s3://bucket/scan?.sog", "http://[::1]:80/a@b", "zip://a.sog::http://h:80/a@2x.zip"]
)
def test_what_is_no_secret_stays(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("name", ["scan.sog", "scan/"])
def test_reprs_keys_logs_and_outputs(server, tmp_path, caplog, name):
    caplog.set_level(logging.DEBUG)
    source, out = signed(server.url(name)), tmp_path / "out"
    scene = sogstream.open(source, storage_options=OPTIONS)
    assert_clean(scene, scene._repr_html_(), scene.info, scene.images(), scene.to_xarray().attrs)
    assert_clean(dict(scene.shN.dask), scene.means.name)
    for kind in ("zarr", "ply", "parquet"):
        (outcome,) = sogstream.convert_many([source], f"{out}/", to=kind, storage_options=OPTIONS)
        assert outcome.status == "written"
        assert_clean(outcome)
    for path in out.rglob("*"):
        assert_clean(path.name, path.is_file() and SECRET.encode() in path.read_bytes() and SECRET)
    assert_clean(caplog.text)


def test_the_command_line(server):
    result = command.run("validate", *(signed(server.url(name)) for name in ("scan", "gone.sog")))
    assert "valid" in result.stdout and "404" in result.stdout
    assert_clean(result.stdout, result.stderr)


@pytest.mark.parametrize("options", [OPTIONS, {"client_kwargs": {"headers": OPTIONS["headers"]}}])
def test_credentials_do_not_follow_a_redirect_to_another_host(site, server, expected, options):
    def redirect(handler, response):
        response.status, response.headers = 302, {"Location": server.url("scan.sog")}
        handler.send(response)

    with Server(site, headers=OPTIONS["headers"]) as front:
        front.script(*[redirect] * 20)
        scene = sogstream.open(signed(front.url("latest.sog")), storage_options=options)
        assert_same(scene.read(), expected)
    assert all(request.headers["X-Api-Key"] == SECRET for request in front.requests)
    assert_clean([(request.target, request.headers.items()) for request in server.requests])


def test_credentials_follow_a_redirect_on_the_same_host(server, expected):
    server.switches.headers = OPTIONS["headers"]
    server.switches.redirects = {"/latest.sog": "/scan.sog"}
    assert_same(sogstream.open(server.url("latest.sog"), storage_options=OPTIONS).read(), expected)
