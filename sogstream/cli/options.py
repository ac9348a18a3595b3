"""The options that commands share, and the progress bar."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, TypeVar

import click

from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.extras import require
from sogstream.formats.sog.index import ENVIRONMENT
from sogstream.limits import Limits
from sogstream.redaction import describe, without_secrets

Command = TypeVar("Command", bound=Callable[..., Any])


def parsed(expected: str, parse: Callable[[str], Any]) -> Callable[..., Any]:
    """An option's callback. Its error does not repeat the text, which may hold a secret."""

    def callback(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except (ValueError, TypeError, OverflowError):
            raise click.BadParameter(f"expected {expected}") from None

    return callback


def _box(text: str) -> tuple[list[float], list[float]]:
    x0, y0, z0, x1, y1, z1 = map(float, text.split(","))
    return [x0, y0, z0], [x1, y1, z1]


def _limits(text: str) -> Limits:
    numbers = {name: int(value) for name, value in {**json.loads(text)}.items()}
    return Limits(lossy=bool(numbers.pop("lossy", False)), **numbers)


box = parsed("six numbers: x,y,z,X,Y,Z", _box)
names = parsed("names", lambda text: [name.strip() for name in text.split(",") if name.strip()])
json_object = parsed("a JSON object", lambda text: {**json.loads(text)})
level = parsed(
    f"a number or {ENVIRONMENT}", lambda text: text if text == ENVIRONMENT else int(text)
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option("--quiet", "-q", is_flag=True, help="Print nothing but errors.")
recursive = click.option(
    "--recursive", "-r", is_flag=True, help="Take every scene under each SOURCE, a folder."
)


def source_options(command: Command) -> Command:
    lod = click.option(
        "--lod",
        default="0",
        metavar="N",
        callback=level,
        help="The level of a streamed scene: 0 is the finest, -1 the coarsest; or 'environment'.",
    )
    storage = click.option(
        "--storage-options",
        metavar="JSON",
        callback=json_object,
        help="Credentials, headers and other options for reading.",
    )
    limits = click.option(
        "--limits",
        metavar="JSON",
        callback=parsed("a JSON object of numbers, by the names of Limits", _limits),
        help='Accept a larger scene, as in {"splats": 2e8}.',
    )
    return lod(storage(limits(command)))


def compute_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --threads and --scheduler to a command that decodes, and run it under them."""

    @click.option("--threads", type=click.IntRange(1), metavar="N", help="Compute on N threads.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on this dask cluster.")
    @wraps(command)
    def configured(threads: int | None, scheduler: str | None, **options: Any) -> None:
        with ExitStack() as stack:
            if threads is not None:
                import dask.config

                stack.enter_context(dask.config.set(num_workers=threads))
            if scheduler is not None:
                stack.enter_context(_client(scheduler))
            command(**options)

    return configured


def _client(address: str) -> Any:
    require("distributed")
    from distributed import Client

    # distributed would log a traceback for each lost connection.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"no dask scheduler answers at {without_secrets(address)}: {describe(error, {})}"
        ) from None


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """For the checks of options that need no scene."""
    try:
        yield
    except OptionError as error:
        raise click.UsageError(str(error)) from None


@contextmanager
def progress_bar(
    label: str, *, quiet: bool = False, scenes: int | None = None
) -> Iterator[Progress]:
    """A callback that takes the fraction done or, if `scenes` is given, how many are done."""
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    done = "{n:,} of {total:,} scenes" if scenes else "{percentage:3.0f}%"
    layout = "{desc} " + done + "|{bar}| {elapsed}, {remaining} left"
    with tqdm(total=scenes or 1000, desc=label, leave=False, bar_format=layout) as bar:

        def show(done: float) -> None:
            bar.update(int(done if scenes else 1000 * done) - bar.n)

        yield show
