"""Pictures of scenes from the viewers, in headless Chromium on SwiftShader."""

import functools
import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


@dataclass(frozen=True)
class View:
    path: str  # within the served folder
    eye: tuple = ()
    target: tuple = ()
    up: tuple = (0, -1, 0)
    page: str = "playcanvas.html"
    level: int = 0
    size: tuple = (320, 240)
    fov: float = 50
    height: float | None = None  # of an orthographic picture, in the scene's units
    frames: int = 4  # drawn after all is loaded and sorted
    tiles: str = ""  # a pattern for the names of the tiles that Cesium draws, sorted and joined


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        """One picture stands in for the site's icon and for every tile of a map."""
        if self.path.startswith(("/favicon.ico", "/map/")):
            self.path = "/grey.png"
        super().do_GET()


def render(folder, views, node_modules):
    """Each view's picture, as floats from 0 to 255. The pictures stay in `folder`."""
    browser = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if browser is None:
        sys.exit("No Chromium is on PATH. Install it, or name it in the variable CHROMIUM.")
    shutil.copytree(HERE / "pages", folder, dirs_exist_ok=True)
    Image.new("RGB", (256, 256), "grey").save(folder / "grey.png")
    (folder / "node_modules").unlink(missing_ok=True)
    (folder / "node_modules").symlink_to(node_modules)
    pictures = {
        view: folder / f"{number}-{view.path.replace('/', '-')}.png"
        for number, view in enumerate(dict.fromkeys(views))
    }
    jobs = [
        vars(view) | {"url": view.path, "picture": str(picture)}
        for view, picture in pictures.items()
    ]
    handler = functools.partial(QuietHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}/"
        command = ["node", HERE / "render.mjs", node_modules, browser, site]
        try:
            subprocess.run(command, input=json.dumps(jobs), text=True, check=True)
        finally:
            server.shutdown()
    return {
        view: np.asarray(Image.open(picture).convert("RGB"), float)
        for view, picture in pictures.items()
    }
