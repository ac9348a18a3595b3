"""A web service passes an upload, and fills a response. Neither can seek."""

import gzip
import io
import socket

import numpy as np
import pytest

import sogstream
from tests.support.assets import DEMO, SINGLE
from tests.support.centres import assert_equal_fields
from tests.support.splat_files import assert_close, splat_file, spz_file, trainer_file


class Upload:
    """Gives a few bytes at a time, as a socket does."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, size):
        return self._data.read(min(size, 1000))


class Response:
    """Takes a few bytes at a time, as an unbuffered socket does."""

    data = b""

    def write(self, data):
        self.data += data[:5000]
        return min(len(data), 5000)


@pytest.fixture(scope="module")
def small():
    return sogstream.open(SINGLE["v2-sh2"])


@pytest.mark.parametrize("make", [trainer_file, spz_file])
def test_an_upload_is_known_by_its_first_bytes(make):
    data, fields = make(300)
    assert_close(sogstream.open(Upload(data)).read(), fields)


@pytest.mark.parametrize("wrap", [bytes, Upload, gzip.compress])
def test_splat_bytes_need_their_format(wrap):
    data, fields = splat_file(300)
    with pytest.raises(sogstream.FormatError):
        sogstream.open(wrap(data))
    assert_close(sogstream.open(wrap(data), format="splat").read(), fields)


def test_a_files_own_name_tells_its_format(small, tmp_path):
    (tmp_path / "a.splat").write_bytes(splat_file(300)[0])
    with open(tmp_path / "a.splat", "rb") as source, open(tmp_path / "b.ply", "wb") as target:
        sogstream.open(source).save(target)
    assert len(sogstream.open(tmp_path / "b.ply")) == 300


def test_a_wrong_format_is_refused():
    with pytest.raises(sogstream.FormatError, match="is a trainer's PLY, and not splat"):
        sogstream.open(trainer_file(32)[0], format="splat")
    with pytest.raises(sogstream.OptionError, match=r"'obj'; expected sog, zarr, ply"):
        sogstream.open(b"", format="obj")


@pytest.mark.parametrize("format", ["sog", "ply", "parquet", "png"])
def test_a_response_gets_the_bytes_of_a_file(small, format, tmp_path):
    small.save(tmp_path / f"a.{format}")
    small.save(response := Response(), format)
    assert response.data == (tmp_path / f"a.{format}").read_bytes()


def test_from_an_upload_to_a_response(small):
    small.to_sog(bundle := io.BytesIO())
    outcome = sogstream.convert(
        Upload(bundle.getvalue()), response := Response(), to="sog", where="x>0"
    )
    assert_equal_fields(sogstream.open(response.data).read(), small.where("x>0").read())
    assert (outcome.destination, bundle.closed) == ("<Response>", False)


@pytest.mark.parametrize(
    "format, options, cause",
    [
        ("zarr", {}, "zarr result is a folder"),
        ("streamed", {}, "streamed result is a folder"),
        (None, {}, "or else a format"),
        ("sog", {"levels": 2}, "levels is for streamed"),
        ("sog", {}, "splats are invalid"),
    ],
)
def test_a_refusal_writes_nothing(small, format, options, cause):
    broken = small.assign(quats=np.zeros((len(small), 4)))
    with pytest.raises(sogstream.OptionError, match=cause):
        broken.save(response := Response(), format, **options)
    assert not response.data


def test_text_files_and_failing_files_are_named(small):
    with pytest.raises(sogstream.OptionError, match="open as text"):
        sogstream.open(io.StringIO("ply"))
    (closed := io.BytesIO()).close()
    with pytest.raises(sogstream.SourceError, match="closed file"):
        sogstream.open(closed)
    with pytest.raises(sogstream.DestinationError, match="closed file"):
        small.to_ply(closed)


@pytest.mark.parametrize("limit", [{"upload_bytes": 10**7}, {"splats": 1000}], ids=str)
def test_an_endless_upload_is_refused(limit):
    class Endless:
        def read(self, size):
            return bytes(size)

    with pytest.raises(sogstream.LimitError, match=next(iter(limit))):
        sogstream.open(Endless(), limits=sogstream.Limits(**limit))


def test_a_full_socket_that_does_not_block_is_an_error():
    near, far = socket.socketpair()
    with near, far, pytest.raises(sogstream.DestinationError, match="does not block"):
        near.setblocking(False)
        sogstream.open(DEMO).save(near.makefile("wb", buffering=0), "ply")
