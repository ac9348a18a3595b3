"""Names that are hard to take apart: URLs with secrets, links, and Windows's paths."""

import ntpath
import os
import sys
from types import SimpleNamespace

import pytest

import sogstream
from sogstream.io import connection, locating, location
from tests.io.scenes import FIRST, as_scene, holds
from tests.support import command
from tests.support.server import Server


@pytest.mark.parametrize("before", [[], ["stats", "a.sog"]], ids=["as a command", "surplus"])
def test_a_usage_error_shows_no_secret(before, tmp_path):
    with Server(tmp_path) as server:
        url = server.url("a.sog").replace("//", "//me:hunter2@") + "?sig=c2VjcmV0"
        result = command.run(*before, url)
    assert result.returncode == 2
    assert "hunter2" not in result.stderr and "c2VjcmV0" not in result.stderr


@pytest.mark.parametrize("name", ["me:hunter2@host/a.sog", "host/a.sog?sig=hunter2"])
def test_a_url_without_its_scheme_shows_no_secret(name, tmp_path):
    [outcome] = sogstream.convert_many([name], tmp_path)
    assert outcome.error and "hunter2" not in f"{outcome.source} {outcome.error}"
    with pytest.raises(sogstream.NotFoundError) as caught:
        sogstream.find(name)
    assert "hunter2" not in str(caught.value)


def test_a_mistyped_url_shows_no_secret():
    urls = ["me:hunter2@127.0.0.1/a.sog", "ftp://me:12/hunter2@127.0.0.1:9/a", "a b.sog?hunter2"]
    result = command.run("stats", "a.sog", *urls)
    assert result.returncode == 2 and "hunter2" not in result.stderr
    with pytest.raises(sogstream.SourceError, match="percent-encoded") as caught:
        sogstream.open("ftp://me:hunter2/x@127.0.0.1:9/a.sog")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("spelling", ["spelt//a.sog", "spelt/../spelt/./a.sog"])
def test_a_remote_source_is_known_under_any_spelling(site_of, spelling):
    site = site_of("ftp")
    site.put({"spelt/a.sog": FIRST.bundle_bytes()})
    with pytest.raises(sogstream.ExistsError, match="source"):
        sogstream.open(site.url("spelt/a.sog"))[::2].to_sog(site.url(spelling), overwrite=True)


def test_a_file_url_is_unquoted(tmp_path):
    path = FIRST.write_bundle(tmp_path / "my scans/a.sog")
    assert holds(sogstream.open(path.as_uri()), FIRST)


@pytest.mark.timeout(10)
@pytest.mark.parametrize("pattern", ["Q:/scans/*.sog", "Q:\\scans\\*.sog", "absent/*/*.sog"])
def test_a_glob_below_nothing_ends(pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sogstream.NotFoundError):
        sogstream.open_many(pattern)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
@pytest.mark.parametrize(
    "spelling", ["a.zarr/", "./a.zarr", "other/../a.zarr", "link", "a.zarr/in"]
)
def test_the_source_is_known_under_any_spelling(spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_scene(FIRST).to_zarr("a.zarr")
    os.mkdir("other")
    os.symlink("a.zarr", "link")
    with pytest.raises(sogstream.ExistsError, match="source"):
        sogstream.open((tmp_path / "a.zarr").as_uri())[:5].to_zarr(spelling, overwrite=True)
    assert holds(sogstream.open("a.zarr"), FIRST)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_links_on_an_sftp_server_are_followed(site_of):
    site = site_of("sftp")
    originals = FIRST.write_folder(site.folder / "links/originals")
    (site.folder / "links/scan").mkdir()
    for path in originals.iterdir():
        (site.folder / "links/scan" / path.name).symlink_to(path)
    assert holds(sogstream.open(site.url("links/scan"), storage_options=site.options), FIRST)


@pytest.fixture
def on_windows(monkeypatch):
    """Gives the Location of a name by Windows's rules. No public call can run under those here."""
    windows = SimpleNamespace(**vars(os) | {"name": "nt", "sep": "\\", "path": ntpath})
    for module in connection, locating, location:
        monkeypatch.setattr(module, "os", windows)
    return lambda name: locating.locate(name, None, sogstream.Limits())


def test_a_file_url_with_a_drive(on_windows):
    assert on_windows("file:///Q:/my%20scans/a.sog").path == "Q:/my scans/a.sog"


@pytest.mark.timeout(10)
def test_a_glob_on_a_missing_drive_ends(on_windows):
    assert on_windows("Q:\\scans\\*.sog").matches() == []


def test_a_folder_holds_its_files_whatever_the_slashes_and_the_case(on_windows):
    source = on_windows("Q:\\Scans\\a.zarr\\zarr.json").address
    assert location.is_same_or_parent(on_windows("q:/scans/A.zarr\\").address, source)
    assert not location.is_same_or_parent(on_windows("Q:\\Scans\\a").address, source)


def test_the_root_of_a_drive_is_not_its_current_folder(on_windows):
    assert on_windows("Q:\\").path == on_windows("Q:\\a.sog").parent.path == "Q:/"
