"""The options that commands share, and the progress bar."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from sogstream.chunks.monitor import Progress
from sogstream.limits import Limits
from sogstream.sog.streamed import ENVIRONMENT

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


@contextmanager
def progress_bar(label: str, *, quiet: bool = False) -> Iterator[Progress | None]:
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    with tqdm(total=1000, desc=label, leave=False, bar_format=layout) as bar:

        def show(fraction: float) -> None:
            bar.update(int(1000 * fraction) - bar.n)

        yield show
