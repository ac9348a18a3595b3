"""A new format is a module and a row of the table."""

import os
import re
import shutil
import subprocess
import sys

from tests.support.assets import ROOT, SINGLE

PROGRAM = """
import sys, numpy as np, pytest, sogstream
from click.testing import CliRunner
from sogstream.cli.commands import main

source = sogstream.open(sys.argv[1])
sogstream.convert(source, "a.xyz")
[outcome] = sogstream.convert_many(".", "out", recursive=True, formats="xyz", scale=2)
scene = sogstream.open("a.xyz")
assert scene.info.format == "xyz" and sogstream.validate("a.xyz", deep=True) == []
assert np.array_equal(scene[::-2].means.compute(), source[::-2].means.compute())
assert np.array_equal(sogstream.open(outcome.destination).means, 2 * source.means)

shown = " ".join(CliRunner().invoke(main, ["convert", "--help"]).output.split())
assert ".xyz (bare centres)" in shown and "--decimals N For xyz: Round the" in shown
assert "decimals: For xyz" in sogstream.convert.__doc__ and "xyz" in source.save.__doc__
source.save("saved.xyz", decimals=0)
assert sogstream.convert(source, "converted.xyz", decimals=0).version is None
CliRunner().invoke(main, ["convert", sys.argv[1], "run.xyz", "--decimals", "0"])
for name in "saved.xyz", "converted.xyz", "run.xyz":
    assert np.array_equal(sogstream.open(name).means, source.means.round())
with pytest.raises(sogstream.OptionError, match="decimals is 9; expected 0 to 7"):
    source.save("b.xyz", decimals=9)
with pytest.raises(sogstream.OptionError, match="decimals is for xyz"):
    source.save("b.ply", decimals=1)

def batch(**options):
    return sogstream.convert_many([sys.argv[1]], "batch", to="xyz", **options)[0]

statuses = [batch(decimals=1), batch(decimals=1), batch(), batch(overwrite=True), batch()]
assert [done.status for done in statuses] == ["written", "skipped", "failed", "written", "skipped"]
source[:5].save(statuses[0].destination, overwrite=True)
assert "no batch wrote it" in str(batch(overwrite=True).error)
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
