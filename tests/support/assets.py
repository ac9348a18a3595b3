"""The shipped scenes."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
ASSETS = ROOT / "assets"
FIXTURES = ASSETS / "fixtures"
DEMO = ASSETS / "demo.sog"
STREAMED = FIXTURES / "streamed"

# Those of one part, by name. The reference decodes each to FIXTURES / f"{name}.ply".
SINGLE = {
    ply.stem: ply.with_suffix("") if ply.with_suffix("").is_dir() else ply.with_suffix(".sog")
    for ply in sorted(FIXTURES.glob("*.ply"))
    if not ply.stem.startswith("streamed")
}
