"""The web pages of the manual's how-to guides, with the files that their snippets write."""

import contextlib
import re
import shutil
from dataclasses import dataclass

import numpy as np

import sogstream
from tests.support.assets import ASSETS, DEMO, ROOT
from tests.support.quality import psnr
from tests.test_docs import SNIPPET, commands, run_command
from tests.viewer.browser import View

GARDEN = ASSETS / "archive/park/garden.ply"  # z is up
MAP = "https://tile.openstreetmap.org/"
SIZE = 400, 300
# A preview has no harmonics, and smaller specks. A field of view that is 2% off gives under 21 dB.
LEAST_PSNR = 23


@dataclass(frozen=True)
class WebPage:
    name: str
    view: View
    scene: sogstream.Scene

    def passes(self, picture):
        preview = np.asarray(self.scene.preview(size=SIZE, background="black"), float)
        figure = psnr([picture / 255], [preview / 255])
        passed = figure >= LEAST_PSNR
        print(f"{'same   ' if passed else 'DIFFERS'} web page of {self.name}: {figure:.1f} dB")
        return passed


@dataclass(frozen=True)
class Globe:
    view: View

    def passes(self, picture):
        """The stand-in for the map is grey, so what is pink is the blossom of the scan's tree."""
        red, green, blue = picture.T
        share = ((red > green + 20) & (blue > green)).mean()
        passed = share > 0.005
        print(f"{'shown  ' if passed else 'MISSING'} scan on the globe: {share:.1%} is blossom")
        return passed


def follow(guide, folder, name, replaced):
    """Do what a guide says in a new folder, with one text replaced. Give the view of its page."""
    text = (ROOT / "docs/how-to" / guide).read_text("utf-8")
    assert replaced[0] in text
    text, site = text.replace(*replaced), folder / name / "site"
    shutil.rmtree(site.parent, ignore_errors=True)
    site.parent.mkdir()
    (site.parent / "assets").symlink_to(ASSETS)
    with contextlib.chdir(site.parent):
        for language, code, _ in SNIPPET.findall(text):
            if language == "python":
                exec(code, {})
            for arguments in commands(code):
                run_command(arguments)
    (site / "node_modules").symlink_to("../../node_modules")
    (site / "index.html").write_text(re.search(r"```html\n(.*?)```", text, re.S)[1])
    return View(name, page=f"{name}/site/index.html", size=SIZE)


def checks(folder):
    garden = folder / "garden.ply"
    sogstream.convert(GARDEN, garden, drop_invalid=True, overwrite=True)
    for source in DEMO, garden:
        view = follow("web-page.md", folder, source.stem, ("assets/demo.sog", source.as_posix()))
        yield WebPage(source.name, view, sogstream.open(source))
    yield Globe(follow("globe.md", folder, "globe", (MAP, "/map/")))
