"""What is known of a scene without decoding it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from sogstream.errors import OptionError
from sogstream.limits import Limits
from sogstream.model.boxes import Box, Point
from sogstream.model.places import Place
from sogstream.text import brief

MODELS = ("default", "antialiased", "2dgs")


@dataclass(frozen=True)
class Info:
    """A scene's metadata, from `Scene.info`. It is frozen; `Scene.with_info` sets new values.

    Attributes:
        count: The number of splats.
        version: The SOG version, 1 to 3; of many parts, the highest. None if the splats did not
            come from SOG.
        model: How the splats are drawn: `default`, `antialiased`, or `2dgs` for flat discs.
        sh_bands: The bands of harmonics, 0 to 4; of many parts, the highest. With 0, a splat has
            one colour from every direction.
        bounds: `(lo, hi)`, the corners of a box that holds every centre. A slice or a mask keeps
            its source's box; `stats` gives the tight one.
        generator: The program that wrote the scene, if it says.
        lod_counts: The splats at each level of detail of a streamed scene; None for any other.
        extras: The scene's own JSON, unchanged. After `open_many`, a list of each scene's.
        comments: The scene's own text, unchanged.
        format: `sog`, `ply`, `compressed-ply`, `spz`, `splat`, `gltf` or `zarr`. None for arrays,
            or for several kinds of file.
        up: The axis that points up, such as `z` or `-y`; None if the file does not say.
        origin: Where the coordinates' zero lies: east, north and height. None without a place.
        crs: The projected system of the origin, such as `EPSG:32651`, or None.

    Example:
        >>> info = sogstream.open("assets/fixtures/streamed").info
        >>> info.format, info.lod_counts, info.extras["crs"]
        ('sog', (4124, 1436, 404), 'EPSG:32633')
    """

    count: int
    version: int | None
    model: str
    sh_bands: int
    bounds: Box
    generator: str | None = None
    lod_counts: tuple[int, ...] | None = None
    extras: Any = None
    comments: tuple[str, ...] = ()
    format: str | None = field(default=None, compare=False)
    up: str | None = None
    origin: Point | None = None
    crs: str | None = None

    @property
    def place(self) -> Place:
        return Place(self.up, self.origin, self.crs)


def as_json(info: Info) -> dict[str, Any]:
    """Return the metadata as strict JSON: lists for tuples, and null for a NaN or an infinity."""
    values = {field.name: getattr(info, field.name) for field in fields(info)}
    return dict(json.loads(json.dumps(values), parse_constant=lambda _: None))


def as_attributes(info: Info) -> dict[str, Any]:
    """As `as_json`, for a store or a Dataset, where a user's attributes may have plain names."""
    plain = {key: value for key, value in as_json(info).items() if key not in Place._fields}
    return plain | info.place.as_keys()


def with_metadata(info: Info, changes: Mapping[str, Any]) -> Info:
    """Set a caller's `extras`, `comments` or `model`. The extras are copied."""
    checked = dict(changes)
    if checked.get("model", info.model) not in MODELS:
        raise OptionError(f"the model is {brief(checked['model'])}; expected {', '.join(MODELS)}")
    if "comments" in checked:
        given = checked["comments"] or ()
        is_many = isinstance(given, Iterable) and not isinstance(given, str)
        checked["comments"] = tuple(given) if is_many else (given,)
        if not all(isinstance(comment, str) for comment in checked["comments"]):
            raise OptionError(f"the comments are {brief(given)}; expected text")
    if "extras" in checked:
        try:
            checked["extras"] = json.loads(json.dumps(checked["extras"], default=_as_list))
        except (TypeError, ValueError, RecursionError) as error:
            raise OptionError(f"the extras are not JSON: {error}") from None
        check_extras_depth(checked["extras"], "the extras", Limits())
    return replace(info, **checked)


def _as_list(value: Any) -> Any:
    """Turn NumPy's arrays and numbers in the extras into lists and numbers that JSON takes."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"they hold a {type(value).__name__}")
    return value.tolist()


def check_extras_depth(extras: object, name: str, limits: Limits) -> None:
    """Refuse deeply nested extras, which would overflow the stack when pickled or printed."""
    level, depth = [extras], 0
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        limits.check("extras_depth", depth, name, "or more levels of nesting depth in extras")
        level = [
            child
            for value in level
            for child in (value.values() if isinstance(value, dict) else value)
        ]
