"""`nox` lints, builds the manual and tests. `real_scenes`, `viewer` and `benchmarks` need Node."""

import os

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "docs", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")
REFERENCE = "@playcanvas/splat-transform@3.13.1"
EVERY_TEST = ["-q", "-n", "auto", "--dist", "loadfile"]

# Many tests and all benchmarks start Python, which must not compile every import each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def install(session, group):
    session.install("-e", ".[all]", *nox.project.dependency_groups(PROJECT, group))


def with_reference(session):
    """The environment in which scripts find splat-transform."""
    if "SPLAT_TRANSFORM" in os.environ:
        return {}
    prefix = session.cache_dir / "reference"
    session.run("npm", "install", "--silent", "--prefix", prefix, REFERENCE, external=True)
    return {"SPLAT_TRANSFORM": str(prefix.absolute() / "node_modules/.bin/splat-transform")}


@nox.session
def lint(session):
    """ruff, strict mypy, and the direction of imports."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session):
    """pytest. Arguments after `--` go to it."""
    install(session, "test")
    session.run("pytest", *(session.posargs or EVERY_TEST))


@nox.session
def docs(session):
    """Build the manual's site in build/site. Any warning fails, such as that of a broken link."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "docs"))
    strictly = "--fail-on-warning", "--fresh-env", "--quiet"
    session.run("sphinx-build", *strictly, "--conf-dir", "docs", ".", "build/site")


@nox.session(venv_backend="uv")
def lowest(session):
    """pytest with the oldest version of each dependency that pyproject.toml allows."""
    # The test tools state no bounds, so they are added afterwards, around these versions.
    pins = f"{session.create_tmp()}/lowest.txt"
    resolve = "uv", "pip", "compile", "-q", "--resolution", "lowest-direct", "--all-extras"
    session.run(*resolve, "--upgrade", "pyproject.toml", "-o", pins)
    session.install("-e", ".", "-r", pins, *nox.project.dependency_groups(PROJECT, "test"))
    session.run("pytest", *(session.posargs or EVERY_TEST))


@nox.session
def real_scenes(session):
    """Compare a folder of scenes with splat-transform: `nox -s real_scenes -- FOLDER`."""
    install(session, "test")
    session.run("python", "-m", "tests.real_scenes", *session.posargs, env=with_reference(session))


@nox.session
def viewer(session):
    """Draw what sogstream writes in PlayCanvas, Spark, three and Cesium, which need Chromium."""
    install(session, "test")
    prefix = session.cache_dir.absolute() / "viewer"
    packages = (
        "playcanvas@2.24.3",
        "playwright-core@1.66.1",
        "@sparkjsdev/spark@2.4.0",
        "three@0.188.0",
        "cesium@1.148.1",
    )
    session.run("npm", "install", "--silent", "--prefix", prefix, *packages, external=True)
    session.run("python", "-m", "tests.viewer.spark", prefix / "node_modules")
    command = "python", "-m", "tests.viewer", prefix / "node_modules", *session.posargs
    session.run(*command, env=with_reference(session))


@nox.session
def benchmarks(session):
    """Time every job beside its peer: `nox -s benchmarks -- --help`."""
    install(session, "test")
    session.run("python", "-m", "tests.benchmarks", *session.posargs, env=with_reference(session))
