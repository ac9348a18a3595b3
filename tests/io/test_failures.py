"""What may pass is retried, a bounded number of times; the rest is named at once."""

import pickle
import time
from email.utils import formatdate

import pytest

import sogstream
from tests.support import faults
from tests.support.reference import assert_same
from tests.support.s3 import KEY, SECRET
from tests.support.server import Server

PASSING = {
    **{str(code): (faults.status(code), str(code)) for code in (408, 429, 500, 502, 503, 504)},
    "reset": (faults.reset(), "no connection"),
    "reset in the body": (faults.reset(after=1000), "cut short|no connection"),
    "short body": (faults.short_body(), "cut short"),
}


def as_s3(server, **options):
    """The first folder of a path is its bucket."""
    return {"key": KEY, "secret": SECRET, "endpoint_url": server.url(), **options}


@pytest.mark.parametrize("name", ["scan.sog", "scan/meta.json"])
@pytest.mark.parametrize("kind", PASSING)
def test_a_passing_fault_is_retried(server, expected, pauses, kind, name):
    fault, _ = PASSING[kind]
    server.script(fault, fault, None, fault, fault)
    assert_same(sogstream.open(server.url(name)).read(), expected)


@pytest.mark.parametrize("kind", PASSING)
def test_retries_end(server, pauses, kind):
    fault, said = PASSING[kind]
    server.script(*[fault] * 20)
    with pytest.raises(
        sogstream.SourceError, match=rf"scan\.sog.*({said}).*tried 5 times"
    ) as caught:
        sogstream.open(server.url("scan.sog"))
    assert not isinstance(caught.value, FileNotFoundError)
    assert len(pauses) == 4
    assert pauses == sorted(pauses)


@pytest.mark.parametrize("after", [None, 1000])
def test_a_stall_is_retried(server, pauses, after):
    options = {"timeout": 0.1, "retries": 1}
    server.script(*[faults.stall(after=after)] * 2)
    with pytest.raises(sogstream.SourceError, match=r"stalled \(tried 2 times"):
        sogstream.open(server.url("scan.sog"), storage_options=options)
    server.script(faults.stall(after=after))
    assert len(sogstream.open(server.url("scan.sog"), storage_options=options | {"retries": 20}))


def test_a_slow_download_outlasts_the_timeout(server):
    server.script(faults.trickle(1.2, pieces=40))
    assert len(
        sogstream.open(server.url("scan.sog"), storage_options={"timeout": 0.8, "retries": 0})
    )


@pytest.mark.parametrize("framing", ["chunked", "close"])
def test_a_short_range_is_noticed_without_a_length(server, expected, pauses, framing):
    server.switches.framing = framing
    server.script(faults.short_body(), None, faults.short_body())
    assert_same(sogstream.open(server.url("scan.sog")).read(), expected)


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [
        (lambda: "7", 7, 7),
        (lambda: formatdate(time.time() + 50, usegmt=True), 10, 50),
        (lambda: "86400", 60, 60),
        (lambda: "soon", 0.2, 0.3),
        (lambda: "Fri, 01 Jan 99999 00:00:00 GMT", 0.2, 0.3),
    ],
    ids=["seconds", "date", "capped", "nonsense", "impossible date"],
)
def test_retry_after(server, pauses, header, least, most):
    server.script(faults.status(429, retry_after=header()))
    sogstream.open(server.url("scan.sog"))
    assert least <= pauses[0] <= most


@pytest.mark.parametrize("name", ["scan.sog", "scan/meta.json", "scan", "scan/"])
@pytest.mark.parametrize(
    ("status", "switch"), [(401, {"headers": {"A": "b"}}), (403, {"query": "a"})]
)
def test_a_refusal_is_not_not_found(site, pauses, status, switch, name):
    with Server(site, **switch) as server, pytest.raises(sogstream.AccessError) as caught:
        sogstream.open(server.url(name))
    assert f"answered {status}" in str(caught.value)
    assert not isinstance(caught.value, FileNotFoundError)
    assert not pauses


@pytest.mark.parametrize("name", ["gone.sog", "gone/meta.json", "gone", "gone/"])
def test_not_found(server, s3, name):
    for url in (server.url(name), s3.url(name), str(server.folder / name)):
        with pytest.raises(FileNotFoundError, match="gone") as caught:
            sogstream.open(url, storage_options=s3.storage_options if "s3:" in url else None)
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy)) == (sogstream.NotFoundError, str(caught.value))
    assert not any("*" in request.path for request in server.requests)


def test_a_missing_image_is_an_error_only_for_its_fields(server):
    (server.folder / "scan/quats.webp").unlink()
    scene = sogstream.open(server.url("scan/"))
    scene.read("means")
    with pytest.raises(sogstream.NotFoundError, match=r"quats\.webp.*404"):
        scene.quats.compute()


def test_ten_redirects_are_followed(server):
    hops = [f"/hop{number}.sog" for number in range(10)]
    server.switches.redirects = dict(zip(hops, [*hops[1:], "/scan.sog"], strict=True))
    assert len(sogstream.open(server.url("hop0.sog")))


def test_a_loop_of_redirects(server):
    server.switches.redirects = {"/scan.sog": "/scan.sog"}
    with pytest.raises(sogstream.SourceError, match="more than 10 redirects"):
        sogstream.open(server.url("scan.sog"))


def test_a_redirect_cannot_reach_a_local_file(server):
    server.switches.redirects = {"/a.sog": (server.folder / "scan.sog").as_uri()}
    with pytest.raises(sogstream.SourceError, match="bad URL"):
        sogstream.open(server.url("a.sog"))


@pytest.mark.parametrize("name", ["scan.sog", "scan/meta.json"])
def test_another_range_than_was_asked_for(server, name):
    def wrong(handler, response):
        response.status, response.body = 206, response.body[:10]
        response.headers["Content-Range"] = "bytes 5-14/100000"
        handler.send(response)

    server.script(wrong)
    with pytest.raises(sogstream.SourceError, match=r"asked for .* but got"):
        sogstream.open(server.url(name))


def test_s3_refusal(s3, server):
    server.switches.missing = 403
    with pytest.raises(sogstream.AccessError, match="access denied"):
        sogstream.open("s3://scan/private.sog", storage_options=as_s3(server))


@pytest.mark.parametrize("kind", ["503", "short body"])
def test_s3_faults_are_retried(s3, server, expected, kind):
    scene = sogstream.open("s3://scan/meta.json", storage_options=as_s3(server))
    server.script(PASSING[kind][0], path="scan/quats.webp")
    assert_same(scene.read(), expected)


def test_an_empty_file_is_called_so(server, s3):
    for name in ("empty.sog", "empty.json"):
        (server.folder / name).touch()
        for url, options in ((server.url(name), None), (s3.put(name, b""), s3.storage_options)):
            with pytest.raises(sogstream.FormatError, match="it is empty"):
                sogstream.open(url, storage_options=options)


def test_retries_are_logged_without_secrets(server, pauses, caplog):
    server.script(faults.status(503), faults.status(429))
    url = server.url("scan.sog")
    with caplog.at_level("INFO", "sogstream"):
        sogstream.open(
            f"{url.replace('//', '//me:SECRET@')}?token=SECRET",
            storage_options={"headers": {"X-Key": "SECRET"}},
        )
    retries = [record for record in caplog.records if "retry" in record.message]
    assert [(record.name, record.levelname) for record in retries] == [("sogstream", "INFO")] * 2
    assert retries[0].message.startswith(f"{url}: the server answered 503")
    assert "retry 2 of 4" in retries[1].message
    assert "SECRET" not in caplog.text
