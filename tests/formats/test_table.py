"""A new format is a module and a row of the table."""

import os
import re
import shutil
import subprocess
import sys

from tests.support.assets import ROOT, SINGLE

PROGRAM = """
import sys, numpy as np, sogstream

source = sogstream.open(sys.argv[1])
sogstream.convert(source, "a.xyz")
[outcome] = sogstream.convert_many(".", "out", recursive=True, formats="xyz", scale=2)
scene = sogstream.open("a.xyz")
assert scene.info.format == "xyz" and sogstream.validate("a.xyz", deep=True) == []
assert np.array_equal(scene[::-2].means.compute(), source[::-2].means.compute())
assert np.array_equal(sogstream.open(outcome.destination).means, 2 * source.means)
"""


def test_the_format_of_the_architecture_page_works(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## Adding a format")[2]
    row, module = re.findall(r"^```\w+\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)[:2]
    formats = shutil.copytree(ROOT / "sogstream", tmp_path / "sogstream") / "formats"
    (formats / "xyz.py").write_text(module)
    table = (formats / "table.py").read_text("utf-8")
    (formats / "table.py").write_text(table.replace("\nFORMATS = (\n", f"\nFORMATS = (\n{row}"))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, SINGLE["v2-sh0"]],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
