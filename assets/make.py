"""Remake scenes and their manifest: `python assets/make.py [fixtures] [demo.sog] [archive]`."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import recipes
from island import island
from procedural import write_ply
from recipes import Recipe
from version1 import write_version1

ASSETS = Path(__file__).resolve().parent
MANIFEST = ASSETS / "manifest.json"
DEFAULT_TOOL = "npx --yes @playcanvas/splat-transform@3.13.1"


class Workshop:
    """A scratch folder laid out like assets/, where the tool runs on relative paths."""

    def __init__(self, root: Path) -> None:
        self.root = root
        program, *arguments = shlex.split(os.environ.get("SPLAT_TRANSFORM", DEFAULT_TOOL))
        if not (found := shutil.which(program)):
            raise SystemExit(f"{program} not found: install Node.js, or set SPLAT_TRANSFORM")
        self.tool = [os.path.abspath(found), *arguments]
        (root / "inputs").mkdir()
        (root / "fixtures").mkdir()

    def tool_version(self) -> str:
        result = subprocess.run(
            [*self.tool, "--version"], check=True, capture_output=True, text=True
        )
        return (result.stdout + result.stderr).strip().splitlines()[-1]

    def run(self, *arguments: str) -> str:
        """Run the tool, and return the command as the manifest records it."""
        arguments = ("-q", "-g", "cpu", *arguments)
        command = shlex.join(["splat-transform", *arguments])
        print(command, flush=True)
        subprocess.run([*self.tool, *arguments], cwd=self.root, check=True)
        return command

    def extras_options(self, extras: dict | None) -> tuple[str, ...]:
        if extras is None:
            return ()
        (self.root / "inputs/extras.json").write_text(json.dumps(extras))
        return "--sog-extras", "inputs/extras.json"

    def encode(self, recipe: Recipe, destination: str) -> str:
        source = f"inputs/{Path(scene_name(recipe.path)).stem}.ply"
        write_ply(self.root / source, recipe.splats, recipe.comments)
        (self.root / destination).parent.mkdir(parents=True, exist_ok=True)
        options = *recipe.options, *self.extras_options(recipe.extras)
        return self.run(*options, source, *recipe.actions, destination)

    def decode(self, scene: str, name: str, *options: str) -> dict[str, str]:
        ply = f"fixtures/{name}.ply"
        return {ply: self.run(*options, scene, ply)}


def scene_name(path: str) -> str:
    return path.removesuffix("/meta.json").removesuffix(".sog")


def make_single_scenes(workshop: Workshop) -> dict[str, dict]:
    scenes = {}
    for recipe in recipes.single_scenes():
        scene = f"fixtures/{recipe.path}"
        scenes[scene] = {
            "made": workshop.encode(recipe, scene),
            "decoded": workshop.decode(scene, scene_name(recipe.path)),
        }
    return scenes


def make_version1_scenes(workshop: Workshop) -> dict[str, dict]:
    scenes = {}
    for name, splats in recipes.version1_scenes():
        write_version1(workshop.root / "fixtures" / name, splats)
        scene = f"fixtures/{name}/meta.json"
        scenes[scene] = {"made": "python make.py", "decoded": workshop.decode(scene, name)}
    return scenes


def make_streamed_scene(workshop: Workshop) -> dict[str, dict]:
    levels = range(len(recipes.STREAMED_COUNTS))
    splats_by_level = {level: recipes.streamed_level(level) for level in levels}
    splats_by_level[-1] = recipes.streamed_environment()
    inputs = []
    for level, splats in splats_by_level.items():
        source = f"inputs/streamed-{'environment' if level < 0 else f'lod{level}'}.ply"
        write_ply(workshop.root / source, splats, recipes.COMMENTS)
        inputs += [source, f"--tag-lod={level}"]

    scene = "fixtures/streamed/lod-meta.json"
    (workshop.root / scene).parent.mkdir()
    made = workshop.run(
        *("--lod-chunk-count", "1", "--sog-blind", "label:u8"),
        *workshop.extras_options(recipes.EXTRAS),
        *inputs,
        scene,
    )
    decoded = {}
    for level in levels:
        decoded |= workshop.decode(scene, f"streamed-lod{level}", "-L", str(level))
    environment = json.loads((workshop.root / scene).read_bytes())["environment"]
    decoded |= workshop.decode(f"fixtures/streamed/{environment}", "streamed-environment")
    return {scene: {"made": made, "decoded": decoded}}


def make_demo(workshop: Workshop) -> dict[str, dict]:
    options = ("--sh-palette-size", "256", "--sh-iterations", "4", "--webp-effort", "6")
    recipe = Recipe("demo.sog", island(), options)
    return {recipe.path: {"made": workshop.encode(recipe, recipe.path)}}


def make_fixtures(workshop: Workshop) -> dict[str, dict]:
    return (
        make_version1_scenes(workshop)
        | make_single_scenes(workshop)
        | make_streamed_scene(workshop)
    )


def make_archive(workshop: Workshop) -> dict[str, dict]:
    by_path = {f"archive/{recipe.path}": recipe for recipe in recipes.archive_scenes()}
    return {path: {"made": workshop.encode(recipe, path)} for path, recipe in by_path.items()}


MAKERS = {"demo.sog": make_demo, "fixtures": make_fixtures, "archive": make_archive}


def checksums() -> dict[str, str]:
    paths = [
        path for name in MAKERS for path in (ASSETS / name, *sorted(ASSETS.glob(f"{name}/**/*")))
    ]
    return {
        path.relative_to(ASSETS).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
        if path.is_file()
    }


def main(names: list[str]) -> None:
    if unknown := set(names) - set(MAKERS):
        raise SystemExit(f"cannot make {min(unknown)}; expected {', '.join(MAKERS)}")
    scenes = json.loads(MANIFEST.read_text())["scenes"]
    scenes = {path: record for path, record in scenes.items() if Path(path).parts[0] not in names}
    with tempfile.TemporaryDirectory() as scratch:
        workshop = Workshop(Path(scratch))
        tool = workshop.tool_version()
        for name in names:
            scenes |= MAKERS[name](workshop)
        # Only now, so that a failed run leaves the old files whole.
        for name in names:
            shutil.rmtree(ASSETS / name, ignore_errors=True)
            shutil.move(workshop.root / name, ASSETS / name)
    manifest = {"tool": tool, "scenes": scenes, "sha256": checksums()}
    MANIFEST.write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MAKERS))
