"""Compare sogstream with splat-transform on a folder of real scenes, at every level.

splat-transform also decodes each kind of SOG that sogstream writes of them.

    python tests/real_scenes.py FOLDER

Set SPLAT_TRANSFORM to run another command than the one below. The exit status is 1 if anything
differs, or if the folder holds no scene.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from plyfile import PlyData

import sogstream

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from tests.support.command import COMMAND
from tests.support.reference import assert_matches_reference, assert_same, read_ply_fields
from tests.support.server import Server

DEFAULT_TOOL = "npx --yes @playcanvas/splat-transform@3.13.1"

SUFFIXES = (".sog", ".ssog", ".ply", ".spz", ".splat")


class CommandError(Exception):
    pass


def find_scenes(path: Path) -> Iterator[Path]:
    """Splat files and JSON files. The parts of a streamed scene are not scenes of their own."""
    if not path.is_dir():
        if path.suffix.lower() in SUFFIXES and path.is_file():
            yield path
    elif found := [name for name in ("lod-meta.json", "meta.json") if (path / name).is_file()]:
        yield path / found[0]
    else:
        for child in sorted(path.iterdir()):
            yield from find_scenes(child)


def levels(source: Path) -> list[int | str | None]:
    counts = sogstream.open(source).info.lod_counts
    if counts is None:
        return [None]
    try:
        sogstream.open(source, lod="environment")
    except sogstream.OptionError:
        return [*range(len(counts))]
    return [*range(len(counts)), "environment"]


def run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise CommandError(f"status {done.returncode}: {(done.stderr or done.stdout).strip()}")


def environment_of(source: Path, scratch: Path) -> Path:
    if zipfile.is_zipfile(source):
        shutil.unpack_archive(source, scratch / "unzipped", "zip")
        source = next((scratch / "unzipped").rglob("lod-meta.json"))
    return source.parent / json.loads(source.read_bytes())["environment"]


def as_binary(source: Path, scratch: Path) -> Path:
    """The tool refuses an ASCII PLY file, so it gets the same numbers from plyfile."""
    if source.suffix.lower() != ".ply" or not (data := PlyData.read(source)).text:
        return source
    data.text, data.byte_order = False, "<"
    data.write(scratch / "binary.ply")
    return scratch / "binary.ply"


def reference_decode(source: Path, level: int | str | None, ply: Path) -> dict[str, np.ndarray]:
    tool = shlex.split(os.environ.get("SPLAT_TRANSFORM") or DEFAULT_TOOL)
    if level == "environment":  # the tool reads it only as a scene of its own
        source, level = environment_of(source, ply.parent), None
    source = as_binary(source, ply.parent)
    run(*tool, "-q", "-g", "cpu", *([] if level is None else ["-L", level]), source, ply)
    return read_ply_fields(ply)


def compare(source: Path, url: str, level: int | str | None, scratch: Path) -> Iterator[str]:
    """What differs, route by route."""
    lod = level or 0

    def converted(origin: object, name: str) -> Path:
        run(*COMMAND, "convert", origin, scratch / name, "--lod", lod, "--quiet")
        return scratch / name

    def through_ply() -> dict[str, np.ndarray]:
        fields = reference_decode(converted(source, "ours.ply"), None, scratch / "back.ply")
        assert_matches_reference(sogstream.open(scratch / "ours.ply").read(), fields)
        # Finite logits move opacities 0 and 1 by 1e-6, which is all of the tolerance.
        found, wanted = fields["opacities"], expected["opacities"]
        if found.shape == wanted.shape:
            np.copyto(found, wanted, where=np.isin(wanted, (0, 1)) & (abs(found - wanted) < 2e-6))
        return fields

    expected = reference_decode(source, level, scratch / "reference.ply")
    routes = {
        "read()": lambda: sogstream.open(source, lod=lod).read(),
        "store from the path": lambda: sogstream.open(converted(source, "path.zarr")).read(),
        "store from a URL": lambda: sogstream.open(converted(url, "url.zarr")).read(),
        "PLY read back": through_ply,
    }
    for route, read in routes.items():
        try:
            assert_matches_reference(read(), expected)
        except (AssertionError, CommandError, sogstream.SogError) as error:
            yield f"{route}: {error}"
    for kind, output, output_level, unchanged in sog_outputs(source, level, scratch):
        try:
            ply = scratch / f"{kind}.ply"
            found = reference_decode(output, output_level, ply)
            assert_matches_reference(sogstream.open(output, lod=output_level or 0).read(), found)
            if unchanged is not None:
                assert_same(found, {name: rows[unchanged] for name, rows in expected.items()})
        except (AssertionError, CommandError, sogstream.SogError) as error:
            yield f"SOG, {kind}: {error}"


def sog_outputs(
    source: Path, level: int | str | None, scratch: Path
) -> Iterator[tuple[str, Path, int | str | None, np.ndarray | slice | None]]:
    """Each kind, its path and level, and the source's rows that it must hold bit for bit."""
    scene = sogstream.open(source, lod=level or 0)
    solid = scene.read(["opacities"])["opacities"] > 0.5
    has_codebooks = scene.info.version in (2, 3)
    is_lossless = has_codebooks and level in (None, "environment")
    scene.to_sog(scratch / "whole.sog")
    yield "whole", scratch / "whole.sog", None, slice(None) if is_lossless else None
    if solid.any():
        scene[solid].to_sog(scratch / "folder")
        yield "filtered", scratch / "folder/meta.json", None, solid if is_lossless else None
    with suppress(sogstream.OptionError):  # version 2 cannot hold every scene
        scene.to_sog(scratch / "other.sog", version=2 if scene.info.version == 3 else 3)
        yield "the other version", scratch / "other.sog", None, None
    row = np.arange(len(scene), dtype=np.uint32)
    changed = scene.assign(means=scene.means * 2, sh0=scene.sh0 / 3, row=row, y2=scene.means[:, 1])
    changed.to_sog(scratch / "assigned.sog", version=3)
    yield "assigned", scratch / "assigned.sog", None, None
    sogstream.open_many([scene[::2], scene[1::2].select(sh_bands=0)]).select(scene.fields).to_sog(
        scratch / "joined.sog"
    )
    yield "joined", scratch / "joined.sog", None, None
    if level is not None and source.suffix != ".lcc2":
        index = scratch / "streamed/lod-meta.json"
        sogstream.convert(source, index, where=["opacity>0.5"])
        rows = slice(None) if level == "environment" else solid
        yield "streamed", index, level, rows if has_codebooks else None


def agrees(source: Path, server: Server) -> bool:
    name, same = source.relative_to(server.folder).as_posix(), True
    try:
        for level in levels(source):
            with tempfile.TemporaryDirectory() as scratch:
                differences = list(compare(source, server.url(name), level, Path(scratch)))
            label = name if level is None else f"{name}, level {level}"
            print("DIFFERS" if differences else "same   ", label, flush=True)
            for difference in differences:
                print("       ", difference)
            same &= not differences
    except (CommandError, sogstream.SogError, OSError) as error:
        print(f"FAILED  {name}: {error}")
        return False
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    folder = parser.parse_args().folder
    sources = list(find_scenes(folder)) if folder.is_dir() else []
    if not sources:
        print(f"{folder} holds no scene", file=sys.stderr)
        return 1
    with Server(folder) as server:
        agreed = sum(agrees(source, server) for source in sources)
    print(f"{agreed} of {len(sources)} scenes agree with splat-transform")
    return int(agreed < len(sources))


if __name__ == "__main__":
    sys.exit(main())
