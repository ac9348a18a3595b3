"""`help()` is enough: every public call describes itself, and its example runs."""

import dataclasses
import doctest
import inspect
import pydoc
import re

import pytest

import sogstream
from sogstream.cli.commands import main
from tests.support.assets import ASSETS

SPECIAL_METHODS = "__getitem__", "__arrow_c_stream__"
PUBLIC = {name: getattr(sogstream, name) for name in sogstream.__all__}
FIELD = type(sogstream.Scene.means)  # the docstring of Scene has the fields' table and example
PUBLIC |= {
    f"Scene.{name}": member
    for name, member in vars(sogstream.Scene).items()
    if (name in SPECIAL_METHODS or not name.startswith("_")) and not isinstance(member, FIELD)
}


def those(test):
    return [name for name, member in PUBLIC.items() if test(member)]


def sections(member):
    """The text under each heading of a Google-style docstring."""
    text = inspect.cleandoc(member.__doc__ or "") + "\n"
    return dict(re.findall(r"^([A-Z][\w ]+):\n((?:    .*\n|\n)+)", text, re.MULTILINE))


def described(member, heading):
    return re.findall(r"^    \**(\w+): \S", sections(member).get(heading, ""), re.MULTILINE)


@pytest.mark.parametrize(
    "name", ["sogstream", "SogError", *(name for name in PUBLIC if not name.endswith("Error"))]
)
def test_example_runs_and_prints_what_is_shown(name, tmp_path, monkeypatch):
    (tmp_path / "assets").symlink_to(ASSETS)
    monkeypatch.chdir(tmp_path)
    names = {"sogstream": sogstream, "scene": sogstream.open("assets/demo.sog")}
    text = sections(PUBLIC.get(name, sogstream)).get("Example", "")
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example)
    assert result.attempted, "there is no example"
    assert not result.failed


@pytest.mark.parametrize("name", those(inspect.isfunction))
def test_call_describes_its_parameters_result_and_errors(name):
    call = PUBLIC[name]
    signature = inspect.signature(call)
    assert described(call, "Args") == [one for one in signature.parameters if one != "self"]
    assert ("Returns" in sections(call)) == (signature.return_annotation != "None")
    assert described(call, "Raises") or name in (
        "validate",
        "Scene.guess_up",
    )  # these refuse nothing


@pytest.mark.parametrize("name", those(dataclasses.is_dataclass))
def test_record_describes_its_attributes(name):
    record = PUBLIC[name]
    assert described(record, "Attributes") == [one.name for one in dataclasses.fields(record)]


def test_convert_describes_every_option():
    flags = {option.name for option in main.commands["convert"].params}
    of_the_shell = {"sources", "destination", "to", "merge", "recursive", "formats", "quiet"}
    flags -= of_the_shell | {"threads", "scheduler", "verbose"}
    assert set(described(sogstream.convert, "Keyword Args")) == flags | {"apply", "tag"}


def test_help_of_the_package_has_every_public_name():
    text = pydoc.render_doc(sogstream, renderer=pydoc.plaintext)
    for name in sogstream.__all__:
        assert re.search(rf"^    (class )?{name}\(", text, re.MULTILINE), name
