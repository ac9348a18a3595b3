"""Read one field from a URL. Only the image that holds it is downloaded.

python examples/field_from_url.py [URL]
"""

import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import sogstream

ASSETS = Path(__file__).resolve().parents[1] / "assets"


def serve_a_scene() -> str:
    """A stand-in for a CDN, which logs each request."""
    handler = partial(SimpleHTTPRequestHandler, directory=ASSETS)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/fixtures/v3-sh2/meta.json"


scene = sogstream.open(sys.argv[1] if len(sys.argv) > 1 else serve_a_scene())
print(f"{len(scene):,} splats, mean opacity {scene.opacities.mean().compute():.3f}")
