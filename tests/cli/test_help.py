"""The commands' help texts, and the log that `-v` shows."""

import shlex

import pytest
from click.testing import CliRunner

from sogstream.cli.commands import main
from tests.support import faults
from tests.support.assets import ASSETS, FIXTURES
from tests.support.command import run
from tests.support.server import Server


@pytest.mark.parametrize("name", main.commands)
def test_every_option_is_explained(name):
    options = [one for one in main.commands[name].params if one.param_type_name == "option"]
    assert [option.name for option in options if not option.help] == []


@pytest.mark.parametrize("name", main.commands)
def test_the_examples_in_the_help_run(name, tmp_path, monkeypatch):
    (tmp_path / "assets").symlink_to(ASSETS)
    monkeypatch.chdir(tmp_path)
    lines = CliRunner().invoke(main, [name, "--help"]).output.splitlines()
    examples = [shlex.split(line) for line in lines if line.startswith(f"    sogstream {name} ")]
    assert examples
    for example in examples:
        result = CliRunner().invoke(main, example[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_retries_and_skipped_results_are_shown_only_if_asked_and_without_secrets(tmp_path):
    with Server(FIXTURES) as server:
        url = server.url("v2-sh0.sog")
        convert = "convert", f"{url.replace('//', '//me:SECRET@')}?token=SECRET", f"{tmp_path}/"
        server.script(faults.status(503))
        plain = run(*convert)
        server.script(faults.status(503))
        verbose = run(*convert, "-v")
    assert (plain.returncode, plain.stderr) == (0, "")
    retry, skipped = verbose.stderr.splitlines()
    assert retry.startswith(f"{url}: the server answered 503") and "retry 1 of" in retry
    assert skipped == f"skipped {url}: its result is finished"
    assert "SECRET" not in verbose.stdout + verbose.stderr
