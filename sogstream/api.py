"""The public names."""

from sogstream.analysis.inventory import ImageInfo
from sogstream.batch.running import convert_many
from sogstream.conversion import Outcome, convert
from sogstream.errors import (
    AccessError,
    ChangedError,
    DestinationError,
    ExistsError,
    FieldError,
    FormatError,
    LimitError,
    MissingExtraError,
    NotFoundError,
    OptionError,
    SogError,
    SourceError,
)
from sogstream.limits import Limits
from sogstream.opening import open, open_many, validate
from sogstream.scene import Scene
from sogstream.sog.findings import Finding
from sogstream.sog.info import Info

__all__ = [
    "AccessError",
    "ChangedError",
    "DestinationError",
    "ExistsError",
    "FieldError",
    "Finding",
    "FormatError",
    "ImageInfo",
    "Info",
    "LimitError",
    "Limits",
    "MissingExtraError",
    "NotFoundError",
    "OptionError",
    "Outcome",
    "Scene",
    "SogError",
    "SourceError",
    "convert",
    "convert_many",
    "open",
    "open_many",
    "validate",
]
