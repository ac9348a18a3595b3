"""The options that commands share, and the progress bar."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce, wraps
from typing import Any, TypeVar

import click

from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.extras import require
from sogstream.formats.listing import Search
from sogstream.formats.options import Option
from sogstream.formats.sog.index import ENVIRONMENT
from sogstream.formats.table import READ, WRITER_OPTIONS, WRITTEN, help_of
from sogstream.limits import Limits
from sogstream.model.fields import MOST_BANDS
from sogstream.ops.drawing.camera import UP_AXES
from sogstream.redaction import describe, without_secrets
from sogstream.spelling import flag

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
    if x0 > x1 or y0 > y1 or z0 > z1:
        raise click.BadParameter(
            "the box is inverted; expected the low corner first. To convert a viewer's box, "
            "negate x and y and also swap their ends"
        )
    return [x0, y0, z0], [x1, y1, z1]


def _vector(text: str) -> list[float]:
    x, y, z = map(float, text.split(","))
    return [x, y, z]


def _limits(text: str) -> Limits:
    numbers = {name: int(value) for name, value in {**json.loads(text)}.items()}
    return Limits(lossy=bool(numbers.pop("lossy", False)), **numbers)


box = parsed("six numbers: x,y,z,X,Y,Z", _box)
vector = parsed("three numbers: X,Y,Z", _vector)
numbers = parsed("numbers", lambda text: [*map(float, text.split(","))])
names = parsed("names", lambda text: [name.strip() for name in text.split(",") if name.strip()])
json_object = parsed("a JSON object", lambda text: {**json.loads(text)})
level = parsed(
    f"a number or {ENVIRONMENT}", lambda text: text if text == ENVIRONMENT else int(text)
)

_log = logging.getLogger("sogstream")


def _show_log(context: click.Context, option: click.Parameter, is_wanted: bool) -> None:
    """Only sogstream's own log is shown, because other libraries' logs may hold secrets."""
    if is_wanted:
        _log.handlers = [logging.StreamHandler()]
        _log.setLevel(logging.INFO)


verbose = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=_show_log,
    help="Report HTTP retries and skipped results on standard error, in place of a progress bar.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
quiet = click.option("--quiet", "-q", is_flag=True, help="Print nothing but errors.")


up = click.option(
    "--up",
    type=click.Choice(list(UP_AXES)),
    metavar="AXIS",
    help="Declare the axis that points up, such as z or -y.",
)


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda made, option: option(made), reversed(options), command)


editing_options = _together(
    click.option(
        "--fields",
        metavar="A,B",
        callback=names,
        help="Write only these fields, as in means,colors,opacities.",
    ),
    click.option(
        "--sh-bands",
        type=click.IntRange(0, MOST_BANDS),
        metavar="N",
        help="Cut the harmonics (colour by direction of view) to N bands, or pad them with zeros. "
        "0 is the smallest; strict PLY importers want 3.",
    ),
    click.option(
        "--crop",
        metavar="x,y,z,X,Y,Z",
        callback=box,
        help="Keep the centres in this box, low corner first; inf is allowed. "
        "Viewers show x and y negated.",
    ),
    click.option(
        "--where",
        metavar="TEST",
        multiple=True,
        help="Keep the rows that pass a test such as 'opacity>0.1': a column as stats names it, "
        "one of < <= > >= == !=, and a number. If it is repeated, all must hold.",
    ),
    click.option(
        "--remove-floaters", is_flag=True, help="Remove stray splats that hang in the air."
    ),
    click.option("--mirror", type=click.Choice("xyz"), help="Negate this axis, before turning."),
    click.option(
        "--rotate",
        metavar="X,Y,Z",
        callback=vector,
        help="Turn by these degrees about the file's x, then y, then z.",
    ),
    click.option("--scale", type=float, metavar="S", help="Multiply all lengths by this."),
    click.option(
        "--translate",
        metavar="X,Y,Z",
        callback=vector,
        help="Move by this, after turning and scaling.",
    ),
    up,
    click.option(
        "--origin",
        metavar="E,N,H",
        callback=vector,
        help="Declare where the coordinates' zero lies.",
    ),
    click.option("--crs", metavar="CRS", help="Declare the origin's system, such as EPSG:32633."),
    click.option(
        "--upright", is_flag=True, help="Turn the stated or guessed up to -y, for viewers."
    ),
    click.option(
        "--straighten", is_flag=True, help="Take out a small tilt, and move the floor to 0."
    ),
    click.option(
        "--georeference",
        metavar="LON,LAT[,H]",
        callback=numbers,
        help="Put the zero of a scene in metres at this point, in its UTM zone.",
    ),
    click.option("--align", metavar="OTHER", help="Move it onto that scan of the same place."),
    click.option(
        "--recentre", is_flag=True, help="Move the zero to the middle, and keep the place."
    ),
    click.option(
        "--drop-invalid",
        is_flag=True,
        help="Leave out splats with a NaN, an infinity or a rotation of zeros.",
    ),
    click.option(
        "--simplify",
        type=float,
        metavar="N|FRACTION",
        help="Merge neighbours until so many splats, or this fraction, are left.",
    ),
)


def flag_of(option: Option, help: str) -> Callable[[Command], Command]:
    name, kind = flag(option.name), option.kind
    if kind is bool:
        names = f"{name}/--no-{name[2:]}" if option.can_be_off else name
        return click.option(names, is_flag=True, default=None, help=help)
    if isinstance(kind, range):
        return click.option(name, type=click.IntRange(kind[0], kind[-1]), metavar="N", help=help)
    if isinstance(kind, tuple):
        return click.option(name, type=click.Choice(kind), help=help)
    return click.option(name, type=kind if isinstance(kind, type) else str, help=help)


writing_options = _together(
    click.option(
        "--chunks",
        type=click.IntRange(1),
        metavar="N",
        help="The most splats in a Zarr chunk or a Parquet row group.  [default: 65536]",
    ),
    *(flag_of(option, help_of(option)) for option in WRITER_OPTIONS.values()),
)


picture_options = _together(*(flag_of(option, option.help) for option in WRITTEN["png"].options))


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets a `search`, which is None without -r."""

    @click.option(
        "--recursive",
        "-r",
        is_flag=True,
        help="Each SOURCE is a folder or a prefix: take every scene under it.",
    )
    @click.option(
        "--from",
        "formats",
        metavar="A,B",
        callback=names,
        help=f"The formats that -r looks for: {', '.join(READ)}.  [default: sog,zarr]",
    )
    @wraps(command)
    def searching(recursive: bool, formats: list[str] | None, **options: Any) -> None:
        with as_usage_errors():
            search = Search.of(recursive, formats)
        command(search=search, **options)

    return searching


dest_storage_options = click.option(
    "--dest-storage-options",
    metavar="JSON",
    callback=json_object,
    help="Credentials and other fsspec options for writing.",
)


def source_options(command: Command) -> Command:
    lod = click.option(
        "--lod",
        default="0",
        metavar="N",
        callback=level,
        help="A streamed scene's level of detail: 0 (the default) is the finest, -1 the coarsest, "
        "and 'environment' the sky.",
    )
    storage = click.option(
        "--storage-options",
        metavar="JSON",
        callback=json_object,
        help="Credentials, headers and other fsspec options for reading.",
    )
    limits = click.option(
        "--limits",
        metavar="JSON",
        callback=parsed("a JSON object of numbers, by the names of Limits", _limits),
        help='Raise limits by name, as in {"splats": 2e8} or {"lossy": true}.',
    )
    return lod(storage(limits(command)))


def compute_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --threads and --scheduler to a command that decodes, and run it under them."""

    @click.option(
        "--threads",
        type=click.IntRange(1),
        metavar="N",
        help="Compute on N threads, or in N processes in a large batch.  [default: one a core]",
    )
    @click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on the dask cluster whose scheduler has this address.",
    )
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
        raise click.UsageError(error.message.for_the_shell) from None


@contextmanager
def progress_bar(
    label: str, *, quiet: bool = False, scenes: int | None = None
) -> Iterator[Progress]:
    """A callback that takes the fraction done or, if `scenes` is given, how many are done."""
    if quiet or _log.isEnabledFor(logging.INFO) or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    done = "{n:,} of {total:,} scenes" if scenes else "{percentage:3.0f}%"
    layout = "{desc} " + done + "|{bar}| {elapsed}, {remaining} left"
    with tqdm(total=scenes or 1000, desc=label, leave=False, bar_format=layout) as bar:

        def show(done: float) -> None:
            bar.update(int(done if scenes else 1000 * done) - bar.n)

        yield show
