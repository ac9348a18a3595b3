"""The manual's snippets run, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support.assets import ASSETS, ROOT
from tests.support.command import run
from tests.support.server import Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def commands(text):
    lines = "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("sogstream ")]


def pages_with(find):
    return [pytest.param(page, id=page.name) for page in PAGES if find(page.read_text("utf-8"))]


@pytest.fixture
def served(tmp_path):
    """A page's text, with example.com replaced by a server of the assets."""
    (tmp_path / "assets").symlink_to(ASSETS)
    with Server(ASSETS) as server:
        address = server.url("").rstrip("/")

        def text_of(page):
            text = page.read_text("utf-8").replace("https://example.com", address)
            code = "\n".join([*blocks(text, "python"), *commands(text)])
            assert not re.findall(r"(?:https?|s3|gs|az)://(?!127\.0\.0\.1)\S*", code), "not local"
            return text

        yield text_of


@pytest.mark.parametrize("page", pages_with(lambda text: blocks(text, "python")))
def test_python_snippets_run_and_print_what_is_shown(page, served, tmp_path):
    text = served(page)
    program = "\n".join(blocks(text, "python"))
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    for shown in blocks(text, "output"):
        assert shown in result.stdout


@pytest.mark.parametrize("page", pages_with(commands))
def test_commands_run(page, served, tmp_path):
    for line in commands(served(page)):
        result = run(*shlex.split(line, comments=True)[1:], cwd=tmp_path)
        assert result.returncode == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_ci_runs_the_readmes_test_command():
    last_line = (ROOT / ".ci" / "run").read_text().splitlines()[-1]
    assert last_line in (ROOT / "README.md").read_text("utf-8").splitlines()
