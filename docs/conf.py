"""The manual as a site, built by `nox -s docs`.

The source folder is the repository's root, so that links to the README and the changelog lead to
pages, and are checked like any other. A link to another file offers that file for download.
"""

import re
from pathlib import Path

import sogstream

project = "sogstream"
release = sogstream.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
root_doc = "docs/index"
OUTSIDE_THE_CONTENTS = ["README.md", "CHANGELOG.md", "assets/README.md", "examples/README.md"]
include_patterns = ["docs/**.md", *OUTSIDE_THE_CONTENTS]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 4
smartquotes = False  # which would turn the two hyphens of an option into a dash

default_role = "py:obj"  # a name in backticks links to its entry, and anything else is code
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # they name internal aliases, and the docstrings say it in words
napoleon_use_ivar = True

html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def setup(app):
    app.connect("source-read", link_folders_to_readmes)
    app.connect("doctree-read", allow_outside_the_contents)
    app.connect("autodoc-process-docstring", keep_dots_of_suffixes)
    app.connect("sphinx-click-process-description", show_examples_as_code)
    app.connect("build-finished", add_front_page)


def link_folders_to_readmes(app, docname, source):
    """A link to a folder shows the folder's README, as a repository's web view does."""
    page = Path(app.env.doc2path(docname))

    def linked(found):
        is_folder = (page.parent / found[1]).is_dir()
        return f"]({found[1].rstrip('/')}/README.md)" if is_folder else found[0]

    source[0] = re.sub(r"\]\(([\w./-]+)\)", linked, source[0])


def allow_outside_the_contents(app, doctree):
    if f"{app.env.docname}.md" in OUTSIDE_THE_CONTENTS:
        app.env.metadata[app.env.docname]["orphan"] = True


def keep_dots_of_suffixes(app, what, name, member, options, lines):
    """Sphinx would take `.sog` for a relative Python name, and drop the dot."""
    lines[:] = [re.sub(r"(?<!\S)`(\.[^`]+)`", r"``\1``", line) for line in lines]


def show_examples_as_code(app, context, lines):
    """sphinx-click gives the lines that click does not wrap a leading bar."""
    text = re.sub(r"(?m)^(Examples?):$", r"\1::", "\n".join(lines))
    lines[:] = re.sub(r"(?m)^\| ", "  ", text).split("\n")


def add_front_page(app, error):
    redirect = f'<!doctype html><meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
    Path(app.outdir, "index.html").write_text(redirect)
