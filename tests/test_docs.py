"""The manual's snippets run and give what its pages show, and its links lead somewhere.

With REDRAW=1 in the environment, the pictures that the snippets draw replace those of the manual.
"""

import inspect
import logging
import os
import re
import shlex
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from PIL import Image

import sogstream
from sogstream.cli.commands import main
from tests.support.assets import ASSETS, ROOT
from tests.support.server import Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A block of text that directly follows a snippet is the snippet's output.
SNIPPET = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
SCHEDULER = "tcp://scheduler:8786"
MOST_MEAN_ERROR = 2  # in levels of 255; JPEG encoders and BLAS libraries differ a little


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sogstream ")]


def has_snippets(page):
    found = SNIPPET.findall(page.read_text("utf-8"))
    return any(language == "python" or commands(code) for language, code, _ in found)


@pytest.fixture
def text(page, request, tmp_path, monkeypatch):
    """The page's text. Its website, buckets and cluster are stand-ins on this machine."""
    (tmp_path / "assets").symlink_to(ASSETS)
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    with ExitStack() as stack:
        for log in map(logging.getLogger, ["sogstream", "distributed"]):  # snippets configure these
            monkeypatch.setattr(log, "handlers", [*log.handlers])
            stack.callback(log.setLevel, log.level)
        server = stack.enter_context(Server(ASSETS))
        text = text.replace("https://example.com", server.url("").rstrip("/"))
        code = "".join(code for _, code, _ in SNIPPET.findall(text))
        if "s3://" in code:
            buckets = request.getfixturevalue("s3").fs
            buckets.mkdir("scans")
            buckets.mkdir("web")
            buckets.put(f"{ASSETS / 'archive'}/", "scans/", recursive=True)
        if SCHEDULER in code:
            options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
            cluster = stack.enter_context(LocalCluster(n_workers=1, processes=False, **options))
            text = text.replace(SCHEDULER, cluster.scheduler_address)
        assert not re.findall(r"(?:https?|gs|az|hf)://(?!127\.0\.0\.1)\S*", code), "not local"
        yield text


@pytest.mark.parametrize("page", list(filter(has_snippets, PAGES)), ids=name_of)
def test_snippets_give_the_output_and_the_pictures_that_are_shown(page, text, capsys):
    variables = {"__name__": "__main__"}
    for language, code, shown in SNIPPET.findall(text):
        if language == "python":
            exec(compile(code, page.name, "exec"), variables)
            printed = capsys.readouterr().out
        else:
            printed = "".join(map(run_command, commands(code)))
        assert re.search(".*".join(map(re.escape, shown.split("..."))), printed, re.S), printed
    for path in re.findall(r"!\[[^]]*\]\(([^)]+)\)", text):
        check_picture(page.parent / path)


def run_command(arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def check_picture(shown):
    """A snippet has drawn a picture of the same name in the current folder."""
    if os.environ.get("REDRAW"):
        shutil.copy(shown.name, shown)
    with Image.open(shown.name) as drawn, Image.open(shown) as kept:
        assert drawn.size == kept.size, shown.name
        assert abs(np.asarray(drawn, float) - np.asarray(kept)).mean() < MOST_MEAN_ERROR, shown.name


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def names_in_tables(page):
    """The names in the first column of a reference page's tables."""
    text = (ROOT / "docs/reference" / page).read_text("utf-8")
    return set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"^\|([^|]*)", text, re.M))))


def test_the_api_page_lists_every_call_and_error():
    public = {name: getattr(sogstream, name) for name in sogstream.__all__}
    calls = [
        name
        for name, member in [*public.items(), *vars(sogstream.Scene).items()]
        if inspect.isfunction(member) and not name.startswith("_")
    ]
    errors = [name for name in public if name.endswith("Error") and name != "SogError"]
    assert names_in_tables("api.md") == {*calls, *errors}


def test_the_command_line_page_lists_every_command_and_option():
    flags = {
        max(option.opts, key=len)
        for command in main.commands.values()
        for option in command.params
        if option.opts[0].startswith("-")
    }
    assert names_in_tables("command-line.md") == {*main.commands, *flags}


def test_ci_runs_the_readmes_test_command():
    last_line = (ROOT / ".ci" / "run").read_text().splitlines()[-1]
    assert last_line in (ROOT / "README.md").read_text("utf-8").splitlines()
